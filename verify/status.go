package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

const (
	// A registry renews its status each minute, so an answer much older than that is a replay.
	// A short max_age narrows the window, but not below what an honest registry needs.
	minFresh, maxFresh = 2 * time.Minute, 15 * time.Minute
	// machineWideTimeout is the time that a registry has to answer under machine-wide trust, whatever the user has set.
	machineWideTimeout = 10 * time.Second
)

var (
	errNoStatus     = fmt.Errorf("%w: the answer is not a status", endpoint.ErrUnreachable)
	errUnsignedList = errors.New("the list of withdrawn releases is not the one that the registry signed")
)

// A statusResult is one registry as a run of checks sees it.
type statusResult struct {
	registry Registry
	endpoint endpoint.Endpoint
	// state is the newest that is known. It is set also if err is, unless it could not be read.
	state *ledgerState
	// offline means that the status is the stored one, and not a fresh answer.
	offline bool
	// err says why there is no status to rely on.
	err error
}

// storedStatus returns the view that goes on from what is stored, within max_age.
func (w *statusResult) storedStatus(t Trust, now time.Time) *statusResult {
	last := &statusResult{registry: w.registry, state: w.state, offline: true, err: w.err}
	if last.state != nil {
		last.err = last.state.checkUsable(w.registry.Origin, t.MaxAge, now)
	}
	return last
}

// recall returns what is stored of a registry.
func (v *Verifier) recall(r Registry) (*ledgerState, error) {
	return v.statuses.of(v.options.Home, r.Origin).load(r)
}

// look asks a registry for a fresh status and for proof that it has logged the releases' approvals.
// Offline, it only reads what is stored. Under machine-wide trust no setting keeps it from asking.
func (v *Verifier) look(ctx context.Context, t Trust, r Registry, releases []*Release) *statusResult {
	store := v.statuses.of(v.options.Home, r.Origin)
	c := &statusCheck{store: store, registry: r, maxAge: t.MaxAge, releases: releases, now: v.now}
	w := &statusResult{registry: r}
	asks := !v.options.Offline || t.machineWide
	if v.options.Offline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, machineWideTimeout)
		defer cancel()
	}
	if asks {
		w.endpoint, w.err = c.runAt(ctx, v.addresses(t))
	}
	// Another process may have heard more meanwhile.
	m, err := store.load(r)
	if err != nil {
		w.err = err
		return w
	}
	w.state = m
	if len(c.conflicting) > 0 {
		w.state = m.with(c.conflicting)
	}
	if !asks || v.options.Offline && isUndecided(w.err) {
		return w.storedStatus(t, v.now())
	}
	if w.err == nil && m.untrusted != nil {
		w.err = m.untrusted.problem()
	} else if w.err == nil && m.list == nil {
		w.err = m.checkUsable(r.Origin, t.MaxAge, v.now())
	}
	return w
}

func isUndecided(err error) bool { return err != nil && asProblem("", err).Code.Undecided() }

// A statusCheck asks one registry for its status, judges the answer, and stores what it has learnt.
type statusCheck struct {
	store    *statusStore
	registry Registry
	maxAge   Age
	releases []*Release
	now      func() time.Time
	// conflicting has the releases' withdrawals in a signed status that does not continue the stored one.
	conflicting ledger.Withdrawn
}

// An verifiedStatus is a status whose signature has verified, with the list that it names.
type verifiedStatus struct {
	status ledger.Status
	signed []byte
	list   *ledger.List
}

// runAt returns the address that it has asked last. An address that the user may not skip comes first.
func (c *statusCheck) runAt(ctx context.Context, a addresses) (endpoint.Endpoint, error) {
	if required, ok := a.required(c.registry); ok {
		// A snapshot cannot say that the user's address has nothing newer.
		if err := c.run(ctx, required); !isUndecided(err) && !isSnapshot(required.URL) {
			return required, err
		}
	}
	at, err := a.locate(ctx, c.registry)
	if err != nil {
		return at, err
	}
	return at, c.run(ctx, at)
}

func (c *statusCheck) run(ctx context.Context, at endpoint.Endpoint) error {
	held, err := c.store.load(c.registry)
	if err != nil {
		return err
	}
	update, draft, err := c.store.fetcher.fetch(ctx, at, held)
	if err != nil {
		return err
	}
	a := verifiedStatus{signed: update.Status}
	if a.status, err = c.open(update.Status); err != nil {
		return err
	}
	a.list = signedList(a.status, update.Withdrawn, held.list, draft)
	if held.status.Size > 0 {
		if err := a.status.Continues(held.status, update.Consistency); err != nil {
			c.keepConflicting(a, held)
			return statusProblem(err)
		}
	}
	if a.list == nil {
		return statusProblem(errUnsignedList)
	}
	c.store.fetcher.confirm(a)

	// The status is stored before anything else can fail, so that its withdrawals are never forgotten.
	stale := c.checkFresh(a.status, held, isSnapshot(at.URL))
	joined, forked := c.proveConsistency(ctx, at, a, held)
	unsaved := c.store.update(c.registry, func(m *ledgerState) *ledgerState {
		next := m.accept(a, joined, c.now())
		// A replay of what was stored before the key changed does not show that the registry can be heard.
		if held.untrusted != nil && (stale == nil && !isSnapshot(at.URL) || isNewer(a.status, held)) {
			next.untrusted = nil
		}
		return next
	})
	return cmp.Or(forked, stale, unsaved, c.proveApprovals(ctx, at, a.status, held))
}

func isNewer(s ledger.Status, held *ledgerState) bool {
	return s.Size > held.status.Size || s.Time.After(held.status.Time)
}

// open verifies a status. If it names the trusted origin and does not verify, that is stored, so that
// the last status stops serving in every process. Any other answer is like none.
func (c *statusCheck) open(signed []byte) (ledger.Status, error) {
	status, err := c.registry.Current().OpenStatus(signed)
	if err == nil {
		return status, nil
	}
	claimed, malformed := ledger.ParseUnverifiedStatus(signed)
	if malformed != nil {
		return status, errNoStatus
	}
	p := statusProblem(err)
	if claimed.Origin != c.registry.Origin {
		return status, p
	}
	untrusted := &untrustedStatus{Code: p.Code, Message: p.Message}
	// If this cannot be written, it still counts in this process.
	_ = c.store.update(c.registry, func(m *ledgerState) *ledgerState { return m.merge(&ledgerState{untrusted: untrusted}) })
	return status, untrusted.problem()
}

// signedList returns the list that the status names, or nil. It prefers one that is in memory already.
func signedList(status ledger.Status, sent []byte, known ...*ledger.List) *ledger.List {
	i := slices.IndexFunc(known, func(l *ledger.List) bool { return l != nil && l.Digest() == status.Withdrawn })
	if i >= 0 {
		return known[i]
	}
	if list, err := ledger.ParseList(sent); err == nil && list.Digest() == status.Withdrawn {
		return list
	}
	return nil
}

// keepConflicting takes the withdrawals from a signed status that goes back or forks, and so replaces nothing.
// Its revocations are stored. Its quarantines count for this check, unless it may be a replay from
// before they were lifted.
func (c *statusCheck) keepConflicting(a verifiedStatus, held *ledgerState) {
	if revoked := a.list.RevokedBeyond(held.list); len(revoked) > 0 {
		// If this cannot be written, it still counts in this process.
		_ = c.store.update(c.registry, func(m *ledgerState) *ledgerState { return m.with(revoked) })
	}
	if a.status.Size < held.status.Size && !a.status.Time.After(held.status.Time) {
		return
	}
	c.conflicting = ledger.Withdrawn{}
	for _, r := range c.releases {
		if w, ok := a.list.Lookup(r.manifest.Digest()); ok {
			c.conflicting[w.Digest] = w
		}
	}
}

// checkFresh says why a status does not show how things stand now.
func (c *statusCheck) checkFresh(s ledger.Status, held *ledgerState, snapshot bool) error {
	now, maxAge := c.now(), time.Duration(c.maxAge)
	age := now.Sub(s.Time).Round(time.Second)
	switch {
	case datedInFuture(s.Time, now):
		return problemf(Stale, "the status of %s is dated in the future, at %s: %s",
			s.Origin, s.Time.Format(time.RFC3339), clockAdvice)
	case snapshot && now.Sub(s.Time) > maxAge && held.checkUsable(s.Origin, c.maxAge, now) != nil:
		return problemf(Stale, "the snapshot of %s is %s old, and max_age is %s; export a new one",
			s.Origin, age, c.maxAge)
	case !snapshot && age > min(max(maxAge, minFresh), maxFresh):
		return problemf(Stale, "%s answered with a status that is %s old: it is being replayed, or a clock is wrong",
			s.Origin, age)
	}
	return nil
}

// proveConsistency returns the stored logs that the answer is proven to continue. One whose proof cannot be had
// is left for the next check.
func (c *statusCheck) proveConsistency(ctx context.Context, at endpoint.Endpoint, a verifiedStatus, held *ledgerState) ([]ledger.Status, error) {
	joined := []ledger.Status{held.status}
	at.MaxBytes = shortAnswerBytes
	for _, other := range held.unproven {
		update, err := getStatus(ctx, at, other.Size, a.list.Digest())
		if err != nil {
			continue
		}
		if again, err := c.registry.Current().OpenStatus(update.Status); err != nil || again.Root != a.status.Root {
			continue
		}
		if err := a.status.Continues(other, update.Consistency); err != nil {
			return joined, statusProblem(err)
		}
		joined = append(joined, other)
	}
	return joined, nil
}

// proveApprovals stores which approvals the log holds. One that it lacks is left out, and so refused.
func (c *statusCheck) proveApprovals(ctx context.Context, at endpoint.Endpoint, s ledger.Status, held *ledgerState) (failure error) {
	logged := map[manifest.Digest]bool{}
	for _, r := range c.releases {
		digest := manifest.Sum(r.evidence.Approval)
		if held.logged[digest] || r.approval.Entry >= s.Size {
			continue
		}
		proof, err := get[ledger.Proof](ctx, at, "/ledger/proof", url.Values{
			"entry": {strconv.FormatInt(r.approval.Entry, 10)}, "size": {strconv.FormatInt(s.Size, 10)},
		})
		if err != nil && !isRefusal(err) {
			failure = err
			break
		}
		if err == nil && s.Records(*r.approval, r.evidence.Approval, proof) == nil {
			logged[digest] = true
		}
	}
	if len(logged) == 0 {
		return failure
	}
	unsaved := c.store.update(c.registry, func(m *ledgerState) *ledgerState { return m.merge(&ledgerState{logged: logged}) })
	return cmp.Or(failure, unsaved)
}

// stands checks that a release's approval is in the ledger, and is not withdrawn.
func (v *Verifier) stands(t Trust, w *statusResult, r *Release) error {
	m := w.state
	if m == nil {
		return w.err
	}
	// A registry that has gone back or forked is the graver news. Otherwise a known withdrawal
	// counts, also when no fresh status could be had.
	withdrawn := m.withdrawal(r.manifest.Digest())
	if withdrawn != nil && (w.err == nil || w.offline || isUndecided(w.err)) {
		return withdrawn
	}
	if w.err != nil {
		return w.err
	}
	ref := r.manifest.Ref()
	switch logged := m.logged[manifest.Sum(r.evidence.Approval)]; {
	case !logged && w.offline:
		return problemf(Stale,
			"this machine has not yet seen the approval of %s in the ledger; verify once while online", ref)
	case !logged && r.approval.Entry >= m.status.Size:
		return problemf(Rollback,
			"%s was approved in ledger entry %d, and the registry shows a ledger of only %d entries",
			ref, r.approval.Entry, m.status.Size)
	case !logged:
		return problemf(Unapproved, "the registry's ledger does not hold the approval of %s", ref)
	}
	r.asOf = m.asOf
	maxAge := time.Duration(t.MaxAge)
	if left := maxAge - v.now().Sub(r.asOf); (w.offline || isSnapshot(w.endpoint.URL)) && left < maxAge/4 {
		r.note(problemf(Stale, "the last status of %s runs out in %s; verify online before then",
			w.registry.Origin, left.Round(time.Second)))
	}
	return nil
}
