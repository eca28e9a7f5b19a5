package manifest

import (
	"strings"
	"testing"
)

var (
	someHash = `["sha256:` + strings.Repeat("a", 64) + `"]`
	npmLock  = `{"ecosystem": "npm", "name": "notes", "version": "1.0.0", "entry": "dist/index.js", "packages": [
		{"name": "notes", "version": "1.0.0", "hashes": ` + someHash + `, "path": "node_modules/notes",
			"commands": {"_run.me": "./.bin/run me.js"}},
		{"name": "@a/b", "version": "2.0.0", "path": "node_modules/notes/node_modules/@a/b", "bundled": true}]}`
	pypiLock = `{"ecosystem": "pypi", "name": "notes", "version": "1.0", "entry": "notes", "python": ">=3.11",
		"packages": [
		{"name": "notes", "version": "1.0", "hashes": ` + someHash + `, "marker": "sys_platform != 'win32'"}]}`
	imageLock = `{"ecosystem": "oci", "name": "acme/notes", "image": "sha256:` + strings.Repeat("b", 64) + `"}`
)

func TestALockSurvivesBuildAndParse(t *testing.T) {
	server := []byte(`{"name": "com.acme/notes", "version": "1.0.0"}`)
	for _, text := range []string{npmLock, pypiLock, imageLock} {
		code, err := parseCode([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		m, err := Build(Contents{Server: server, Code: code}, Limits{})
		if err != nil || m.Contents().Code.Digest() != code.Digest() {
			t.Errorf("%s does not come back: %v", code, err)
		}
	}
	if m, err := Build(Contents{Server: server}, Limits{}); err != nil || strings.Contains(string(m.Bytes()), "code") {
		t.Errorf("a manifest without a lock mentions one, or fails: %v", err)
	}
}

func TestALockIsRefused(t *testing.T) {
	for _, c := range []struct{ lock, from, to, want string }{
		{npmLock, someHash, `[]`, `"notes@1.0.0": it has no hash`},
		{npmLock, "sha256:", "sha1:", "not SHA-256 or SHA-512"},
		{npmLock, "dist/index.js", "../other/index.js", "as its entry"},
		{npmLock, "dist/index.js", "/etc/index.js", "as its entry"},
		{npmLock, "notes/node_modules/@a/b", "notes/node_modules/..", "as its path"},
		{npmLock, "notes/node_modules/@a/b", "absent/node_modules/b", "not inside a package"},
		{npmLock, "notes/node_modules/@a/b", "b", "not inside a package"},
		{npmLock, "notes/node_modules/@a/b", "notes", "twice"},
		{npmLock, "_run.me", "../run", "as its command"},
		{npmLock, "_run.me", "..", "as its command"},
		{npmLock, "./.bin", "a/../..", "as its command's file"},
		{npmLock, "./.bin", "/bin", "as its command's file"},
		{npmLock, "./.bin", "C:", "as its command's file"},
		{npmLock, "./.bin", `..\\a`, "as its command's file"},
		{npmLock, `"2.0.0"`, `"git+https://example.com/b"`, "as its version"},
		{npmLock, `"@a/b"`, `"--registry"`, "as its name"},
		{npmLock, `"bundled"`, `"resolved"`, "unknown key"},
		{npmLock, `"entry"`, `"scripts": ["notes"], "entry"`, "no such package with scripts"},
		{npmLock, `"1.0.0", "entry"`, `"1.0.1", "entry"`, "do not include npm:notes@1.0.1"},
		{pypiLock, "'win32'", `'win32'\n--index-url=x`, "as its marker"},
		{pypiLock, "'win32'", "'win32' --hash=x", "as its marker"},
		{pypiLock, ">=3.11", "/tmp/python", "as its range of Python versions"},
		{imageLock, `"acme/notes"`, `"acme/notes", "scripts": ["a"]`, "by its digest alone"},
		{imageLock, `"oci"`, `"nuget"`, "none of npm, pypi and oci"},
	} {
		if _, err := parseCode([]byte(strings.Replace(c.lock, c.from, c.to, 1))); err == nil ||
			!strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s: got %v, want %q", c.to, err, c.want)
		}
	}
}

func FuzzCode(f *testing.F) {
	for _, text := range []string{npmLock, pypiLock, imageLock} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		code, err := parseCode(data)
		if err != nil {
			return
		}
		if again, err := parseCode(code.encode()); err != nil || again.Digest() != code.Digest() {
			t.Errorf("%s does not come back: %v", data, err)
		}
	})
}
