package guard

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/internal/drift"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// A blockState knows whether the server is blocked because it changed a definition. A block is stored
// on disk for every guard of the pin. It lasts until the server is pinned again, or an approved
// release contains the changed definition.
type blockState struct {
	home    string
	pin     lock.Pin
	events  *telemetry.Recorder
	onBlock func()
	problem atomic.Pointer[verify.Problem]

	// mu guards evidence, and is held while a block is set, loaded or lifted. So a guard never mistakes
	// its own block for another guard's, or lifts one that it has not looked at.
	mu       sync.Mutex
	evidence *drift.Record
}

// Blocked returns why a guard would refuse the pin for what an earlier guard has seen, or nil.
// The release is what [verify.Verifier.Check] gives for the pin, and may be nil.
func Blocked(v *verify.Verifier, pin lock.Pin, release *verify.Release) *verify.Problem {
	r, p := readBlock(v.Home(), pin)
	if r != nil && release != nil && release.LiftsBlock(r) {
		return nil
	}
	return p
}

// readBlock counts a record that cannot be read as a block.
func readBlock(home string, pin lock.Pin) (*drift.Record, *verify.Problem) {
	p := &verify.Problem{Code: verify.Blocked, Kind: manifest.KindServer, Name: string(pin.Name)}
	r, err := drift.Block.Read(home, pin)
	switch {
	case err != nil:
		p.Message = fmt.Sprintf("%s counts as blocked, because the record of a block cannot be read", pin.Name)
	case r != nil:
		since := r.Time.UTC().Format("2006-01-02 15:04 UTC")
		p.Message = fmt.Sprintf("%s has been blocked since %s: %s", pin.Name, since, r.Reason)
	default:
		return nil, nil
	}
	return r, p
}

// load adopts a block that another guard has stored.
func (b *blockState) load() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if r, p := readBlock(b.home, b.pin); p != nil {
		b.evidence = cmp.Or(b.evidence, r)
		b.enforce(refusedEvent(p))
	}
}

// set blocks the server for a changed definition.
func (b *blockState) set(changed comparison, evidence *drift.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// The block is stored before any client hears of it, because clients often kill the guard after an error.
	if b.problem.Load() == nil {
		b.evidence = evidence
		b.store(drift.Block, evidence)
	}
	e := telemetry.DefinitionEvent(telemetry.EventBlocked, changed.live)
	e.Code, e.Reason = changed.problem.Code, fmt.Sprintf("%s is blocked: %s", b.pin.Name, changed.problem.Message)
	b.enforce(e)
}

func (b *blockState) enforce(e telemetry.Event) {
	p := &verify.Problem{Code: e.Code, Kind: manifest.KindServer, Name: string(b.pin.Name), Message: e.Reason}
	if b.problem.CompareAndSwap(nil, p) {
		b.onBlock()
		b.events.Announce(e, advice(e.Code, b.pin))
	}
}

// liftIfApproved removes a block if the release contains the definitions that caused it.
func (b *blockState) liftIfApproved(release *verify.Release) {
	b.mu.Lock()
	defer b.mu.Unlock()
	stored, err := drift.Block.Read(b.home, b.pin)
	if err != nil || stored == nil && b.evidence == nil {
		return
	}
	for _, r := range []*drift.Record{stored, b.evidence} {
		if r != nil && !release.LiftsBlock(r) {
			return
		}
	}
	if stored != nil && drift.Archive(b.home, b.pin) != nil {
		return
	}
	b.evidence = nil
	b.problem.Store(nil)
	reason := fmt.Sprintf("the block is lifted, since %s has been approved", release.Manifest().Ref())
	b.events.Announce(telemetry.Event{Event: telemetry.EventResumed, Reason: reason}, "")
}

// store saves what the server listed, for [telemetry.Investigate].
func (b *blockState) store(slot drift.Slot, evidence *drift.Record) {
	// A guard that has outlived its pin must not block the new pin, which may well cover the change.
	pins, _ := lock.Read(b.pin.File)
	if now, ok := lock.Lookup(pins, b.pin.Name); ok && now.Digest != b.pin.Digest {
		return
	}
	if err := slot.Write(b.home, b.pin, *evidence); err != nil {
		b.events.Notice("what the server said cannot be stored, so only this process knows of it: " + err.Error())
	}
}
