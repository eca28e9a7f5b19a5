package lock

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func write(file, name, text string) error {
	release := ledger.Release{Ref: manifest.Ref{Name: manifest.Name(name), Version: "1"},
		Digest: manifest.Sum([]byte(text))}
	return Write(Pin{File: file, Release: release}, ledger.Evidence{Manifest: []byte(text)})
}

func TestConcurrentWritesLoseNoPin(t *testing.T) {
	const writers = 12
	file := filepath.Join(t.TempDir(), FileName)
	var wg sync.WaitGroup
	for i := range writers {
		wg.Go(func() {
			if err := write(file, fmt.Sprint("a/s", i), "text"); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if pins, err := Read(file); err != nil || len(pins) != writers {
		t.Errorf("got %d pins, %v", len(pins), err)
	}
}

func TestFailedWriteChangesNothing(t *testing.T) {
	file := filepath.Join(t.TempDir(), FileName)
	if err := write(file, "a/b", "old"); err != nil {
		t.Fatal(err)
	}
	// The manifest is written before this is reached.
	if err := os.Mkdir(filepath.Join(file+".d", "approval@a+b.json"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := write(file, "a/b", "new"); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Fatalf("got %v", err)
	}
	pins, err := Read(file)
	if err != nil {
		t.Fatal(err)
	}
	if e, err := pins[0].Evidence(manifest.Limits{}); err != nil || string(e.Manifest) != "old" ||
		pins[0].Digest != manifest.Sum(e.Manifest) {
		t.Errorf("got %q, %v", e.Manifest, err)
	}
}

func TestNothingIsWrittenThroughALink(t *testing.T) {
	file, elsewhere := filepath.Join(t.TempDir(), FileName), t.TempDir()
	if err := os.Symlink(elsewhere, file+".d"); err != nil {
		t.Skip(err)
	}
	err := write(file, "a/b", "text")
	if left, _ := os.ReadDir(elsewhere); err == nil || !strings.Contains(err.Error(), "symbolic link") ||
		len(left) > 0 {
		t.Errorf("got %v, and %v elsewhere", err, left)
	}
}

func TestSecretsInALaunch(t *testing.T) {
	t.Setenv("OPENAI_KEY", "hunter2-hunter2")
	for command, secret := range map[string]bool{
		"server --key hunter2-hunter2":           true,
		"server --api-key hunter2":               true,
		"server --github-token=hunter2":          true,
		"server postgres://ada:hunter2@db/notes": true,
		"remote https://a.example/?api_key=abc":  true,
		"docker run -e API_TOKEN=hunter2 notes":  true,
		"server --api-key ${KEY}":                false,
		"server postgres://ada:${PASSWORD}@db/n": false,
		"server --token-file /run/token":         false,
		"server --max-tokens 100 --no-token -v":  false,
		"npx -y @acme/notes@1.0.0 http://a:80/b": false,
	} {
		if err := (Launch{Command: strings.Fields(command)}).RefuseSecrets(); (err != nil) != secret || err != nil &&
			strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", command, err)
		}
	}
}

func TestTargetGetsOnlyWhatIsNamed(t *testing.T) {
	for _, name := range []string{"NAMED", "UNNAMED", "ASSAY_TOKEN"} {
		t.Setenv(name, "value")
	}
	target, err := Launch{Command: []string{"server", "--as=${UNNAMED}"},
		Env: []string{"NAMED"}}.TargetIn(Environment{}, "")
	if err != nil || target.Command[1] != "--as=value" || strings.Contains(target.Label, "value") {
		t.Fatalf("got %+v, %v", target, err)
	}
	if !slices.Contains(target.Env, "NAMED=value") || slices.Contains(target.Env, "UNNAMED=value") ||
		slices.Contains((Environment{}).Inherited(), "ASSAY_TOKEN=value") {
		t.Errorf("got %v", target.Env)
	}
	if err := (Launch{URL: "https://a.example/${ASSAY_TOKEN}"}).Check(); err == nil ||
		!strings.Contains(err.Error(), "own secret") {
		t.Errorf("got %v", err)
	}
}

func TestManyPinsAreWrittenTogetherOrNotAtAll(t *testing.T) {
	file := filepath.Join(t.TempDir(), FileName)
	if err := write(file, "a/b", "old"); err != nil {
		t.Fatal(err)
	}
	var entries []Entry
	for _, name := range []manifest.Name{"a/b", "a/c"} {
		release := ledger.Release{Ref: manifest.Ref{Name: name, Version: "2"}, Digest: manifest.Sum([]byte("new"))}
		entries = append(entries, Entry{Pin{File: file, Release: release}, ledger.Evidence{Manifest: []byte("new")}})
	}
	expect := func(want string) {
		t.Helper()
		pins, err := Read(file)
		var got []string
		for _, pin := range pins {
			e, _ := pin.Evidence(manifest.Limits{})
			got = append(got, pin.Ref.String()+" "+string(e.Manifest))
		}
		if err != nil || strings.Join(got, ", ") != want {
			t.Errorf("got %q, %v, want %s", got, err, want)
		}
	}
	obstacle := filepath.Join(file+".d", "approval@a+c.json")
	if err := os.Mkdir(obstacle, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := WriteAll(file, entries); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Fatalf("got %v", err)
	}
	expect("a/b@1 old")
	if err := errors.Join(os.Remove(obstacle), WriteAll(file, entries)); err != nil {
		t.Fatal(err)
	}
	expect("a/b@2 new, a/c@2 new")
}
