package capture

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	serverVariable = "CAPTURE_TEST_SERVER"
	pidsVariable   = "CAPTURE_TEST_PIDS"
	credential     = "s3cr3t-0123456789"
)

// TestMain lets the test binary stand in for a server.
func TestMain(m *testing.M) {
	name := os.Getenv(serverVariable)
	if name == "" {
		os.Exit(m.Run())
	}
	_ = os.WriteFile(filepath.Join(os.Getenv(pidsVariable), strconv.Itoa(os.Getpid())), nil, 0o600)
	if versions, ok := strings.CutPrefix(name, "sdk"); ok {
		serveSDK(strings.Fields(versions))
	} else {
		serveFake(name)
	}
}

// child returns a target that runs the named server, and a count of the processes started so far.
// The test fails if it leaves one of them running.
func child(t *testing.T, name string) (Target, func() int) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	started := func() []os.DirEntry {
		entries, _ := os.ReadDir(dir)
		return entries
	}
	t.Cleanup(func() {
		for _, entry := range started() {
			if !eventually(func() bool { return !running(entry.Name()) }) {
				t.Errorf("process %s is left running", entry.Name())
			}
		}
	})
	env := append(os.Environ(), serverVariable+"="+name, pidsVariable+"="+dir, "GORACE=atexit_sleep_ms=0")
	return Target{Command: []string{self, "--key=" + credential}, Env: env, Label: "notes"},
		func() int { return len(started()) }
}

// running needs /proc. Where there is none, it sees no process.
func running(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return runtime.GOOS == "linux" && err == nil && !bytes.Contains(stat, []byte(") Z "))
}

func eventually(ok func() bool) bool {
	for range 1000 {
		if ok() {
			return true
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}

// names gives the definitions' names, with a bar between listings.
func names(listings ...manifest.Listing) string {
	var all []string
	for _, l := range listings {
		var one []string
		for _, d := range l.Definitions {
			one = append(one, d.Name)
		}
		all = append(all, strings.Join(one, " "))
	}
	return strings.Join(all, " | ")
}

// wantError checks the parts of a message, and what holds for every message.
func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", parts)
	}
	text := err.Error()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("got %q, want it to hold %q", text, part)
		}
	}
	if strings.Contains(text, credential) || strings.Contains(text, "127.0.0.1") ||
		strings.ContainsAny(text, "\x1b\n") || len(text) > 1000 {
		t.Errorf("the message is unfit for a log: %q", text)
	}
}
