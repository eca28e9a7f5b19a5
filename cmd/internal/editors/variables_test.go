package editors

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const guardedEntry = `{"command": "assay", "args": ["guard", "com.acme/mail"], `

func TestOnlyTheEditorsOwnSpellingPassesAVariableOn(t *testing.T) {
	t.Setenv("HERE", "/project")
	for _, c := range []struct {
		editor  Editor
		members string
		passes  bool
	}{
		{ClaudeCode, `"env": {"PATH": "${PATH}", "ASSAY_HOME": "${ASSAY_HOME:-}"}`, true},
		{VSCode, `"env": {"PATH": "${env:PATH}", "HOME": "${userHome}"}, "cwd": "${workspaceFolder}"`, true},
		{Gemini, `"env": {"PATH": "$PATH"}, "cwd": "."`, true},
		{ClaudeCode, `"env": {"PATH": "${:PATH}"}`, false},
		{ClaudeCode, `"env": {"PATH": "${env:PATH}"}`, false},
		{ClaudeCode, `"env": {"PATH": "${$PATH}"}`, false},
		{ClaudeCode, `"env": {"PATH": "${PATH:-bin}"}`, false},
		{ClaudeCode, `"env": {"LD_PRELOAD": "${LD_PRELOAD}"}`, false},
		{ClaudeCode, `"env": {"PATH=bin:": "x"}`, false},
		{VSCode, `"env": {"PATH": "${PATH}"}`, false},
		{Cursor, `"env": {"Path": "${ Path}"}`, false},
		{Gemini, `"env": {"HOME": "${userHome}"}`, false},
		{ClaudeCode, `"cwd": "${:HERE}"`, false},
		{Gemini, `"cwd": "$HERE"`, false},
		{VSCode, `"cwd": "link/.."`, false},
	} {
		if err := entry(c.editor, guardedEntry+c.members+"}").refuseWeakenedGuard(""); (err == nil) != c.passes {
			t.Errorf("%s, %s: got %v", c.editor, c.members, err)
		}
	}
}

func TestAnEnvFileThatCannotBeCheckedFails(t *testing.T) {
	root, outside := t.TempDir(), filepath.Join(t.TempDir(), "vars")
	write := func(path, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	check := func(path, want string) {
		t.Helper()
		s := entry(VSCode, guardedEntry+`"envFile": "`+path+`"}`)
		s.Root = root
		err := s.refuseWeakenedGuard("")
		if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
	for text, want := range map[string]string{
		"\ufeff# a\r\nexport A='b c' # d\r\n\r\nB: 2\r\n": "",
		"A=1\rPATH=bin":                     "it sets PATH",
		"export\tPATH = bin":                "it sets PATH",
		"PATH=${env:PATH}":                  "it sets PATH",
		"A=1\n\ufeffPATH=bin":               "line 2 is not NAME=value",
		"# a\u2028PATH=bin":                 "line 1 has a control character",
		"A=\"1\nPATH=bin\n\"":               "line 1 must end with its closing quote",
		"\xff\xfe#\x00\nPATH=bin\n\x00\x00": "UTF-16",
	} {
		write(filepath.Join(root, ".env"), text)
		check("${workspaceFolder}/.env", want)
	}
	write(outside, "A=1")
	check("missing", "does not exist")
	check(".", "not a regular file")
	for _, path := range []string{"${input:file}", "${env:HOME}/.env", "~/.env", "../vars", "a/../.env"} {
		check(path, "the same for every user")
	}
	if os.Symlink(outside, filepath.Join(root, "link")) == nil {
		check("link", "escapes")
	}
}

func TestAnEnvFileIsReadAsEditorsReadIt(t *testing.T) {
	got := must(parseEnvFile([]byte("A=b # c\nB=\"d#e\\nf\"\nC='${G}'\nD=\nE=https://a.example/?b=c\n")))
	if want := map[string]string{
		"A": "b",
		"B": "d#e\nf",
		"C": "${G}",
		"D": "",
		"E": "https://a.example/?b=c",
	}; !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func FuzzEnvFile(f *testing.F) {
	f.Add([]byte("export A='b' # c\r\nB: \"d\\n\""))
	f.Fuzz(func(t *testing.T, data []byte) {
		values, _ := parseEnvFile(data)
		for name := range values {
			if !strings.Contains(string(data), name) {
				t.Errorf("%q is not in the file", name)
			}
		}
	})
}
