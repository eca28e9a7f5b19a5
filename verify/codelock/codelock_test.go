package codelock

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

var notes = &manifest.Code{Ecosystem: manifest.NPM, Name: "notes", Version: "1.0.0", Entry: "index.js"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// storeWithNotes returns a store with an install that no installer has made.
func storeWithNotes(t *testing.T) *Store {
	s := NewStore(t.TempDir(), lock.Environment{}, nil)
	must(t, files.WritePrivate(entryPath(s.Dir(notes), notes), []byte("reviewed")))
	all, err := takeInventory(s.Dir(notes))
	must(t, err)
	must(t, files.WriteJSON(filepath.Join(s.dir, key(notes), inventoryFile), inventoryRecord{notes.Digest(), all}))
	must(t, s.Check(notes))
	return s
}

func TestEveryChangeToAnInstallIsFound(t *testing.T) {
	for want, change := range map[string]func(entry string) error{
		"was edited": func(entry string) error {
			before, err := os.Stat(entry)
			if err != nil {
				return err
			}
			// The size and the date stay the same.
			must(t, os.WriteFile(entry, []byte("tampered"), 0o600))
			return os.Chtimes(entry, before.ModTime(), before.ModTime())
		},
		`index.js" was edited`: func(entry string) error {
			outside := filepath.Join(t.TempDir(), "index.js")
			return errors.Join(os.Rename(entry, outside), os.Symlink(outside, entry))
		},
		"was added":   func(entry string) error { return os.WriteFile(entry+".node", nil, 0o600) },
		"was removed": os.Remove,
		"missing or damaged": func(entry string) error {
			return os.Remove(filepath.Join(entry, "..", "..", "..", "..", inventoryFile))
		},
	} {
		s := storeWithNotes(t)
		must(t, change(entryPath(s.Dir(notes), notes)))
		_, err := s.Use(t.Context(), notes, UseOptions{})
		if !errors.Is(err, ErrEdited) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOnlyAddedDataFilesAreIgnored(t *testing.T) {
	for _, file := range []string{"a/.DS_Store", "node_modules/.DS_Store", "a/memory.jsonl", "notes.db-wal"} {
		if got := (inventory{}).difference(inventory{file: "1"}); got != "" {
			t.Error(got)
		}
		if got := (inventory{file: "1"}).difference(inventory{file: "2"}); !strings.Contains(got, "was edited") {
			t.Errorf("a package's own %s: got %q", file, got)
		}
	}
}

func TestADataFileMayNotStandInForCode(t *testing.T) {
	for _, file := range []string{
		"node_modules/a/node_modules/quick.db", "node_modules/a/node_modules/@b/quick.db", "node_modules/a/schema.db",
	} {
		before := inventory{"node_modules/quick.db/index.js": "1", "node_modules/a/schema.db.js": "2"}
		now := maps.Clone(before)
		now[file] = "3"
		if got := before.difference(now); !strings.Contains(got, "was added") {
			t.Errorf("%s: got %q", file, got)
		}
	}
}

func TestRemovingAnInstallSavesWhatWasAdded(t *testing.T) {
	s, pin := storeWithNotes(t), lock.Pin{File: "mcp-tools.lock"}
	pin.Name = "com.acme/notes"
	release, err := s.Use(t.Context(), notes, UseOptions{Pin: pin})
	must(t, err)
	release()
	for _, name := range []string{"memory.jsonl", "settings.json", finderFile} {
		must(t, os.WriteFile(filepath.Join(filepath.Dir(entryPath(s.Dir(notes), notes)), name), nil, 0o600))
	}
	must(t, s.Prune(func(User) bool { return false }))
	saved, err := filepath.Glob(filepath.Join(s.dir, "saved", "*", "node_modules", "notes", "*"))
	if must(t, err); len(saved) != 2 || filepath.Base(saved[0]) != "memory.jsonl" || !s.NeedsInstall(notes) {
		t.Errorf("the saved files are %q", saved)
	}
}

func TestRemovingAnInstallMovesNothingThroughALink(t *testing.T) {
	s, pin, outside := storeWithNotes(t), lock.Pin{File: "mcp-tools.lock"}, t.TempDir()
	pin.Name = "com.acme/notes"
	s.addPin(notes, pin)
	own := filepath.Join(outside, "thesis.txt")
	must(t, errors.Join(os.WriteFile(own, nil, 0o600), os.RemoveAll(s.Dir(notes)), os.Symlink(outside, s.Dir(notes))))
	must(t, os.Mkdir(filepath.Join(s.dir, locksFolder), 0o700))
	must(t, s.Prune(func(User) bool { return false }))
	if _, err := os.Stat(own); err != nil || !s.NeedsInstall(notes) {
		t.Errorf("the user's file is gone, or the install is not: %v", err)
	}
}

func TestADetachedInstall(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("its installer is a shell script")
	}
	// The installer writes down its environment, and then hangs.
	bin, pin := t.TempDir(), lock.Pin{File: "mcp-tools.lock"}
	seen := filepath.Join(bin, "seen")
	const script = "#!/bin/sh\nenv > \"$SEEN.new\" && mv \"$SEEN.new\" \"$SEEN\" && exec sleep 120\n"
	must(t, errors.Join(os.WriteFile(filepath.Join(bin, "node"), []byte(script), 0o700),
		os.Symlink("node", filepath.Join(bin, "npm"))))
	pin.Name, pin.Launch.Env = "com.acme/notes", []string{"NOTES_TOKEN", "NPM_TOKEN", "PATH"}
	s := NewStore(t.TempDir(), lock.Environment{}.With(map[string]string{
		"PATH": bin + ":/usr/bin:/bin", "SEEN": seen, "NOTES_TOKEN": "of the server", "NPM_TOKEN": "of npm",
	}), nil)
	ended := make(chan error, 1)
	go func() {
		_, err := s.Use(t.Context(), notes, UseOptions{Pin: pin, Detached: true})
		ended <- err
	}()
	var env []byte
	for ; len(env) == 0; env, _ = os.ReadFile(seen) {
		select {
		case err := <-ended:
			t.Fatalf("the installer has not run: %v", err)
		case <-time.After(10 * time.Millisecond):
		}
	}
	if strings.Contains(string(env), "of the server") || !strings.Contains(string(env), "of npm") {
		t.Error("the installer has the server's secret, or lacks its own")
	}
	must(t, os.RemoveAll(s.dir))
	if err := <-ended; err == nil || !strings.Contains(err.Error(), context.Canceled.Error()) {
		t.Errorf("after the store was deleted: got %v", err)
	}
	if _, err := os.Stat(s.dir); err == nil {
		t.Error("the store was made again")
	}
}

func TestAProcessThatHasWaitedLongBeginsNoInstall(t *testing.T) {
	defer func(was time.Duration) { maxTurnWait = was }(maxTurnWait)
	maxTurnWait = -1
	_, err := NewStore(t.TempDir(), lock.Environment{}, nil).Use(t.Context(), notes, UseOptions{Detached: true})
	if !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), "another process has failed") {
		t.Errorf("got %v", err)
	}
}

func TestPruneKeepsWhatIsHeldOrNeeded(t *testing.T) {
	s, pin := storeWithNotes(t), lock.Pin{File: "mcp-tools.lock"}
	pin.Name = "com.acme/notes"
	release, err := s.Use(t.Context(), notes, UseOptions{Pin: pin})
	must(t, err)
	never := func(User) bool { return false }
	must(t, s.Prune(never))
	release()
	must(t, s.Prune(func(u User) bool { return u.Name == pin.Name && u.Lock == notes.Digest() }))
	must(t, s.Check(notes))
	must(t, s.Prune(never))
	if !s.NeedsInstall(notes) {
		t.Error("an unused install was kept")
	}
}

func TestOnlyThePackagesOwnCommandRunsLockedCode(t *testing.T) {
	d := launch.Document{Packages: []launch.Package{
		{Registry: launch.NPM, Identifier: "notes", Version: "1.0.0"},
		{Registry: launch.NPM, Identifier: "other", Version: "1.0.0"},
	}}
	for command, want := range map[string]string{
		"npx -y notes@1.0.0 --folder x":        "",
		"/usr/bin/npx --offline notes@1.0.0":   "",
		"npx -y notes":                         "another package or version",
		"npx -y notes@1.0.1":                   "another package or version",
		"npx -y other@1.0.0 notes@1.0.0":       "another package or version",
		"npx -p notes@1.0.0 sh":                "another package or version",
		"uvx notes@1.0.0":                      "another package or version",
		"npx --node-options=-r./x notes@1.0.0": "select other code",
		"sh -c npx notes@1.0.0":                "not the npx, uvx or docker command",
	} {
		err := CheckLaunch(notes, d, strings.Fields(command), nil)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", command, err, want)
		}
	}
	command := []string{"npx", "notes@1.0.0", "a"}
	err := CheckLaunch(notes, d, command, []string{"Node_Options"})
	if err == nil || !strings.Contains(err.Error(), "load other code") {
		t.Errorf("NODE_OPTIONS: got %v", err)
	}
	s := NewStore(t.TempDir(), lock.Environment{}, nil)
	got, err := s.Command(notes, capture.Target{Command: command, Env: []string{"NODE_PATH=.", "A=b"}})
	must(t, err)
	if !slices.Equal(got.Command[1:], []string{entryPath(s.Dir(notes), notes), "a"}) || got.Env[0] != "A=b" {
		t.Errorf("got %q with %q", got.Command, got.Env)
	}
}

func TestAnInstallersErrorHidesCredentials(t *testing.T) {
	p := process{command: []string{"uv"}, env: []string{"INDEX_TOKEN=t0ken-of-the-us3r"}}
	const said = "error: Failed to fetch https://me:pa55word9@mirror.example/ with t0ken-of-the-us3r"
	text := p.explain(p.quote(said)).Error()
	if strings.Contains(text, "pa55word9") || strings.Contains(text, "t0ken") ||
		!strings.Contains(text, "cannot be reached") {
		t.Error(text)
	}
}

func FuzzRequirements(f *testing.F) {
	f.Add("--index-url x\na==1.0 ; os_name == 'nt' \\\r\n  --hash=sha256:" + strings.Repeat("a", 64) + "\n")
	f.Add("a @ https://example.com/a.whl\n")
	f.Fuzz(func(t *testing.T, text string) {
		packages, err := parseRequirements(text)
		code := manifest.Code{
			Ecosystem: manifest.PyPI,
			Name:      "a",
			Version:   "1.0",
			Entry:     "a",
			Python:    ">=3",
			Packages:  packages,
		}
		if err != nil || code.Check() != nil {
			return
		}
		again := code
		if again.Packages, err = parseRequirements(string(formatRequirements(packages))); err != nil ||
			again.Digest() != code.Digest() {
			t.Errorf("%q does not come back: %v", text, err)
		}
	})
}

func FuzzNPMLock(f *testing.F) {
	f.Add([]byte(`{"lockfileVersion": 3, "packages": {"": {}, "node_modules/a": {"version": "1.0.0", "os": "!aix",
		"integrity": "sha1-AAAA sha256-` + strings.Repeat("A", 43) + `="}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = findForeignDependency(string(data))
		code, err := parseNPMLock(data, "a")
		if err != nil {
			return
		}
		if code.Entry = "a.js"; code.Check() != nil {
			return
		}
		for path, entry := range newNPMLock(packagesFor(code, "linux", "x64")).Packages {
			if path != "" && entry.Integrity == "" {
				t.Errorf("npm would install %s without a hash", path)
			}
		}
	})
}
