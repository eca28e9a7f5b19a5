package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

const (
	// A registry renews an old status before it answers, so an answer that is minutes old is a replay.
	// A short max_age narrows the window, but not below what an honest registry needs.
	minFresh, maxFresh = 2 * time.Minute, 15 * time.Minute
	// managedTimeout is the time that a registry has to answer on a managed machine, whatever the user has set.
	managedTimeout = 10 * time.Second
)

var (
	errNoStatus     = fmt.Errorf("%w: the answer is not a status", endpoint.ErrUnreachable)
	errUnsignedList = errors.New("the list of withdrawn releases is not the one that the registry signed")
)

// A statusResult is the outcome of asking one registry for its status.
type statusResult struct {
	registry Registry
	endpoint endpoint.Endpoint
	// state is the newest that is known. It is set even if err is, unless it could not be read.
	state *ledgerState
	// offline means that the status is the stored one, and not a fresh answer.
	offline bool
	// err says why there is no status to rely on.
	err error
}

// storedStatus returns the result that uses the stored status, if that is younger than max_age.
func (s *statusResult) storedStatus(t Trust, now time.Time) *statusResult {
	last := &statusResult{registry: s.registry, state: s.state, offline: true, err: s.err}
	if last.state != nil {
		last.err = last.state.checkUsable(s.registry.Origin, t.MaxAge, now)
	}
	return last
}

func (c *registryClient) store(r Registry) *statusStore { return c.statuses.of(c.home, r.Origin) }

func (c *registryClient) usesNetwork() bool { return !c.offline || c.trust.managed && !c.neverAsks }

// status asks a registry for a fresh status, and for proof that its ledger includes the releases' approvals.
// Offline, it only reads the stored status. On a managed machine it always asks.
func (c *registryClient) status(ctx context.Context, r Registry, releases []*Release) *statusResult {
	check := &statusCheck{store: c.store(r), registry: r, maxAge: c.trust.MaxAge, releases: releases, now: c.now}
	check.due = c.due
	s := &statusResult{registry: r}
	asks := c.usesNetwork()
	if c.offline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, managedTimeout)
		defer cancel()
	}
	if asks {
		s.endpoint, s.err = c.runCheck(ctx, check)
	}
	// Another process may have stored a newer status meanwhile.
	state, err := check.store.load(r)
	if err != nil {
		s.err = err
		return s
	}
	s.state = state
	if len(check.conflicting) > 0 {
		s.state = state.with(check.conflicting)
	}
	if !asks || c.offline && isUndecided(s.err) {
		return s.storedStatus(c.trust, c.now())
	}
	if s.err == nil && (state.untrusted != nil || state.list == nil) {
		s.err = state.checkUsable(r.Origin, c.trust.MaxAge, c.now())
	}
	return s
}

// runCheck returns the address that it asked last. On a managed machine, the trusted address is asked first.
func (c *registryClient) runCheck(ctx context.Context, check *statusCheck) (endpoint.Endpoint, error) {
	if r := check.registry; c.trust.managed && r.URL != "" && c.given.URL != "" && c.given.URL != r.URL {
		required := c.withSignIn(ctx, c.trustedAddress(r))
		// If this address is a snapshot, the user's address may still have a newer status.
		if err := check.run(ctx, required); !isUndecided(err) && !isSnapshot(required.URL) {
			return required, err
		}
	}
	at, err := c.locate(ctx, check.registry)
	if err != nil {
		return at, err
	}
	return at, check.run(ctx, at)
}

// checkApproved checks that a release's approval is in the ledger, and that the release is not withdrawn.
func (c *registryClient) checkApproved(s *statusResult, r *Release) error {
	if s.state == nil {
		return s.err
	}
	// A rollback or a fork is reported first. Otherwise a known withdrawal counts, even without a fresh status.
	withdrawn := s.state.withdrawal(r.manifest.Digest())
	if withdrawn != nil && (s.err == nil || s.offline || isUndecided(s.err)) {
		return withdrawn
	}
	ref, size := r.manifest.Ref(), s.state.status.Size
	switch logged := s.state.logged[manifest.Sum(r.evidence.Approval)]; {
	case s.err != nil:
		return s.err
	case !logged && s.offline:
		return problemf(Stale,
			"this machine has not yet seen the approval of %s in the ledger; verify once while online", ref)
	case !logged && r.approval.Entry >= size:
		return problemf(Rollback, "%s was approved in ledger entry %d, and the registry shows a ledger of only "+
			"%d entries", ref, r.approval.Entry, size)
	case !logged:
		return problemf(Unapproved, "the registry's ledger does not hold the approval of %s", ref)
	}
	r.asOf = s.state.asOf
	maxAge := time.Duration(c.trust.MaxAge)
	if left := maxAge - c.now().Sub(r.asOf); (s.offline || isSnapshot(s.endpoint.URL)) && left < maxAge/4 {
		r.note(problemf(Stale, "the last status of %s runs out in %s; verify online before then",
			s.registry.Origin, left.Round(time.Second)))
	}
	return nil
}

// A statusCheck asks one registry for its status, verifies the answer, and stores it.
type statusCheck struct {
	store    *statusStore
	registry Registry
	maxAge   Age
	releases []*Release
	now      func() time.Time
	due      time.Time
	// conflicting has the releases' withdrawals in a signed status that does not continue the stored one.
	conflicting ledger.Withdrawn
}

// A verifiedStatus is a status with a valid signature, and the list of withdrawals that it names.
type verifiedStatus struct {
	status ledger.Status
	signed []byte
	list   *ledger.List
}

func (c *statusCheck) run(ctx context.Context, at endpoint.Endpoint) error {
	held, err := c.store.load(c.registry)
	if err != nil {
		return err
	}
	update, draft, err := c.store.fetcher.fetchShared(ctx, at, held, c.due)
	if err != nil {
		return err
	}
	a := verifiedStatus{signed: update.Status}
	if a.status, err = c.open(update.Status); err != nil {
		return err
	}
	a.list = signedList(a.status, update.Withdrawn, held.list, draft)
	if held.status.Size > 0 {
		err := cmp.Or(a.status.Continues(held.status, update.Consistency), a.status.Replaces(held.status.NamedPolicy))
		if err != nil {
			c.keepConflicting(a, held)
			return statusProblem(err)
		}
	}
	if a.list == nil {
		return statusProblem(errUnsignedList)
	}
	c.store.fetcher.confirm(a)

	// The policy is fetched first, so that other processes do not find a status without it.
	noPolicy := c.store.fetchPolicy(ctx, at, a.status)
	// The status is stored whatever else fails, so that its withdrawals are never forgotten.
	stale := c.checkFresh(a.status, held, isSnapshot(at.URL))
	proven, forked := c.proveConsistency(ctx, at, a, held)
	unsaved := c.store.update(c.registry, func(m *ledgerState) *ledgerState {
		next := m.accept(a, proven, c.now())
		// A replayed status from before the key changed does not show that the registry's key is trusted.
		if held.untrusted != nil && (stale == nil && !isSnapshot(at.URL) || isNewer(a.status, held)) {
			next.untrusted = nil
		}
		return next
	})
	if unsaved == nil {
		c.store.removeReplacedPolicy(held.status, a.status)
	}
	return cmp.Or(forked, stale, unsaved, noPolicy, c.proveApprovals(ctx, at, a.status, held))
}

func isNewer(s ledger.Status, held *ledgerState) bool {
	return s.Size > held.status.Size || s.Time.After(held.status.Time)
}

// open verifies a status. If it names the trusted origin and does not verify, that fact is stored, so that every
// process stops using the stored status. Any other bad answer is treated as no answer.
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
	_ = c.store.update(c.registry, (&ledgerState{untrusted: untrusted}).addTo)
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

// keepConflicting takes the withdrawals from a signed status that rolls back or forks the ledger, and so is not stored.
// Its revocations are stored. Its quarantines count for this check, unless the status may be a replay from before they
// were lifted.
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

// checkFresh fails if a status is too old, or is dated in the future.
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

// proveConsistency returns the stored statuses that the new one is proven to continue. If a proof cannot be fetched,
// that status is left for the next check.
func (c *statusCheck) proveConsistency(
	ctx context.Context, at endpoint.Endpoint, a verifiedStatus, held *ledgerState,
) ([]ledger.Status, error) {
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

// proveApprovals stores which approvals the ledger includes. A release whose approval is missing is refused later.
func (c *statusCheck) proveApprovals(
	ctx context.Context, at endpoint.Endpoint, s ledger.Status, held *ledgerState,
) (failure error) {
	logged := map[manifest.Digest]bool{}
	for _, r := range c.releases {
		digest := manifest.Sum(r.evidence.Approval)
		if held.logged[digest] || r.approval.Entry >= s.Size {
			continue
		}
		proof, err := getProof(ctx, at, r.approval.Entry, s.Size)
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
	unsaved := c.store.update(c.registry, (&ledgerState{logged: logged}).addTo)
	return cmp.Or(failure, unsaved)
}
