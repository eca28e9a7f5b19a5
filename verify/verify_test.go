package verify

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

const pass Code = ""

func expect(t *testing.T, v *Verifier, pin lock.Pin, code Code, words string) *Release {
	t.Helper()
	r, err := v.Check(t.Context(), pin)
	var p *Problem
	if code == pass && err != nil || code != pass &&
		(r != nil || !errors.As(err, &p) || p.Code != code || !strings.Contains(p.Message, words)) {
		t.Fatalf("got %v (%+v), want %q with %q", err, p, code, words)
	}
	return r
}

func offline(v *Verifier, later time.Duration) *Verifier {
	v.options.Offline, v.now = true, func() time.Time { return time.Now().Add(later) }
	return v
}

// CVE-2022-29173: the rollback is caught by a process that starts afterwards.
func TestReplayedOlderStatus(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	before := must(json.Marshal(f.update(0)))
	f.log(ledger.Entry{Action: ledger.ReleaseQuarantine, Release: &pin.Release})
	expect(t, f.verifier(), pin, Quarantined, "")
	f.answer("status", http.StatusOK, before)
	expect(t, f.verifier(), pin, Rollback, "from 3 entries to 2")
	expect(t, offline(f.verifier(), 0), pin, Quarantined, "")
}

func TestStatusMustBeRecent(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	asOf := expect(t, f.verifier(), pin, pass, "").AsOf()
	f.skew = -time.Hour
	expect(t, f.verifier(), pin, Stale, "replayed")
	f.skew = time.Hour
	expect(t, f.verifier(), pin, Stale, "in the future")
	if got := expect(t, offline(f.verifier(), 0), pin, pass, "").AsOf(); !got.Equal(asOf) {
		t.Errorf("the status of %v has replaced that of %v", got, asOf)
	}
}

func TestMaxAge(t *testing.T) {
	const day = 24 * time.Hour
	f := newFake(t)
	pin := f.approve("1.0.0")
	expect(t, f.verifier(), pin, pass, "")
	if notes := expect(t, offline(f.verifier(), 3*day), pin, pass, "").Notes(); len(notes) != 0 {
		t.Errorf("got %v", notes)
	}
	if notes := expect(t, offline(f.verifier(), 6*day), pin, pass, "").Notes(); len(notes) != 1 ||
		!strings.Contains(notes[0].Message, "runs out") {
		t.Errorf("got %v", notes)
	}
	expect(t, offline(f.verifier(), 8*day), pin, Stale, "max_age is 7d")
	expect(t, offline(f.verifier(), -day), pin, Stale, "in the future")
}

func TestWithdrawalCannotBeLeftOut(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	f.log(ledger.Entry{Action: ledger.ReleaseRevoke, Release: &pin.Release})
	for _, list := range []string{"[]", ""} {
		update := f.update(0)
		update.Withdrawn = []byte(list)
		f.answer("status", http.StatusOK, must(json.Marshal(update)))
		expect(t, f.verifier(), pin, BadSignature, "not the one that the registry signed")
	}
}

// CVE-2026-22703: a real entry, with a real proof, about something else.
func TestApprovalMustBeTheLoggedOne(t *testing.T) {
	f := newFake(t)
	unlogged, _ := f.countersign("1.0.0")
	expect(t, f.verifier(), unlogged, Rollback, "only 1 entries")
	expect(t, f.verifier(), f.approve("2.0.0"), pass, "")
	expect(t, f.verifier(), unlogged, Unapproved, "does not hold the approval")
	expect(t, offline(f.verifier(), 0), unlogged, Stale, "not yet seen")
}

// CVE-2026-45781: a check that could not run has not passed.
func TestRegistryThatWillNotAnswer(t *testing.T) {
	for _, route := range []string{"status", "proof"} {
		for status, body := range map[int]string{
			http.StatusTooManyRequests: `{"code":"rate-limited","error":"slow down"}`,
			http.StatusBadGateway:      "<html>",
			http.StatusOK:              "<html>",
			http.StatusFound:           "",
		} {
			f := newFake(t)
			f.answer(route, status, []byte(body))
			expect(t, f.verifier(), f.approve("1.0.0"), Unreachable,
				map[bool]string{true: "slow down", false: "cannot reach"}[status == http.StatusTooManyRequests])
		}
	}
}

func TestForgedSignatures(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	swap := func(bundle []byte) lock.Pin {
		e := f.evidence
		e.Bundle = bundle
		if err := lock.Write(pin, e); err != nil {
			t.Fatal(err)
		}
		return pin
	}
	mallory := must(signing.GenerateKey())
	expect(t, f.verifier(), swap(must(mallory.Sign(f.evidence.Manifest))), WrongPublisher, "signed by key")
	// The lockfile agrees with the forger, and the registry's approval does not.
	pin.Signer = &ledger.Signer{Publisher: "acme", Identity: mallory.Identity()}
	expect(t, f.verifier(), swap(must(mallory.Sign(f.evidence.Manifest))), WrongPublisher, "signed by key")
	f.key = mallory
	expect(t, f.verifier(), f.approve("2.0.0"), BadSignature, "not signed by a trusted key")
}

func TestResolveGetsWhatItAskedFor(t *testing.T) {
	f := newFake(t)
	f.approve("1.0.0")
	for _, ref := range []manifest.Ref{{Name: "com.acme/mail"}, {Name: "com.acme/notes", Version: "2.0.0"}} {
		if _, err := f.verifier().Resolve(t.Context(), ref); err == nil ||
			!strings.Contains(err.Error(), "answered with com.acme/notes@1.0.0") {
			t.Errorf("%v: got %v", ref, err)
		}
	}
}

func TestNewEpochNeedsTrustAndKeepsRevocations(t *testing.T) {
	f := newFake(t)
	revoked, sound := f.approve("1.0.0"), f.approve("2.0.0")
	f.log(ledger.Entry{Action: ledger.ReleaseRevoke, Release: &revoked.Release})
	expect(t, f.verifier(), sound, pass, "")
	f.entries, f.anchor.Epoch = f.entries[:3], 2
	expect(t, f.verifier(), sound, Fork, "epoch 2")
	f.trust()
	expect(t, f.verifier(), sound, pass, "")
	expect(t, f.verifier(), revoked, Revoked, "")
}

func TestDamagedStatusFileRefuses(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	expect(t, f.verifier(), pin, pass, "")
	if err := os.WriteFile(statusFiles(f, "*.json")[0], []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	expect(t, f.verifier(), pin, Stale, "is damaged")
}

// Another process stores a newer status while this one waits for its answer.
func TestConcurrentCheckIsNotARollback(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	var once sync.Mutex
	f.lie = func(w http.ResponseWriter, _ *http.Request) bool {
		if !once.TryLock() {
			return false
		}
		slow := f.update(0)
		f.log(ledger.Entry{Action: ledger.ReleaseQuarantine, Release: &pin.Release})
		_, _ = f.verifier().Check(t.Context(), pin)
		return json.MarshalWrite(w, slow) == nil
	}
	expect(t, f.verifier(), pin, Quarantined, "")
}

func TestMachineFileOnlyTightens(t *testing.T) {
	yes, no := true, false
	ours, theirs := Registry{Anchor: ledger.Anchor{Origin: "ours"}}, Registry{Anchor: ledger.Anchor{Origin: "theirs"}}
	got := Trust{Registries: []Registry{ours, theirs}, MaxAge: 100,
		AllowUnsigned: &yes}.restrictedBy(Trust{Registries: []Registry{ours}, MaxAge: 10, AllowUnsigned: &no})
	if len(got.Registries) != 1 || got.Registries[0].Origin != "ours" || got.MaxAge != 10 || *got.AllowUnsigned {
		t.Errorf("got %+v", got)
	}
	if got = (Trust{AllowUnsigned: &yes}).restrictedBy(Trust{BoundLaunches: true}); !got.BoundLaunches ||
		*got.AllowUnsigned {
		t.Errorf("got %+v", got)
	}
	got = Trust{MaxAge: 10}.restrictedBy(Trust{Registries: []Registry{theirs}, MaxAge: 100, AllowUnsigned: &yes})
	if len(got.Registries) != 1 || got.MaxAge != 10 || *got.AllowUnsigned {
		t.Errorf("got %+v", got)
	}
}

func TestZeroReleaseRefuses(t *testing.T) {
	if problems, _ := new(Release).Compare(); len(problems) != 1 || problems[0].Code != Unapproved {
		t.Errorf("got %v", problems)
	}
}

// Whoever has a retired key can sign a log of their own, short enough for that key's range.
func TestRetiredKeyCannotSignAStatus(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	next := must(signing.GenerateKey())
	f.anchor.Keys = []ledger.AnchorKey{{Identity: f.key.Identity(), Last: new(int64(1))},
		{Identity: next.Identity(), First: 2}}
	f.trust()
	expect(t, f.verifier(), pin, BadSignature, "not signed by a trusted key")
	f.key = next
	f.log(ledger.Entry{Action: ledger.KeyAdd})
	expect(t, f.verifier(), pin, pass, "")
}

// The vectors are in the first formats, which every later version must open.
func TestVectors(t *testing.T) {
	path := func(name string) string { return filepath.Join("..", "docs", "vectors", name) }
	f := newFake(t)
	f.anchor = must(ledger.ParseAnchor(must(os.ReadFile(path("trust.json")))))
	f.trust()
	f.lie = func(w http.ResponseWriter, r *http.Request) bool {
		http.ServeFile(
			w,
			r,
			path(
				map[string]string{
					"trust": "trust.json", "status": "update-7.json", "proof": "proof-3.json",
				}[filepath.Base(r.URL.Path)],
			),
		)
		return true
	}
	v := f.verifier()
	v.now = func() time.Time { return time.Date(2026, 12, 25, 10, 52, 0, 0, time.UTC) }
	expect(t, v, must(lock.Read(path("mcp-tools.lock")))[0], pass, "")
	v.options.Offline = true
	expect(t, v, must(lock.Read(path("revoked.lock")))[0], Revoked, "built from the wrong branch")
}

func TestManyReleasesShareOneStatus(t *testing.T) {
	f := newFake(t)
	pins := []lock.Pin{f.approve("1.0.0"), f.approve("1.1.0"), f.approve("1.2.0")}
	var asked atomic.Int64
	f.lie = func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, "/status") {
			asked.Add(1)
		}
		return false
	}
	// The registry answers every request with the last release.
	refs := []manifest.Ref{pins[2].Ref, pins[0].Ref, {Name: pins[2].Name}}
	outcomes := slices.Concat(f.verifier().ResolveAll(t.Context(), refs), f.verifier().CheckAll(t.Context(), pins))
	for i, o := range outcomes {
		if refused := i == 1; (o.Release == nil) != refused || refused && asProblem("", o.Err).Code != BadSignature {
			t.Errorf("outcome %d: got %v", i, o.Err)
		}
	}
	if asked.Load() != 2 {
		t.Errorf("two calls asked for the status %d times", asked.Load())
	}
}

func TestAPinSaysWhyItHasNoLaunch(t *testing.T) {
	const document = `{"packages": [{"registryType": "npm", "identifier": "notes", "version": "1.x"}]}`
	server := must(manifest.ServerJSON([]byte(document), manifest.Ref{Name: "com.acme/notes", Version: "1.0.0"}))
	m := must(manifest.Build(manifest.Contents{Server: server}, manifest.Limits{}))
	r, _, err := Pinner{}.resolveSigned(t.Context(), Trust{}, PinOptions{Resolved: &Release{manifest: m}}, pinHistory{})
	if err != nil || len(r.Notes()) != 1 || !strings.Contains(r.Notes()[0].Message, "one exact version") {
		t.Errorf("got %+v, %v", r, err)
	}
}
