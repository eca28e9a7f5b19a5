package verify

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

func (f *fakeRegistry) applyPolicy(text string) {
	f.log(ledger.Entry{Action: ledger.PolicyApply, Policy: text})
}

// unsignedPin returns a pin without a registry, and lets the user allow such pins.
func (f *fakeRegistry) unsignedPin() lock.Pin {
	server := must(manifest.ServerJSON(nil, manifest.Ref{Name: "local/notes", Version: "0.0.0"}))
	m := must(manifest.Build(manifest.Contents{Server: server}, manifest.Limits{}))
	pin := lock.NewPin(filepath.Join(f.t.TempDir(), lock.FileName), m)
	allow := func(t *Trust) error { t.AllowUnsigned = new(true); return nil }
	err := errors.Join(lock.Write(pin, ledger.Evidence{Manifest: m.Bytes()}), f.verifier().EditTrust(allow))
	if err != nil {
		f.t.Fatal(err)
	}
	return pin
}

func TestAPolicyTightensAndLoosensAtTheNextStatus(t *testing.T) {
	f := newFake(t)
	pin := f.unsignedPin()
	pin.Guard.OnChange = lock.ServeSigned
	w := must(f.verifier().Watch(pin))
	f.applyPolicy("trust: {allow_unsigned: false, on_change: withhold}")
	expect(t, f.verifier(), pin, Unapproved, "your organisation allows only signed pins")
	expectWatch(t, w, time.Minute, pass, Unapproved, "only signed pins")
	if got := w.Terms().OnChange; got != lock.Withhold || w.Interval(time.Hour) != managedInterval {
		t.Errorf("on_change is %s, and the interval is %s", got, w.Interval(time.Hour))
	}
	f.applyPolicy("checkIn: true")
	expect(t, offline(f.verifier(), 0), pin, pass, "")
	expectWatch(t, w, time.Minute, pass, pass, "")
	if stored := statusFiles(f, "*.policy"); len(stored) != 1 {
		t.Errorf("the stored policies are %q", stored)
	}
}

func TestAPolicyCannotLoosenTheUsersTrust(t *testing.T) {
	f := newFake(t)
	f.applyPolicy("trust: {allow_unsigned: true, max_age: 300d, on_change: serve-signed}")
	expect(t, f.verifier(), f.approve("1.0.0"), pass, "")
	got := must(f.verifier().Trust())
	if *got.AllowUnsigned || got.MaxAge != Age(defaultMaxAge) || got.OnChange != lock.Block {
		t.Errorf("got %+v", got)
	}
}

func TestAnEditedOrRemovedPolicyRefusesEveryPin(t *testing.T) {
	for _, spoil := range []func(string) error{
		os.Remove, func(path string) error { return os.WriteFile(path, []byte("checkIn: false"), 0o600) },
	} {
		f := newFake(t)
		f.applyPolicy("checkIn: true")
		pins := []lock.Pin{f.approve("1.0.0"), f.unsignedPin()}
		expect(t, f.verifier(), pins[0], pass, "")
		f.goAway()
		if err := spoil(statusFiles(f, "*.policy")[0]); err != nil {
			t.Fatal(err)
		}
		for _, pin := range pins {
			expect(t, offline(f.verifier(), 0), pin, Stale, "is not stored on this machine")
			expectWatch(t, must(f.verifier().Watch(pin)), time.Minute, pass, Stale, "is not stored on this machine")
		}
		f.lie = nil
		expect(t, f.verifier(), pins[1], pass, "")
	}
}

func TestAWithheldPolicyRefusesButHidesNoWithdrawal(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	w := must(f.verifier().Watch(pin))
	expectWatch(t, w, time.Minute, pass, pass, "")
	f.applyPolicy("checkIn: true")
	f.answer("proof", http.StatusNotFound, []byte(`{"code":"not-found","error":"no"}`))
	expectWatch(t, w, time.Minute, pass, Stale, "is not stored on this machine")
	f.withdraw(ledger.ReleaseRevoke, pin)
	expectWatch(t, w, time.Minute, pass, Revoked, "")
}

func TestAStatusCannotGoBackToAnOlderPolicy(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	f.applyPolicy("checkIn: true")
	expect(t, f.verifier(), pin, pass, "")
	f.omitPolicy = true
	f.approve("1.1.0")
	expect(t, f.verifier(), pin, Rollback, "to a policy from before")
	if policies := must(f.verifier().OrgPolicies()); len(policies) != 1 || !policies[0].CheckIn {
		t.Errorf("got %+v", policies)
	}
}

func TestAPolicyFromANewerVersionRefuses(t *testing.T) {
	f := newFake(t)
	f.applyPolicy("unheardOf: true")
	expect(t, f.verifier(), f.approve("1.0.0"), Unreachable, "cannot apply the policy")
}

func TestAnUnsignedPinNeedsAStatusOnlyIfAPolicyMayApply(t *testing.T) {
	f := newFake(t)
	pin := f.unsignedPin()
	f.goAway()
	expect(t, f.verifier(), pin, pass, "")
	f.trustMachineWide(Trust{Registries: []Registry{{Anchor: f.anchor}}})
	expect(t, f.verifier(), pin, Stale, "no status")

	f = newFake(t)
	pin = f.unsignedPin()
	f.applyPolicy("trust: {max_age: 1d}")
	expect(t, f.verifier(), pin, pass, "")
	f.goAway()
	expect(t, offline(f.verifier(), time.Hour), pin, pass, "")
	expect(t, offline(f.verifier(), 25*time.Hour), pin, Stale, "max_age is 1d")
}

func TestTheMachinesRegistriesAreTrustedWithoutTheUser(t *testing.T) {
	f := newFake(t)
	f.trustMachineWide(Trust{Registries: []Registry{{Anchor: f.anchor, URL: f.url}}})
	if err := f.verifier().EditTrust(func(t *Trust) error { t.Registries = nil; return nil }); err != nil {
		t.Fatal(err)
	}
	expect(t, f.verifier(), f.approve("1.0.0"), pass, "")
}

func TestWithoutNetworkAsksNothingUnderAPolicy(t *testing.T) {
	f := newFake(t)
	f.applyPolicy("checkIn: true")
	pin := f.approve("1.0.0")
	expect(t, f.verifier(), pin, pass, "")
	f.withdraw(ledger.ReleaseRevoke, pin)
	expect(t, f.verifier().WithoutNetwork(), pin, pass, "")
	expect(t, offline(f.verifier(), 0), pin, Revoked, "")
}

func TestAPolicyCanRequireLockedAndConfinedCode(t *testing.T) {
	for key, code := range map[string]Code{"require_locked": LaunchChanged, "require_confined": Unconfined} {
		f := newFake(t)
		pin := f.approve("1.0.0")
		pin.Launch.Command = []string{"server"}
		w := must(f.verifier().Watch(pin))
		expectWatch(t, w, time.Minute, pass, pass, "")
		f.applyPolicy("trust: {" + key + ": true}")
		expect(t, f.verifier(), pin, code, "allow only")
		expectWatch(t, w, time.Minute, pass, code, "allow only")
	}
}
