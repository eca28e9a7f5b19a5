package verify

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// maxClockSkew is how far ahead of this machine's clock a status may be dated, and count as fresh.
const maxClockSkew = 5 * time.Minute

// A ledgerState is what this client knows about one registry's ledger. Goroutines share it, so it never changes: each
// method that adds to it returns a new one. The zero value is empty.
type ledgerState struct {
	// status is the one with the longest log, whatever its date. Its Size is 0 if there is none.
	status ledger.Status
	signed []byte
	// list is the one that status names. It is nil if its file is lost.
	list *ledger.List
	// asOf is the time that max_age counts from. A status that is dated in the future does not move it.
	asOf time.Time
	// unlisted has withdrawals that count although list lacks them, such as revocations of an earlier epoch.
	unlisted ledger.Withdrawn
	// logged has the approvals whose inclusion was proven. Each later status continues the one
	// that they were proven against, so they stay included.
	logged map[manifest.Digest]bool
	// unproven has the statuses that other processes stored at the same time as this one. The registry has not yet
	// proven that its ledger continues them too.
	unproven []ledger.Status
	// untrusted is set when a status has an unknown key or epoch, and stays until a status verifies.
	untrusted *untrustedStatus
}

// An untrustedStatus is a well-formed status that named the trusted origin, and did not verify. The registry has
// probably changed its key or epoch, so this client can no longer learn of its withdrawals.
type untrustedStatus struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

var errUntrustedStatus = errors.New("the status is not of a trusted key and epoch")

func (u *untrustedStatus) problem() *Problem {
	p := problemf(u.Code, "%s; its releases are refused until a status verifies", u.Message)
	p.cause = errUntrustedStatus
	return p
}

// merge returns the union of ls and other. If neither status is newer, it keeps the status of ls.
func (ls *ledgerState) merge(other *ledgerState) *ledgerState {
	newer, older := ls, other
	if cmp.Or(cmp.Compare(other.status.Size, ls.status.Size), other.asOf.Compare(ls.asOf)) > 0 {
		newer, older = other, ls
	}
	merged := *newer
	if older.asOf.After(merged.asOf) {
		merged.asOf = older.asOf
	}
	if merged.list == nil && older.status.Withdrawn == merged.status.Withdrawn {
		merged.list = older.list
	}
	merged.logged = union(older.logged, newer.logged)
	merged.untrusted = cmp.Or(other.untrusted, ls.untrusted)
	merged.unproven = nil
	for _, s := range slices.Concat(newer.unproven, older.unproven, []ledger.Status{older.status}) {
		sameLog := func(known ledger.Status) bool { return known.Root == s.Root && known.Withdrawn == s.Withdrawn }
		if s.Size > 0 && !sameLog(merged.status) && !slices.ContainsFunc(merged.unproven, sameLog) {
			merged.unproven = append(merged.unproven, s)
		}
	}
	return merged.with(union(older.unlisted, older.list.RevokedBeyond(merged.list)))
}

// with returns a state that also has these withdrawals.
func (ls *ledgerState) with(withdrawals ledger.Withdrawn) *ledgerState {
	next := *ls
	next.unlisted = ledger.Withdrawn{}
	for release, w := range union(withdrawals, ls.unlisted) {
		if !ls.list.Revokes(release) {
			next.unlisted[release] = w
		}
	}
	return &next
}

func union[M ~map[K]V, K comparable, V any](a, b M) M {
	both := make(M, len(a)+len(b))
	maps.Copy(both, a)
	maps.Copy(both, b)
	return both
}

// accept adds a verified status, which is proven to continue the statuses in proven.
func (ls *ledgerState) accept(a verifiedStatus, proven []ledger.Status, now time.Time) *ledgerState {
	held := *ls
	if datedInFuture(held.asOf, now) {
		// A clock has been set back, and the stored date would otherwise outrank every later status.
		held.asOf = time.Time{}
	}
	news := &ledgerState{status: a.status, signed: a.signed, list: a.list}
	switch {
	case !a.status.Time.After(now):
		news.asOf = a.status.Time
	case !datedInFuture(a.status.Time, now):
		news.asOf = now.UTC().Truncate(time.Second)
	}
	next := held.merge(news)
	next.unproven = slices.DeleteFunc(next.unproven, func(s ledger.Status) bool {
		return slices.ContainsFunc(proven, func(p ledger.Status) bool { return p.Root == s.Root })
	})
	return next
}

func datedInFuture(date, now time.Time) bool { return date.After(now.Add(maxClockSkew)) }

// revocations returns the part of the state that is kept when the trusted epoch or keys change.
func (ls *ledgerState) revocations() *ledgerState {
	return &ledgerState{unlisted: union(ls.list.RevokedBeyond(nil), ls.unlisted), untrusted: ls.untrusted}
}

func (ls *ledgerState) lookup(release manifest.Digest) (ledger.Withdrawal, bool) {
	if w, ok := ls.unlisted[release]; ok {
		return w, true
	}
	return ls.list.Lookup(release)
}

// withdrawal returns the problem with a release that is withdrawn, or nil.
func (ls *ledgerState) withdrawal(release manifest.Digest) error {
	if w, ok := ls.lookup(release); ok {
		return withdrawalProblem(w)
	}
	return nil
}

// onlyFor returns a state with only these releases' withdrawals, so that the long list can be freed.
func (ls *ledgerState) onlyFor(releases []manifest.Digest) *ledgerState {
	part := &ledgerState{unlisted: ledger.Withdrawn{}}
	for _, release := range releases {
		if w, ok := ls.lookup(release); ok {
			part.unlisted[release] = w
		}
	}
	return part
}

// checkUsable says why the stored status may not be used in place of a fresh one.
func (ls *ledgerState) checkUsable(origin ledger.Origin, maxAge Age, now time.Time) error {
	const advice = "verify once while online"
	switch age := now.Sub(ls.asOf); {
	case ls.untrusted != nil:
		return ls.untrusted.problem()
	case ls.status.Size == 0:
		return problemf(Stale, "no status of %s is stored on this machine; %s", origin, advice)
	case ls.list == nil:
		return problemf(Stale, "the stored list of withdrawals of %s is missing or damaged; %s", origin, advice)
	case ls.asOf.IsZero() || datedInFuture(ls.asOf, now):
		return problemf(Stale, "the last status of %s is dated in the future: %s", origin, clockAdvice)
	case age > time.Duration(maxAge):
		return problemf(Stale, "the last status of %s is %s old, and max_age is %s; %s",
			origin, age.Round(time.Second), maxAge, advice)
	}
	return nil
}

const clockAdvice = "check this machine's clock and the registry's"

// addTo is [ledgerState.merge] in the form that [statusStore.update] takes.
func (ls *ledgerState) addTo(stored *ledgerState) *ledgerState { return stored.merge(ls) }
