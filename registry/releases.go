package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	// These bound the two kinds of releases that [Releases.Versions] lists.
	listedApproved, listedWithdrawn = 16, 4

	releaseColumns = `digest, name, version, publisher, state, reason, submitted_at, updated_at,
		submit_entry, approval_entry, setback_entry, curated, flagged`
)

// storedLimits apply to manifests that are stored already, which a lowered limit must not make unreadable.
var storedLimits = manifest.Limits{Bytes: 1 << 30, Definitions: 1 << 30, Depth: 10000}

// Releases finds releases and serves their signed files. The other parts record their decisions through it.
type Releases struct {
	ledger   *Ledger
	blobs    *oci.Store
	sigstore sigstore
	// remote is nil unless approvals are attached in an outside OCI registry.
	remote *oci.Remote
	// webhook is true if events are queued for a webhook.
	webhook bool
}

// List returns up to [model.PageSize] releases, oldest first. They come from the ledger, not from database rows.
func (r *Releases) List(ctx context.Context, f model.Filter) ([]model.Release, error) {
	switch f.State {
	case "", ledger.Pending, ledger.Approved, ledger.Rejected, ledger.Quarantined, ledger.Revoked:
		return readState(ctx, r.ledger, func(s *state.State) []model.Release { return s.Releases.List(f) })
	}
	return nil, model.Errorf(model.Invalid,
		"%.80q is not a state: want pending, approved, rejected, quarantined or revoked", f.State)
}

// Lookup returns one release with its state. If the release is approved, the approval is proven first.
func (r *Releases) Lookup(ctx context.Context, ref manifest.Ref) (*model.Release, error) {
	return slowRead(ctx, r.ledger, func(v *journal.View) (*model.Release, error) {
		row, err := r.findOne(ctx, v, ref)
		if err == nil && row.State == ledger.Approved {
			_, err = r.evidence(ctx, v, row)
		}
		return row, err
	})
}

// Versions returns a name's newest approved releases and its newest withdrawn ones, newest first.
// The list is not signed: it only tells a client which evidence to ask for.
func (r *Releases) Versions(ctx context.Context, name manifest.Name) ([]model.Version, error) {
	return read(ctx, r.ledger, func(v *journal.View) (versions []model.Version, _ error) {
		rows, err := r.find(ctx, v, manifest.Ref{Name: name})
		if err == nil {
			// Nothing in the list is proven later, so it must not come from database rows.
			rows, err = r.namedInLedger(ctx, v, name)
		}
		slices.SortFunc(rows, model.CompareReleases)
		room := map[bool]int{true: listedApproved, false: listedWithdrawn}
		for _, row := range slices.Backward(rows) {
			if approved := row.State == ledger.Approved; row.ApprovalEntry != 0 && room[approved] > 0 {
				room[approved]--
				versions = append(versions, model.Version{Release: row.Release, Entry: row.ApprovalEntry})
			}
		}
		return versions, err
	})
}

// Evidence returns the signed files of a release that was approved, even if it has been withdrawn since.
// Clients learn of withdrawals from the signed status. A ref without a version means the newest release.
func (r *Releases) Evidence(ctx context.Context, ref manifest.Ref) (ledger.Evidence, error) {
	return slowRead(ctx, r.ledger, func(v *journal.View) (none ledger.Evidence, _ error) {
		rows, err := r.find(ctx, v, ref)
		if err != nil {
			return none, err
		}
		if row := model.Newest(rows); row != nil {
			return r.evidence(ctx, v, row)
		}
		for _, row := range slices.Backward(rows) {
			if row.ApprovalEntry != 0 {
				return r.evidence(ctx, v, &row)
			}
		}
		last := rows[len(rows)-1]
		return none, model.Errorf(model.NotFound, "%s has not been approved: it is %s", last.Ref, last.State)
	})
}

// Details returns one release or, without a version, the name's newest. Unless unapproved is set,
// it finds only releases that were approved at some time, as [Releases.Evidence] does.
func (r *Releases) Details(ctx context.Context, ref manifest.Ref, unapproved bool) (model.ReleaseDetails, error) {
	return slowRead(ctx, r.ledger, func(v *journal.View) (d model.ReleaseDetails, _ error) {
		rows, err := r.namedInLedger(ctx, v, ref.Name)
		if err != nil {
			return d, err
		}
		for _, row := range slices.Backward(rows) {
			// The state in memory may be ahead of this snapshot, which cannot prove the newer entries.
			if row.ApprovalEntry >= v.Status.Size {
				row.State, row.ApprovalEntry = ledger.Pending, 0
			}
			if row.Entry < v.Status.Size && (unapproved || row.ApprovalEntry != 0) {
				d.Versions = append(d.Versions, row)
			}
		}
		if best := model.Newest(d.Versions); best != nil && ref.Version == "" {
			ref.Version = best.Version
		}
		for _, row := range d.Versions {
			if ref.Version == "" || row.Version == ref.Version {
				return r.details(ctx, v, row, d.Versions)
			}
		}
		return d, model.Errorf(model.NotFound, "%s is not in the catalog", ref)
	})
}

func (r *Releases) details(
	ctx context.Context, v *journal.View, row model.Release, versions []model.Release,
) (model.ReleaseDetails, error) {
	c, evidence, err := r.load(ctx, v, &row)
	d := model.ReleaseDetails{
		Release: row, Versions: versions,
		Submission: c.Submission, Manifest: c.Manifest, Approval: c.Approval, Evidence: evidence,
	}
	if err != nil {
		return d, err
	}
	if d.Decision, err = decisionInForce(ctx, v, row); err != nil || d.Approval == nil {
		return d, err
	}
	// load has proven this entry, in the same snapshot.
	proof, err := v.Prove(ctx, row.ApprovalEntry, v.Status.Size)
	d.EntryDigest = manifest.Sum(proof.Entry)
	return d, err
}

// named returns the releases of a name, oldest first. In a write they come from the ledger.
// In a read they come from database rows, and the caller must prove what it hands out.
func (r *Releases) named(ctx context.Context, v *journal.View, name manifest.Name) ([]model.Release, error) {
	if v.Writing {
		return r.namedInLedger(ctx, v, name)
	}
	withdrawn, err := v.Withdrawn(ctx)
	if err != nil {
		return nil, err
	}
	rows, _ := v.Query(ctx,
		`SELECT `+releaseColumns+` FROM releases WHERE lower(name COLLATE "C") = $1 ORDER BY submit_entry`,
		name.Lower())
	return pgx.CollectRows(rows, func(from pgx.CollectableRow) (model.Release, error) {
		row, err := scanRelease(from)
		// The signed list of withdrawals overrules the state in the row.
		if w, ok := withdrawn[row.Digest]; ok {
			row.State, row.Reason = w.State, w.Reason
		} else if row.State != ledger.Rejected || row.ApprovalEntry != 0 {
			row.State = row.StateUnlessWithdrawn()
		}
		return row, err
	})
}

func (r *Releases) namedInLedger(ctx context.Context, v *journal.View, name manifest.Name) ([]model.Release, error) {
	return fromState(ctx, r.ledger, v, func(s *state.State) []model.Release { return s.Releases.Named(name) })
}

// find returns the release that ref names or, without a version, all releases of the name.
func (r *Releases) find(ctx context.Context, v *journal.View, ref manifest.Ref) ([]model.Release, error) {
	rows, err := r.named(ctx, v, ref.Name)
	if ref.Version != "" {
		rows = slices.DeleteFunc(rows, func(row model.Release) bool { return row.Version != ref.Version })
	}
	if err == nil && len(rows) == 0 {
		err = model.Errorf(model.NotFound, "%s is not in this registry", ref)
	}
	return rows, err
}

func (r *Releases) findOne(ctx context.Context, v *journal.View, ref manifest.Ref) (*model.Release, error) {
	if ref.Version == "" {
		return nil, model.Errorf(model.Invalid, "name one release, as %s@VERSION", ref.Name)
	}
	rows, err := r.find(ctx, v, ref)
	if err != nil {
		return nil, err
	}
	return &rows[0], nil
}

// inUse returns the pending and approved releases that keep accepts, oldest first, from the ledger.
func (r *Releases) inUse(ctx context.Context, v *journal.View, keep func(model.Release) bool) ([]model.Release, error) {
	// Unlike the state in memory, this list has what the current transaction has withdrawn.
	withdrawn, err := v.Withdrawn(ctx)
	if err != nil {
		return nil, err
	}
	return fromState(ctx, r.ledger, v, func(s *state.State) []model.Release {
		return s.Releases.Select(func(row model.Release) bool {
			_, gone := withdrawn[row.Digest]
			return !gone && row.State != ledger.Rejected && keep(row)
		})
	})
}

// scanRelease leaves a malformed digest zero, which then matches nothing in the ledger.
func scanRelease(from pgx.CollectableRow) (row model.Release, err error) {
	var digest string
	err = from.Scan(&digest, &row.Name, &row.Version, &row.Publisher, &row.State, &row.Reason, &row.SubmittedAt,
		&row.UpdatedAt, &row.Entry, &row.ApprovalEntry, &row.SetbackEntry, &row.Curated, &row.Flagged)
	row.Digest, _ = manifest.ParseDigest(digest)
	row.SubmittedAt, row.UpdatedAt = row.SubmittedAt.UTC(), row.UpdatedAt.UTC()
	return row, err
}

// proveSubmission returns the submission that a row refers to, after proving it and comparing it with the row.
func proveSubmission(ctx context.Context, v *journal.View, row *model.Release) (none ledger.Submission, _ error) {
	e, err := v.Entry(ctx, row.Entry)
	if err != nil {
		return none, err
	}
	if e.Action != ledger.ReleaseSubmit || *e.Release != row.Release || e.Submission.Publisher != row.Publisher {
		return none, fmt.Errorf("%w: the row of %q is not what entry %d says", journal.ErrCorrupt, row.Ref, row.Entry)
	}
	return *e.Submission, nil
}

// evidence proves a release's submission and approval in the ledger, and reads the blobs that these name.
func (r *Releases) evidence(ctx context.Context, v *journal.View, row *model.Release) (none ledger.Evidence, _ error) {
	submission, err := proveSubmission(ctx, v, row)
	if err != nil {
		return none, err
	}
	e, err := v.Entry(ctx, row.ApprovalEntry)
	if err != nil {
		return none, err
	}
	if e.Action != ledger.ReleaseApprove || *e.Release != row.Release {
		return none, fmt.Errorf("%w: entry %d is not the approval of %s", journal.ErrCorrupt, e.Index, row.Ref)
	}
	return r.readBlobs(row.Digest, submission, e.Approval)
}

// readBlobs reads a release's files. The approval's digest is zero if there is no approval.
func (r *Releases) readBlobs(
	release manifest.Digest, s ledger.Submission, approval manifest.Digest,
) (e ledger.Evidence, err error) {
	if e.Manifest, err = r.blobs.GetArtifact(s.Artifact, release); err != nil {
		return e, err
	}
	if e.Bundle, err = r.blobs.Get(s.Bundle); err != nil || approval.IsZero() {
		return e, err
	}
	e.Approval, err = r.blobs.Get(approval)
	return e, err
}

// load reads a release without scanning it. If it was ever approved, its signatures are checked as a client would.
// Otherwise the signature was checked before the submission was recorded, and the digests prove the same bytes.
func (r *Releases) load(
	ctx context.Context, v *journal.View, row *model.Release,
) (c review.Candidate, e ledger.Evidence, err error) {
	if c.Submission, err = proveSubmission(ctx, v, row); err != nil {
		return c, e, err
	}
	if row.ApprovalEntry == 0 {
		if e, err = r.readBlobs(row.Digest, c.Submission, manifest.Digest{}); err == nil {
			c.Manifest, err = manifest.Parse(e.Manifest, storedLimits)
		}
	} else if e, err = r.evidence(ctx, v, row); err == nil {
		c.Manifest, c.Approval, err = r.checkSignatures(e)
	}
	return c, e, err
}

// checkSignatures applies the client's own check to stored evidence.
func (r *Releases) checkSignatures(e ledger.Evidence) (*manifest.Manifest, *ledger.Approval, error) {
	m, approval, err := verify.Signatures(r.ledger.journal.Anchor, r.sigstore.roots(), e, storedLimits)
	if err != nil {
		return nil, nil, cmp.Or(r.sigstore.missingRoot(err), fmt.Errorf("%w: %w", journal.ErrCorrupt, err))
	}
	return m, &approval, nil
}

// recordRelease appends an entry about a release to the ledger, applies it to row, and stores the row.
func recordRelease(ctx context.Context, w *journal.Write, row *model.Release, e ledger.Entry) error {
	e.Release = new(row.Release)
	e, err := w.Append(ctx, e)
	if err != nil {
		return err
	}
	row.Apply(e)
	indexRelease(&w.Rows, row)
	return nil
}

func indexRelease(batch *pgx.Batch, row *model.Release) {
	batch.Queue(`
		INSERT INTO releases (`+releaseColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
		ON CONFLICT (digest) DO UPDATE
		SET (state, reason, updated_at, approval_entry, setback_entry, flagged) = ($5, $6, $8, $10, $11, $13)`,
		row.Digest.String(), row.Name, row.Version, row.Publisher, row.State, row.Reason,
		row.SubmittedAt, row.UpdatedAt, row.Entry, row.ApprovalEntry, row.SetbackEntry, row.Curated, row.Flagged)
}

// changeState records a rejection, a withdrawal or a reinstatement, and queues the work that follows from it.
func (r *Releases) changeState(ctx context.Context, w *journal.Write, row *model.Release, e ledger.Entry) error {
	submission, err := proveSubmission(ctx, w.View, row)
	if err == nil && e.Action == ledger.ReleaseReinstate {
		err = checkMayEnable(ctx, r.ledger, w.View, model.Actor(e.Actor), row.Name, submission)
	}
	if err == nil {
		err = recordRelease(ctx, w, row, e)
	}
	if err != nil {
		return err
	}
	if eventTypes[e.Action] != "" {
		r.queueWebhook(w)
	}
	r.queueAttachment(w, row)
	return nil
}

// quarantine quarantines releases that are in use, and updates the rows in place.
func (r *Releases) quarantine(
	ctx context.Context, w *journal.Write, rows []model.Release, by model.Actor, reason string,
) error {
	for i := range rows {
		e := ledger.Entry{Action: ledger.ReleaseQuarantine, Actor: string(by), Reason: reason}
		if err := r.changeState(ctx, w, &rows[i], e); err != nil {
			return err
		}
	}
	return nil
}

// sigstore is the registry's trust in keyless signatures. Its source is nil if the operator has given no root.
type sigstore struct {
	source *trustroot.Source
	dir    string
	log    *slog.Logger
}

func (s sigstore) roots() signing.RootSource {
	cache := filepath.Join(s.dir, trustroot.Folder)
	return s.source.Roots(trustroot.Options{
		Cache: cache, Client: outbound.RedirectingClient(0), Warn: func(message string) { s.log.Warn(message) },
	})
}

// missingRoot returns the error to report if a signature could not be checked for lack of a root, and otherwise nil.
// If a root is configured but cannot be fetched, that is a fault of the service, so the caller tries again.
func (s sigstore) missingRoot(err error) error {
	switch {
	case !errors.Is(err, signing.ErrNoRoot):
		return nil
	case s.source == nil:
		return model.Errorf(model.BadSignature, `this registry has no Sigstore trusted root to check a keyless `+
			`signature with; its operator gives one to "assay serve" with --sigstore-root or --sigstore-tuf`)
	}
	return err
}
