package editors

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/assay-mcp/assay/signing/manifest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A fixture is one editor's file, and its backups.
type fixture struct {
	*testing.T
	Place
	Backups
}

func newFixture(t *testing.T, e Editor, text string) fixture {
	root := t.TempDir()
	b := fixture{t, must(Primary(e, root)), Backups(t.TempDir())}
	b.write(text)
	return b
}

func (b fixture) write(text string) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(b.Path), 0o755),
		os.WriteFile(b.Path, []byte(text), 0o640)); err != nil {
		b.Fatal(err)
	}
}

func (b fixture) text() string { return string(must(os.ReadFile(b.Path))) }

// wrap guards every server, and installs one more.
func (b fixture) wrap() {
	f, setup := must(Read(b.Place)), Setup{Lockfile: filepath.Join(b.Root, "mcp-tools.lock")}
	for _, s := range f.Servers {
		must(s.addGuard(manifest.Name("local/"+s.Key), must(s.translate(b.Root)), setup))
	}
	s, _, err := f.add("added", "com.acme/added", []string{"TOKEN"})
	must(must(s, err).addGuard("com.acme/added", nil, setup))
	must(b.Save(f))
	for _, s := range must(Read(b.Place)).Servers {
		if !s.hasArgv(s.Guards.Name) {
			b.Fatalf("%s is not guarded in\n%s", s.Key, b.text())
		}
	}
}

func (b fixture) unwrap() {
	if err := must(b.Revert(must(Read(b.Place)))).Apply(); err != nil {
		b.Fatal(err)
	}
}

const sample = `// Grüße 🙂
{
    "theme": "dark",
    "mcpServers": {
        "notes": {
            "command": "npx", /* why */
            "args": ["-y", "notes", "--token", "hunter2hunter2"]
        },
        "mail": {
            "type": "http", // remote
            "url": "https://mail.example/mcp",
            "headers": {"Authorization": "Bearer hunter3hunter3"},
            "timeout": 1e3
        }
    }
} // the end`

func TestEveryEditorsFileComesBackByteForByte(t *testing.T) {
	if testing.Short() {
		t.Skip("it tries many combinations")
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(s string) string { return must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(s)) }
	}
	for encoding, encode := range map[string]func(string) string{
		"plain": func(s string) string { return s }, "BOM": func(s string) string { return "\ufeff" + s },
		"CRLF": strings.NewReplacer("\n", "\r\n").Replace, "UTF-16LE": utf16(unicode.LittleEndian),
		"UTF-16BE": utf16(unicode.BigEndian),
	} {
		for name := range strings.SplitSeq(Names, ", ") {
			if Editor(name).profile().shape != nil || Editor(name) == Cline {
				continue
			}
			t.Run(name+" "+encoding, func(t *testing.T) {
				b := newFixture(t, ClaudeCode, "")
				if b.Place = must(Primary(Editor(name), "")); Editor(name).HasProjectFiles() {
					b.Place = must(Primary(Editor(name), t.TempDir()))
				}
				b.write(sample)
				b.wrap()
				wrapped := b.text()
				b.unwrap()

				b.write(encode(sample))
				if b.wrap(); b.text() != encode(wrapped) {
					t.Errorf("wrapped, it is %q", b.text())
				}
				if b.unwrap(); b.text() != encode(sample) {
					t.Errorf("unwrapped, it is %q", b.text())
				}
				if mode := must(os.Stat(b.Path)).Mode().Perm(); mode != 0o640 {
					t.Errorf("its mode is %v", mode)
				}
			})
		}
	}
}

func TestUnwrappingKeepsLaterEdits(t *testing.T) {
	for name, edit := range map[string][]string{
		"another setting":  {`"dark"`, `"light" /* new */`},
		"another server":   {`"mail": {`, `"new": {"command": "x"}, "mail": {`},
		"inside an entry":  {`1e3`, `2000`, `why`, `because`},
		"a renamed entry":  {`"notes": {`, `"memo": {`},
		"a rotated secret": {`hunter2hunter2`, `fresh-one`, `hunter3hunter3`, `fresh-two`},
	} {
		t.Run(name, func(t *testing.T) {
			b, change := newFixture(t, ClaudeCode, sample), strings.NewReplacer(edit...)
			b.wrap()
			b.write(change.Replace(b.text()))
			b.unwrap()
			if diff := cmp.Diff(change.Replace(sample), b.text()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestUnwrappingAfterAnEditorRewroteTheFile(t *testing.T) {
	minimal := func(text string) string {
		f := must(parse(Place{}, []byte(text)))
		f.tree.Minimize()
		return f.tree.String()
	}
	b := newFixture(t, ClaudeCode, sample)
	b.wrap()
	b.write(strings.Replace(minimal(b.text()), `"NOTES_TOKEN"`, `"DEBUG":"1","NOTES_TOKEN"`, 1))
	b.unwrap()
	if diff := cmp.Diff(strings.Replace(minimal(sample), `hunter2"]`, `hunter2"],"env":{"DEBUG":"1"}`, 1),
		minimal(b.text())); diff != "" {
		t.Error(diff)
	}
}

// Whatever space and comments lie between its tokens, a file stays valid and loses no comment.
func TestOddLayouts(t *testing.T) {
	if testing.Short() {
		t.Skip("it tries many combinations")
	}
	random := rand.New(rand.NewPCG(8, 8))
	tokens := strings.Fields(
		`{ "n" : 1 , "mcpServers" : { "a" : { "url" : "http://a.example" , "type" : "http" ; } , ` +
			`"b" : { "command" : "b" , "cwd" : "x" , "env" : { } ; } ; } ; }`,
	)
	for range 60 {
		var text strings.Builder
		for _, token := range tokens {
			if token == ";" {
				token = []string{"", ","}[random.IntN(2)]
			}
			text.WriteString(token + []string{"", "", " ", "\n  ", "\r\n\t", " // c\n", "/* c\n */"}[random.IntN(7)])
		}
		b := newFixture(t, ClaudeCode, text.String())
		b.wrap()
		// Only a comment inside a member that is taken out may go.
		if inside := regexp.MustCompile(`(?s)"url".*?example"[^,]*|"cwd".*?"x"[^,]*`).ReplaceAllString(
			text.String(),
			"",
		); strings.Count(
			b.text(),
			" c",
		) < strings.Count(inside, " c") {
			t.Fatalf("a comment was lost:\n%s\n%s", &text, b.text())
		}
		b.write(strings.Replace(b.text(), "1", "2", 1))
		if b.unwrap(); !sameValue(must(Read(b.Place)).tree.Value,
			must(parse(b.Place, []byte(strings.Replace(text.String(), "1", "2", 1)))).tree.Value) {
			t.Fatalf("got\n%s\nfor\n%s", b.text(), &text)
		}
	}
}

func TestFilesWithoutServers(t *testing.T) {
	for _, text := range []string{
		"", "\ufeff", "// nothing yet", "{}", `{"mcpServers": null}`, `{"old": {"command": "x"}}`,
	} {
		b := newFixture(t, ClaudeCode, text)
		if b.wrap(); strings.Contains(text, "old") == strings.Contains(b.text(), "mcpServers") {
			t.Errorf("%q became %s", text, b.text())
		}
		if b.unwrap(); b.text() != text {
			t.Errorf("%q came back as %q", text, b.text())
		}
	}
}

func TestBadFilesNameTheLineAndNoText(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"a\": hunter2}":       "line 2: not valid JSON",
		"{\n\"a\": \"hunter2\n\"}": "line 2: not valid JSON",
		"{\n\"a\": 1\n\"b\": 2}":   "line 3: not valid JSON in column 1: expecting ',' or '}'",
		"{\n\"a\": [":              "line 2: not valid JSON in column 7: it ends too early",
		"\n[]":                     "line 2: want a JSON object",
		"{\"mcpServers\":\n[]}":    "line 1: mcpServers must be an object",
		"{\"mcpServers\": {},\n\"mcpServers\": {}}":                         `line 2: "mcpServers" appears twice`,
		"{\"mcpServers\": {\"a\": {},\n\"\\u0061\": {}}}":                   `line 2: "a" appears twice`,
		"{\"servers\": {\"a\": {\"command\": \"x\",\n\"command\": \"y\"}}}": `line 2: "command" appears twice`,
		"{\"servers\": {\"a\": {\n\"args\": \"hunter2\"}}}": `line 2: args of the server "a" ` +
			"must be a list of strings",
		"{\"a\": \"]]\\\"\", /* \" */\n\"b\": " + strings.Repeat("[", 100000): "line 2: the nesting is deeper",
	} {
		if _, err := parse(Place{}, []byte(text)); err == nil || !strings.Contains(err.Error(), want) ||
			strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.60q: got %v, want %s", text, err, want)
		}
	}
}

func TestWhatIsNotWritten(t *testing.T) {
	edited := func(b fixture) *File {
		f := must(Read(b.Place))
		f.root.remove("theme")
		return f
	}
	refuses := func(b fixture, f *File, want string) {
		t.Helper()
		before := b.text()
		if _, err := b.Save(f); err == nil || !strings.Contains(err.Error(), want) || b.text() != before {
			t.Errorf("got %v, want %s and the file as it was", err, want)
		}
	}
	b := newFixture(t, ClaudeCode, sample)
	f := edited(b)
	b.write(sample + "\n")
	refuses(b, f, "has changed since it was read")

	blocked := b
	blocked.Backups = Backups(filepath.Join(b.Path, "backups"))
	refuses(blocked, edited(b), "not a directory")

	linked := newFixture(t, Cursor, "")
	if err := errors.Join(os.Remove(linked.Path), os.Symlink(b.Path, linked.Path)); err != nil {
		t.Skip(err)
	}
	refuses(linked, edited(linked), "a link that leaves the repository")

	// A user's own link stays a link.
	linked.Root = ""
	must(linked.Save(edited(linked)))
	if must(os.Readlink(linked.Path)) != b.Path || strings.Contains(b.text(), "theme") {
		t.Errorf("the link's target is %s", b.text())
	}
}

func TestAGuardsNameMayFollowAFlagWithoutAValue(t *testing.T) {
	for _, flag := range []string{"--allow-exec", "--global", "--json", "--observe", "--offline", "--server-stderr"} {
		b := newFixture(t, Cursor,
			`{"mcpServers": {"notes": {"command": "assay", "args": ["guard", "`+flag+`", "com.acme/notes"]}}}`)
		if got := must(Read(b.Place)).Servers[0].Guards.Name; got != "com.acme/notes" {
			t.Errorf("after %s the entry guards %q", flag, got)
		}
	}
}
