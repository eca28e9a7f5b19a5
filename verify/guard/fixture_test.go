package guard

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// testTimeout only bounds a test that is failing.
const testTimeout = 30 * time.Second

// A mode is a transport on each side of the guard, and an era.
type mode struct{ httpClient, httpServer, stateless bool }

// A fixture is a pinned fakeServer.
type fixture struct {
	*testing.T
	mode
	*fakeServer
	verifier *verify.Verifier
	pin      lock.Pin
	pinning  verify.PinOptions
	options  Options
}

func inEveryMode(t *testing.T, test func(*fixture)) {
	inModes(t, func(mode) bool { return true }, test)
}

// inModes runs a test in each mode that applies. A short run takes only the first.
func inModes(t *testing.T, applies func(mode) bool, test func(*fixture)) {
	t.Parallel()
	for i := range 8 {
		if w := (mode{i&1 != 0, i&2 != 0, i&4 != 0}); applies(w) {
			t.Run(fmt.Sprintf("%+v", w), func(t *testing.T) {
				t.Parallel()
				test(newFixture(t, w))
			})
			if testing.Short() {
				return
			}
		}
	}
}

func newFixture(t *testing.T, w mode) *fixture {
	s := &fixture{T: t, mode: w, fakeServer: newFakeServer()}
	s.verifier = must(verify.New(verify.Options{Home: t.TempDir()}))
	s.pinning = verify.PinOptions{File: filepath.Join(t.TempDir(), lock.FileName), Unsigned: true}
	s.pinning.Ref = manifest.Ref{Name: "local/notes"}
	s.pinning.Capture.Protocol = "2025-11-25"
	if w.httpServer {
		s.pinning.Launch.URL = s.url(t)
	} else {
		s.pinning.Launch.Command = s.command(t)
	}
	s.repin()
	return s
}

func (s *fixture) repin() {
	p := must(s.verifier.Pinner().ProposePin(s.Context(), s.pinning))
	if err := p.Accept(); err != nil {
		s.Fatal(err)
	}
	s.pin = p.Pin
	s.mu.Lock()
	defer s.mu.Unlock()
	s.got = nil
}

func (s *fixture) guard() *Guard {
	o := s.options
	o.Notice = func(text string) { s.clean(text) }
	g := must(New(s.Context(), s.verifier, s.pin, o))
	s.Cleanup(g.Close)
	return g
}

// start returns a client of a new guard, after the handshake if its era has one.
func (s *fixture) start() *fakeClient { return s.connect(s.guard()).greeted() }

func (s *fixture) clean(text string) {
	if strings.Contains(text, poison) {
		s.Errorf("unchecked text got through: %s", text)
	}
}

func (s *fixture) neverGot(method string) {
	s.Helper()
	if got := s.received(method); len(got) > 0 {
		s.Errorf("the server got %s", got[0].raw)
	}
}

func (s *fixture) eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("never: %s", what)
		}
	}
}

func (s *fixture) logText() string {
	return string(must(os.ReadFile(filepath.Join(s.verifier.Home(), "events.jsonl"))))
}

func (s *fixture) events(name string) (all []telemetry.Event) {
	for line := range strings.Lines(s.logText()) {
		var e telemetry.Event
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			s.Fatalf("%s: %v", line, err)
		}
		all = append(all, e)
	}
	return slices.DeleteFunc(all, func(e telemetry.Event) bool { return e.Event != name })
}

func (s *fixture) has(text string, wants ...string) {
	s.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			s.Errorf("%s is missing from %s", want, text)
		}
	}
}

// gate returns a channel for a handler to wait on, which the test's end opens at the latest.
func (s *fixture) gate() (<-chan struct{}, func()) {
	wait := make(chan struct{})
	open := sync.OnceFunc(func() { close(wait) })
	s.Cleanup(open)
	return wait, open
}
