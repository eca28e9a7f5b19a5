package inventory

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/telemetry"
)

func release(version manifest.Version) ledger.Release {
	ref := manifest.Ref{Name: "com.acme/notes", Version: version}
	return ledger.Release{Ref: ref, Digest: manifest.Sum([]byte(version))}
}

func TestRunningGuardIsReported(t *testing.T) {
	reporter := &Reporter{options: Options{Gateway: true}, wake: make(chan struct{}, 1)}
	tracker := reporter.Track(nil, lock.Pin{Release: release("1"), File: filepath.Join(t.TempDir(), lock.FileName)})
	current, code := release("1"), verify.Code("")
	observe := func(e telemetry.Event) {
		e.Server, e.Version, e.Release, e.Time = current.Name, current.Version, current.Digest, time.Now()
		tracker.Observe(e)
	}
	var h history
	expect := func(urgent bool, want string) {
		t.Helper()
		for _, u := range tracker.take() {
			h.add(u, time.Now())
		}
		var got []string
		for _, s := range h.servers(func(manifest.Digest) verify.Code { return "" }, time.Now()) {
			got = append(got, fmt.Sprint(s.Version, " ", s.State, " ", s.Present, s.Calls, s.Callers, len(s.Changes)))
		}
		slices.Sort(got)
		if woken := len(reporter.wake) > 0; woken != urgent || strings.Join(got, "; ") != want {
			t.Errorf("got %q (urgent: %t), want %q (%t)", got, woken, want, urgent)
		} else if woken {
			<-reporter.wake
		}
	}

	tracker.Start(func() (ledger.Release, verify.Code) { return current, code })
	expect(true, "1 ok true 0 [] 0")
	observe(telemetry.Event{Event: telemetry.EventCall, Sent: new(true), Principal: "ada"})
	observe(telemetry.Event{Event: telemetry.EventCall, Sent: new(false), Principal: "eve"})
	observe(telemetry.Event{Event: telemetry.EventRefused, Method: "unknown"})
	expect(false, "1 ok true 1 [ada] 0")
	current = release("2")
	observe(telemetry.Event{Event: telemetry.EventFollowed})
	expect(true, "1 ok false 1 [ada] 0; 2 ok true 0 [] 0")
	code = verify.Blocked
	observe(telemetry.Event{Event: telemetry.EventBlocked, Kind: manifest.KindResource, Name: "file:///private"})
	expect(true, "1 ok false 1 [ada] 0; 2 blocked true 0 [] 1")
	if saved, _ := json.Marshal(h); bytes.Contains(saved, []byte("file:///private")) {
		t.Error("the address of a resource is reported")
	}
}

func TestRefusedServerWasNotUsed(t *testing.T) {
	tracker := (&Reporter{}).Track(nil, lock.Pin{})
	tracker.Start(func() (ledger.Release, verify.Code) { return release("1"), verify.Revoked })
	tracker.Stop()
	if news := tracker.take(); len(news) != 1 || news[0].State != "revoked" || !news[0].FirstUsed.IsZero() {
		t.Errorf("got %+v", news)
	}
}
