package verify

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

const (
	// maxClockSkew is how far ahead of this machine's clock a status may be dated.
	maxClockSkew = 5 * time.Minute
	// A registry renews its status each minute, so an answer much older than that is a replay.
	// A short max_age narrows the window, but not below what an honest registry needs.
	minFresh, maxFresh = 2 * time.Minute, 15 * time.Minute
	maxRaces           = 8
)

// A view is one registry as a run of checks sees it.
type view struct {
	registry Registry
	endpoint endpoint.Endpoint
	// memory is the newest that is known. It is set also if err is, unless it could not be read.
	memory *memory
	// offline means that the status is the stored one, and not a fresh answer.
	offline bool
	// err says why there is no status to rely on.
	err error
}

// look asks a registry for a fresh status and for proof that it has logged the releases' approvals.
// Offline, it only reads what is remembered.
func (v *Verifier) look(ctx context.Context, t Trust, r Registry, releases []*Release) *view {
	w := &view{registry: r, offline: v.options.Offline}
	if v.options.Offline {
		if w.memory, w.err = v.recall(r); w.err == nil {
			w.err = w.memory.checkAge(r.Origin, time.Duration(t.MaxAge), v.now())
		}
		return w
	}
	for range maxRaces {
		if w.err = v.refresh(ctx, t, w, releases); !errors.Is(w.err, errRaced) {
			break
		}
	}
	return w
}

func (v *Verifier) refresh(ctx context.Context, t Trust, w *view, releases []*Release) (err error) {
	if w.memory, err = v.recall(w.registry); err != nil {
		return err
	}
	if w.endpoint, err = v.locate(ctx, t, w.registry); err != nil {
		return err
	}
	m, held := w.memory, w.memory.status
	query := url.Values{}
	if held.Size > 0 {
		query = url.Values{"size": {strconv.FormatInt(held.Size, 10)}, "withdrawn": {held.Withdrawn.String()}}
	}
	update, err := ask[ledger.Update](ctx, w.endpoint, "/ledger/status", query)
	if err != nil {
		return err
	}
	served, err := m.advance(w.registry.Anchor, update, v.now())
	if err != nil {
		return err
	}
	// The status is stored even if a proof cannot be had, so that its withdrawals are never forgotten.
	unproven := w.prove(ctx, releases)
	if err := v.remember(w.registry, m, held); err != nil {
		return err
	}
	if isSnapshot(w.endpoint.URL) {
		if age := v.now().Sub(m.status.Time); age > time.Duration(t.MaxAge) {
			return problemf(Stale, "the snapshot of %s is %s old, and max_age is %s; export a new one", served.Origin, age.Round(time.Second), t.MaxAge)
		}
	} else if age := v.now().Sub(served.Time); age > min(max(time.Duration(t.MaxAge), minFresh), maxFresh) {
		return problemf(Stale, "%s answered with a status that is %s old: it is being replayed, or a clock is wrong", served.Origin, age.Round(time.Second))
	}
	return unproven
}

// advance takes a registry's answer, if it continues what is remembered, and returns its status.
func (m *memory) advance(anchor ledger.Anchor, update ledger.Update, now time.Time) (ledger.Status, error) {
	status, err := anchor.Current().OpenStatus(update.Status)
	if err == nil && m.status.Size > 0 {
		err = status.Continues(m.status, update.Consistency)
	}
	if err != nil {
		return status, statusProblem(err)
	}
	if status.Time.After(now.Add(maxClockSkew)) {
		return status, problemf(Stale, "the status of %s is dated in the future, at %s: check this machine's clock", status.Origin, status.Time.Format(time.RFC3339))
	}
	if status.Size == m.status.Size && status.Time.Before(m.status.Time) {
		return status, nil
	}
	if status.Withdrawn == m.status.Withdrawn {
		update.Withdrawn = m.Withdrawn
	}
	if err := m.accept(status, update.Status, update.Withdrawn); err != nil {
		return status, statusProblem(err)
	}
	return status, nil
}

// prove marks the approvals that the log holds. One that it lacks is left unmarked, and so refused.
func (w *view) prove(ctx context.Context, releases []*Release) error {
	m := w.memory
	for _, r := range releases {
		digest := manifest.Sum(r.evidence.Approval)
		if m.Logged[digest] || r.approval.Entry >= m.status.Size {
			continue
		}
		proof, err := ask[ledger.Proof](ctx, w.endpoint, "/ledger/proof", url.Values{
			"entry": {strconv.FormatInt(r.approval.Entry, 10)}, "size": {strconv.FormatInt(m.status.Size, 10)},
		})
		var refusal *endpoint.Error
		if err != nil && (errors.Is(err, endpoint.ErrUnreachable) || !errors.As(err, &refusal)) {
			return err
		}
		if err == nil && m.status.Records(*r.approval, r.evidence.Approval, proof) == nil {
			m.Logged[digest] = true
		}
	}
	return nil
}

func (m *memory) checkAge(origin ledger.Origin, maxAge time.Duration, now time.Time) error {
	switch age := now.Sub(m.status.Time); {
	case m.status.Size == 0:
		return problemf(Stale, "no status of %s is stored on this machine; verify once while online", origin)
	case age > maxAge:
		return problemf(Stale, "the last status of %s is %s old, and max_age is %s; verify once while online", origin, age.Round(time.Second), Age(maxAge))
	case age < -maxClockSkew:
		return problemf(Stale, "the last status of %s is dated in the future: check this machine's clock", origin)
	}
	return nil
}

// locate chooses a registry's address. The token goes only where it can have been meant to go.
func (v *Verifier) locate(ctx context.Context, t Trust, r Registry) (endpoint.Endpoint, error) {
	given := endpoint.Endpoint{URL: v.options.Registry, Token: v.options.Token, Timeout: v.options.Timeout}
	recorded := endpoint.Endpoint{URL: r.URL, Timeout: v.options.Timeout}
	only := len(t.Registries) == 1
	switch {
	case given.URL == "" && r.URL == "":
		return given, problemf(Unreachable, "no address is known for the registry %s; set ASSAY_REGISTRY to its URL", r.Origin)
	case given.URL == "":
		if only {
			recorded.Token = given.Token
		}
		return recorded, nil
	case only || r.URL == "" || r.URL == given.URL:
		return given, nil
	}
	if at, err := registryAt(ctx, t, given); err == nil && at.Origin == r.Origin {
		return given, nil
	}
	return recorded, nil
}

// registryAt returns the trusted registry that an address says it is. Signatures then hold it to that.
func registryAt(ctx context.Context, t Trust, e endpoint.Endpoint) (Registry, error) {
	claimed, err := ask[ledger.Anchor](ctx, e, "/trust", nil)
	if err != nil {
		return Registry{}, err
	}
	return t.registry(claimed.Origin)
}

func (t Trust) registry(origin ledger.Origin) (Registry, error) {
	i := slices.IndexFunc(t.Registries, func(r Registry) bool { return r.Origin == origin })
	if i < 0 {
		return Registry{}, problemf(Unapproved, `the registry %s is not trusted here; get its trust.json from its operator, and run "assay trust add"`, origin)
	}
	return t.Registries[i], nil
}

// stands checks that a release's approval is in the ledger, and is not withdrawn.
func (v *Verifier) stands(t Trust, w *view, r *Release) error {
	m := w.memory
	if m == nil {
		return w.err
	}
	// A registry that has gone back or forked is the graver news. Otherwise a known withdrawal
	// counts, also when no fresh status could be had.
	withdrawn := m.withdrawal(r.manifest.Digest())
	if withdrawn != nil && (w.err == nil || asProblem("", w.err).Code.Undecided()) {
		return withdrawn
	}
	if w.err != nil {
		return w.err
	}
	switch logged := m.Logged[manifest.Sum(r.evidence.Approval)]; {
	case !logged && w.offline:
		return problemf(Stale, "this machine has not yet seen the approval of %s in the ledger; verify once while online", r.manifest.Ref())
	case !logged && r.approval.Entry >= m.status.Size:
		return problemf(Rollback, "%s was approved in ledger entry %d, and the registry shows a ledger of only %d entries", r.manifest.Ref(), r.approval.Entry, m.status.Size)
	case !logged:
		return problemf(Unapproved, "the registry's ledger does not hold the approval of %s", r.manifest.Ref())
	}
	r.asOf = m.status.Time
	if left := time.Duration(t.MaxAge) - v.now().Sub(r.asOf); (w.offline || isSnapshot(w.endpoint.URL)) && left < time.Duration(t.MaxAge)/4 {
		r.note(problemf(Stale, "the last status of %s runs out in %s; verify online before then", w.registry.Origin, left.Round(time.Second)))
	}
	return nil
}
