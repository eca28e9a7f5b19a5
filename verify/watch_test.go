package verify

import (
	"cmp"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify/lock"
)

func expectWatch(t *testing.T, w *Watch, wait time.Duration, note, refusal Code, words string) {
	t.Helper()
	notes, p := w.Check(t.Context(), wait)
	if refusal == pass && p != nil || refusal != pass &&
		(p == nil || p.Code != refusal || !strings.Contains(p.Message, words)) {
		t.Fatalf("got %+v, want %q with %q", p, refusal, words)
	}
	if note == pass && len(notes) > 0 || note != pass && (len(notes) != 1 || notes[0].Code != note) {
		t.Fatalf("got the notes %+v, want %q", notes, note)
	}
}

func TestWatchFallsBackToTheStoredStatus(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	older := must(json.Marshal(f.update(0)))
	f.approve("1.1.0")
	w := must(f.verifier().Watch(pin))
	// A checkout of another branch does not disturb it.
	_ = os.RemoveAll(pin.File + ".d")
	expectWatch(t, w, time.Minute, pass, pass, "")

	f.answer("status", http.StatusOK, older)
	expectWatch(t, w, time.Minute, Rollback, pass, "")
	f.lie = nil
	f.log(ledger.Entry{Action: ledger.ReleaseQuarantine, Release: &pin.Release})
	expectWatch(t, w, time.Minute, pass, Quarantined, "the last good release is com.acme/notes@1.1.0")
	f.answer("status", http.StatusOK, older)
	expectWatch(t, w, time.Minute, pass, Quarantined, "")
	f.lie = nil
	f.log(ledger.Entry{Action: ledger.ReleaseReinstate, Release: &pin.Release})
	expectWatch(t, w, time.Minute, pass, pass, "")

	f.lie = func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true }
	expectWatch(t, w, time.Millisecond, Unreachable, pass, "")
	w.verifier.now = func() time.Time { return time.Now().Add(8 * 24 * time.Hour) }
	expectWatch(t, w, time.Millisecond, pass, Stale, "max_age is 7d")

	_ = w.verifier.EditTrust(func(t *Trust) error { t.Registries = nil; return nil })
	expectWatch(t, w, time.Millisecond, pass, Unapproved, "not trusted")
}

func TestWatchesThatAreDueTogetherAskOnce(t *testing.T) {
	f := newFake(t)
	pin, v := f.approve("1.0.0"), f.verifier()
	watches := []*Watch{must(v.Watch(pin)), must(v.Watch(pin)), must(v.Watch(pin))}
	expectWatch(t, watches[0], time.Minute, pass, pass, "")
	var requests atomic.Int32
	f.lie = func(http.ResponseWriter, *http.Request) bool { requests.Add(1); return false }
	pollAll := func(want Code) {
		var polls sync.WaitGroup
		due := time.Now()
		for _, w := range watches {
			polls.Go(func() {
				notes, p := w.Poll(t.Context(), time.Minute, due)
				if len(notes) > 0 || cmp.Or(p, &Problem{Code: pass}).Code != want {
					t.Errorf("got %v and %v, want %q", notes, p, want)
				}
			})
		}
		polls.Wait()
	}
	pollAll(pass)
	if n := requests.Load(); n != 1 {
		t.Errorf("%d requests", n)
	}
	// Where the clock is coarse, the last request could otherwise seem to have begun at the next due time.
	for last := time.Now(); !time.Now().After(last); {
	}
	f.log(ledger.Entry{Action: ledger.ReleaseQuarantine, Release: &pin.Release})
	pollAll(Quarantined)
}

func TestMachineBoundsTheChoiceOnChange(t *testing.T) {
	f := newFake(t)
	pin, v := f.approve("1.0.0"), f.verifier()
	for _, c := range []struct{ pin, user, machine, want lock.OnChange }{
		{"", "", "", lock.Block},
		{"", "", lock.ServeSigned, lock.Block},
		{"", lock.Withhold, "", lock.Withhold},
		{lock.ServeSigned, lock.Block, "", lock.ServeSigned},
		{lock.ServeSigned, "", lock.Withhold, lock.Withhold},
		{lock.Withhold, lock.Withhold, lock.Block, lock.Block},
	} {
		pin.Guard.OnChange = c.pin
		_ = v.EditTrust(func(t *Trust) error { t.OnChange = c.user; return nil })
		_ = os.WriteFile(v.machineTrust, must(json.Marshal(trustFile{trustMediaType, Trust{OnChange: c.machine}})),
			0o600)
		if got := must(v.Watch(pin)).Terms().OnChange; got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
