package verify

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/lock"
)

var withdrawalCodes = map[ledger.Action]Code{ledger.ReleaseRevoke: Revoked, ledger.ReleaseQuarantine: Quarantined}

func statusFiles(f *fakeRegistry, pattern string) []string {
	return must(filepath.Glob(filepath.Join(f.home, "status", pattern)))
}

func (f *fakeRegistry) withdraw(action ledger.Action, pin lock.Pin) {
	f.log(ledger.Entry{Action: action, Release: &pin.Release})
}

// revokeOthers revokes releases that nobody has pinned.
func (f *fakeRegistry) revokeOthers(n int) {
	for range n {
		ref := manifest.Ref{Name: "com.acme/other", Version: manifest.Version(fmt.Sprint("1.0.", len(f.entries)))}
		release := ledger.Release{Ref: ref, Digest: manifest.Sum([]byte(ref.Version))}
		f.log(ledger.Entry{Action: ledger.ReleaseRevoke, Release: &release, Reason: "malware"})
	}
}

func (f *fakeRegistry) trustMachineWide(t Trust) {
	data := must(json.Marshal(trustFile{trustMediaType, t}))
	if err := os.WriteFile(f.verifier().machineTrust, data, 0o600); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fakeRegistry) goAway() {
	f.answer("status", http.StatusBadGateway, nil)
}

func TestWithdrawalCountsWhateverItsDate(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for _, skew := range []time.Duration{6 * time.Minute, year, -20 * time.Minute, -year} {
		for action, code := range withdrawalCodes {
			f := newFake(t)
			pin := f.approve("1.0.0")
			w := must(f.verifier().Watch(pin))
			expectWatch(t, w, time.Minute, pass, pass, "")
			f.skew = skew
			expectWatch(t, w, time.Minute, Stale, pass, "")
			f.withdraw(action, pin)
			expectWatch(t, w, time.Minute, pass, code, "")
			expect(t, offline(f.verifier(), 0), pin, code, "")
		}
	}
}

func TestStatusFromTheFutureDoesNotProlongMaxAge(t *testing.T) {
	const day = 24 * time.Hour
	f := newFake(t)
	pin := f.approve("1.0.0")
	expect(t, f.verifier(), pin, pass, "")
	f.skew = 7 * day
	f.approve("1.1.0")
	expect(t, f.verifier(), pin, Stale, "in the future")
	expect(t, offline(f.verifier(), 0), pin, pass, "")
	expect(t, offline(f.verifier(), 8*day), pin, Stale, "max_age is 7d")

	// Nor does it stand in the way once the clock is right, or only a little ahead.
	f.skew = 4 * time.Minute
	expect(t, f.verifier(), pin, pass, "")
	v := offline(f.verifier(), 2*time.Minute)
	v.options.MaxAge = Age(time.Minute)
	expect(t, v, pin, Stale, "max_age is 1m")
}

func TestUnknownKeyOrEpochRefusesUntilAStatusVerifies(t *testing.T) {
	for code, change := range map[Code]func(*fakeRegistry){
		Fork: func(f *fakeRegistry) { f.anchor.Epoch++ },
		BadSignature: func(f *fakeRegistry) {
			f.key = must(signing.GenerateKey())
			f.anchor.Keys[0].Last = new(int64(len(f.entries) - 1))
			next := ledger.AnchorKey{Identity: f.key.Identity(), First: int64(len(f.entries))}
			f.anchor.Keys = append(f.anchor.Keys, next)
			f.log(ledger.Entry{Action: ledger.KeyAdd})
		},
	} {
		const words = "until a status verifies"
		f := newFake(t)
		pin := f.approve("1.0.0")
		w := must(f.verifier().Watch(pin))
		expectWatch(t, w, time.Minute, pass, pass, "")
		change(f)
		expectWatch(t, w, time.Minute, pass, code, words)
		if _, p := w.Check(t.Context(), time.Minute); !p.LacksStatus() {
			t.Errorf("%v would end the sessions", p)
		}

		f.goAway()
		expectWatch(t, w, time.Minute, pass, code, words)
		expectWatch(t, must(f.verifier().Watch(pin)), time.Minute, pass, code, words)
		expect(t, offline(f.verifier(), 0), pin, code, words)
		f.trust()
		expect(t, offline(f.verifier(), 0), pin, code, words)

		f.lie = nil
		expectWatch(t, w, time.Minute, pass, pass, "")
		expect(t, offline(f.verifier(), 0), pin, pass, "")
	}
}

func TestMalformedStatusCountsAsNoAnswer(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	w := must(f.verifier().Watch(pin))
	expectWatch(t, w, time.Minute, pass, pass, "")
	pages := []string{"<html>Sign in", "{}", `{"status": "login required"}`, `{"status": {"payload": ""}}`}
	for _, page := range pages {
		f.answer("status", http.StatusOK, []byte(page))
		expectWatch(t, w, time.Minute, Unreachable, pass, "")
	}
	other := newFake(t)
	other.anchor.Origin = "other"
	f.answer("status", http.StatusOK, must(json.Marshal(other.update(0))))
	expectWatch(t, w, time.Minute, BadSignature, pass, "")
	expect(t, offline(f.verifier(), 0), pin, pass, "")
}

func TestWithdrawalOfAForkedLedgerCounts(t *testing.T) {
	for action, code := range withdrawalCodes {
		f := newFake(t)
		pin := f.approve("1.0.0")
		f.approve("1.1.0")
		w := must(f.verifier().Watch(pin))
		expectWatch(t, w, time.Minute, pass, pass, "")
		f.entries = f.entries[:2]
		f.withdraw(action, pin)
		expectWatch(t, w, time.Minute, pass, code, "")
		expectWatch(t, must(f.verifier().Watch(pin)), time.Minute, pass, code, "")
	}
}

func TestMachineWideTrustAlwaysAsksTheRegistry(t *testing.T) {
	dead := httptest.NewServer(http.NotFoundHandler())
	defer dead.Close()
	for name, set := range map[string]func(f *fakeRegistry, o *Options){
		"offline":  func(_ *fakeRegistry, o *Options) { o.Offline = true },
		"timeout":  func(_ *fakeRegistry, o *Options) { o.Timeout = time.Nanosecond },
		"registry": func(_ *fakeRegistry, o *Options) { o.Registry = dead.URL },
		"snapshot": func(f *fakeRegistry, o *Options) {
			path := filepath.Join(f.home, "snapshot")
			_ = os.WriteFile(path, must(f.verifier().Export(t.Context(), nil)), 0o600)
			o.Registry = snapshotScheme + path
		},
		"address in the user's trust": func(f *fakeRegistry, o *Options) {
			o.Registry = ""
			_ = f.verifier().EditTrust(func(t *Trust) error { return t.Add(Registry{f.anchor, dead.URL}) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t)
			pin := f.approve("1.0.0")
			f.trustMachineWide(Trust{Registries: []Registry{{f.anchor, f.url}}})
			v := f.verifier()
			set(f, &v.options)
			w := must(v.Watch(pin))
			expectWatch(t, w, time.Minute, pass, pass, "")
			if got := w.Interval(365 * 24 * time.Hour); got != managedInterval {
				t.Errorf("the interval is %s", got)
			}
			f.withdraw(ledger.ReleaseRevoke, pin)
			expectWatch(t, w, time.Minute, pass, Revoked, "")
		})
	}
}

func TestMachineWideTrustStillWorksWithoutTheRegistry(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	f.trustMachineWide(Trust{Registries: []Registry{{f.anchor, f.url}}})
	expect(t, f.verifier(), pin, pass, "")
	f.withdraw(ledger.ReleaseRevoke, pin)
	outside := f.verifier()
	outside.options.Home = t.TempDir()
	_ = outside.EditTrust(func(t *Trust) error { return t.Add(Registry{Anchor: f.anchor}) })
	path := filepath.Join(f.home, "snapshot")
	_ = os.WriteFile(path, must(outside.Export(t.Context(), nil)), 0o600)

	f.goAway()
	expect(t, offline(f.verifier(), 0), pin, pass, "")
	inside := f.verifier()
	inside.options.Registry = snapshotScheme + path
	expect(t, inside, pin, Revoked, "")
}

func TestIntervalDoesNotOutlastMaxAge(t *testing.T) {
	f := newFake(t)
	f.skew = -10 * time.Minute
	v := f.verifier()
	v.options.MaxAge = Age(time.Hour)
	w := must(v.Watch(f.approve("1.0.0")))
	expectWatch(t, w, time.Minute, pass, pass, "")
	if got := w.Interval(365 * 24 * time.Hour); got > 50*time.Minute || got < 40*time.Minute {
		t.Errorf("the interval is %s", got)
	}
	if got := w.Interval(time.Minute); got != time.Minute {
		t.Errorf("the interval is %s", got)
	}
}

func TestHeldLockStopsNoCheck(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	statusLock := filepath.Join("status", manifest.Sum([]byte("fake")).Hex()+".json.lock")
	for _, name := range []string{"trust.lock", statusLock} {
		defer must(files.Lock(filepath.Join(f.home, name)))()
	}
	expect(t, f.verifier(), pin, pass, "")
	f.withdraw(ledger.ReleaseQuarantine, pin)
	expect(t, f.verifier(), pin, Quarantined, "")
	expect(t, offline(f.verifier(), 0), pin, Quarantined, "")
}

// A process that was suspended just before it wrote adds its old record when it wakes.
func TestLateWriterUndoesNothing(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	expect(t, f.verifier(), pin, pass, "")
	path := statusFiles(f, "*.json")[0]
	old := must(os.ReadFile(path))
	f.withdraw(ledger.ReleaseQuarantine, pin)
	expect(t, f.verifier(), pin, Quarantined, "")
	_ = os.WriteFile(path, old, 0o600)
	expect(t, offline(f.verifier(), 0), pin, Quarantined, "")
	expect(t, f.verifier(), pin, Quarantined, "")
	m := f.storedState(f.verifier())
	if left := statusFiles(f, "*"); len(left) != 2 || len(m.unproven) != 0 {
		t.Errorf("the records were not joined: %q", left)
	}
}

func TestForkBetweenTwoWritersIsNoticed(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	f.approve("1.1.0")
	expect(t, f.verifier(), pin, pass, "")
	path := statusFiles(f, "*.json")[0]
	first := must(os.ReadFile(path))
	_ = os.Remove(path)
	f.entries = f.entries[:2]
	f.revokeOthers(2)
	expect(t, f.verifier(), pin, pass, "")
	_ = os.WriteFile(path, first, 0o600)
	expect(t, f.verifier(), pin, Fork, "not those seen before")
}

func TestConcurrentWritersLoseNoProof(t *testing.T) {
	f := newFake(t)
	var pins []lock.Pin
	for i := range 12 {
		pins = append(pins, f.approve(fmt.Sprint("1.0.", i)))
	}
	var all sync.WaitGroup
	for _, pin := range pins {
		all.Go(func() {
			if _, err := f.verifier().Check(t.Context(), pin); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	for _, pin := range pins {
		expect(t, offline(f.verifier(), 0), pin, pass, "")
	}
}

func TestDamagedListRefusesUntilItIsFetchedAgain(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	f.withdraw(ledger.ReleaseQuarantine, pin)
	expect(t, f.verifier(), pin, Quarantined, "")
	_ = os.WriteFile(statusFiles(f, "*.withdrawn")[0], []byte("[]"), 0o600)
	expect(t, offline(f.verifier(), 0), pin, Stale, "missing or damaged")
	expect(t, f.verifier(), pin, Quarantined, "")
	expect(t, offline(f.verifier(), 0), pin, Quarantined, "")
}

type countingWriter struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.sent.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

// counted returns a verifier whose answers from the registry are counted in bytes.
func (f *fakeRegistry) counted(sent *atomic.Int64) *Verifier {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.ServeHTTP(countingWriter{w, sent}, r)
	}))
	f.t.Cleanup(server.Close)
	v := f.verifier()
	v.options.Registry = server.URL
	return v
}

func TestLongListIsFetchedOnceAndHeldOnce(t *testing.T) {
	f := newFake(t)
	pin, other := f.approve("1.0.0"), f.approve("1.1.0")
	f.revokeOthers(1000)
	v := f.verifier()
	expect(t, v, pin, pass, "")
	list := f.storedState(v).list
	expect(t, v, other, pass, "")
	if f.storedState(v).list != list {
		t.Error("the list was read a second time")
	}

	for _, step := range []struct {
		action ledger.Action
		want   Code
	}{{ledger.ReleaseQuarantine, Quarantined}, {ledger.ReleaseReinstate, pass}, {ledger.ReleaseRevoke, Revoked}} {
		f.revokeOthers(2)
		f.withdraw(step.action, pin)
		var sent atomic.Int64
		expect(t, f.counted(&sent), pin, step.want, "")
		if sent.Load() > 8<<10 {
			t.Errorf("%s: %d bytes were sent for a list of %d", step.action, sent.Load(), len(list.Bytes()))
		}
	}
	if left := statusFiles(f, "*"); len(left) != 2 {
		t.Errorf("the folder holds %q", left)
	}
}

func TestEntriesCannotHideAWithdrawal(t *testing.T) {
	for name, page := range map[string]func(next int64) []byte{
		"none":    func(int64) []byte { return []byte(`{"entries": []}`) },
		"garbage": func(int64) []byte { return []byte("<html>") },
		"another": func(next int64) []byte {
			release := &ledger.Release{Ref: manifest.Ref{Name: "com.acme/x", Version: "1.0.0"}}
			e := ledger.Entry{Index: next, Action: ledger.ReleaseRevoke, Release: release}
			return must(json.Marshal(ledger.Page{Entries: [][]byte{must(e.Encode())}}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t)
			pin := f.approve("1.0.0")
			f.revokeOthers(400)
			expect(t, f.verifier(), pin, pass, "")
			f.answer("entries", http.StatusOK, page(int64(len(f.entries))))
			f.withdraw(ledger.ReleaseRevoke, pin)
			expect(t, f.verifier(), pin, Revoked, "")
		})
	}
}

func TestDownloadOutlastsTheWaitOfOneCheck(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	f.revokeOthers(400)
	f.withdraw(ledger.ReleaseRevoke, pin)
	whole := must(json.Marshal(f.update(0)))
	var downloads atomic.Int64
	arrive := make(chan struct{})
	f.lie = func(w http.ResponseWriter, r *http.Request) bool {
		if filepath.Base(r.URL.Path) != "status" || r.FormValue("withdrawn") != "" {
			return false
		}
		_, _ = w.Write(whole[:len(whole)-1])
		_ = http.NewResponseController(w).Flush()
		select {
		case <-arrive:
			downloads.Add(1)
			_, _ = w.Write(whole[len(whole)-1:])
		case <-r.Context().Done():
		}
		return true
	}
	v := f.verifier()
	w, fetcher := must(v.Watch(pin)), &v.statuses.of(f.home, "fake").fetcher
	var d *listDownload
	for d == nil {
		expectWatch(t, w, 100*time.Millisecond, pass, Stale, "no status")
		fetcher.mu.Lock()
		d = fetcher.download
		fetcher.mu.Unlock()
	}
	close(arrive)
	<-d.done
	before := downloads.Load()
	expectWatch(t, w, time.Minute, pass, Revoked, "")
	if downloads.Load() != before {
		t.Error("the list was downloaded again")
	}
}

// The first release wrote every revocation twice into one file, which it could not read past 100,000.
func TestVeryLongRecordOfTheFirstRelease(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes a file of 70 MB")
	}
	f := newFake(t)
	pin := f.approve("1.0.0")
	withdrawn := ledger.Withdrawn{pin.Digest: {Release: pin.Release, State: ledger.Revoked}}
	for i := range 130_000 {
		release := ledger.Release{Ref: pin.Ref, Digest: manifest.Sum(fmt.Append(nil, i))}
		withdrawn[release.Digest] = ledger.Withdrawal{Release: release, State: ledger.Revoked}
	}
	list := must(withdrawn.Encode())
	status := ledger.Status{Origin: "fake", Epoch: 1, Size: 2, Time: time.Now(), Withdrawn: manifest.Sum(list)}
	signed := must(status.Sign(f.key))
	record := statusRecord{MediaType: statusRecordType, Signed: signed, Withdrawn: list, Revoked: withdrawn}
	path := filepath.Join(f.home, "status", manifest.Sum([]byte("fake")).Hex()+".json")
	if err := files.WritePrivate(path, must(json.Marshal(record))); err != nil {
		t.Fatal(err)
	}
	expect(t, offline(f.verifier(), 0), pin, Revoked, "")
}

func TestUnsignedAnswerWithdrawsNothing(t *testing.T) {
	for _, code := range []string{"revoked", "quarantined", "corrupt", "not-found"} {
		f := newFake(t)
		pin := f.approve("1.0.0")
		pin.Follow = true
		body := fmt.Appendf(nil, `{"code": %q, "error": "text from the network"}`, code)
		f.answer("versions", http.StatusNotFound, body)
		w := must(f.verifier().Watch(pin))
		notes, refusal := w.Check(t.Context(), time.Minute)
		if refusal != nil || len(notes) != 1 || notes[0].isWithdrawal() {
			t.Errorf("%s: got %v and the notes %v", code, refusal, notes)
		}

		// The status is fresh, but too old to go on from.
		f.skew = -time.Minute
		f.approve("1.1.0")
		_ = os.RemoveAll(filepath.Join(f.home, "status"))
		w.verifier.options.MaxAge = Age(time.Second)
		_, refusal = w.Check(t.Context(), time.Minute)
		if refusal == nil || refusal.Code != Stale || strings.Contains(refusal.Message, "network") {
			t.Errorf("%s: got %+v", code, refusal)
		}

		f.answer("evidence", http.StatusNotFound, body)
		if _, err := f.verifier().Resolve(t.Context(), pin.Ref); err == nil || asProblem("", err).isWithdrawal() {
			t.Errorf("%s: got %v", code, err)
		}
	}
}

// The status is read again after a following pin has fetched a release.
func TestStatusThatIsDamagedWhileFollowingRefuses(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	pin.Follow = true
	next := f.approve("1.1.0")
	f.lie = func(w http.ResponseWriter, r *http.Request) bool {
		if filepath.Base(r.URL.Path) != "versions" {
			return false
		}
		_ = os.WriteFile(statusFiles(f, "*.json")[0], []byte("{"), 0o600)
		return json.MarshalWrite(w, versionList{Items: []rank{{next.Version, next.Digest, 2}}}) == nil
	}
	expect(t, f.verifier(), pin, Stale, "is damaged")
}
