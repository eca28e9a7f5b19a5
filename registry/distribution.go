package registry

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/registry/postgres"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// An OCIRequest reads from one repository, as the OCI distribution API does.
type OCIRequest struct {
	Repository string
	// Kind is "manifests", "blobs" or "referrers".
	Kind string
	// Reference is a digest or, for a manifest, a tag.
	Reference string
	// ArtifactType narrows the referrers.
	ArtifactType string
}

// approvedIn returns a repository's approved releases.
func (r *Releases) approvedIn(ctx context.Context, v *journal.View, repo string) ([]model.Release, error) {
	name, err := manifest.ParseName(repo)
	if err != nil {
		name, err = fromState(ctx, r.ledger, v, func(s *state.State) manifest.Name { return s.Repositories[repo] })
	}
	if err != nil {
		return nil, err
	}
	rows, err := r.named(ctx, v, name)
	rows = slices.DeleteFunc(rows, func(row model.Release) bool {
		return row.State != ledger.Approved || oci.Repository(row.Name) != repo
	})
	if err == nil && len(rows) == 0 {
		err = model.Errorf(model.NotFound, "no approved release has this repository")
	}
	return rows, err
}

// OCITags returns the sorted tags of a repository's approved releases.
func (r *Releases) OCITags(ctx context.Context, repository string) ([]string, error) {
	return read(ctx, r.ledger, func(v *journal.View) (tags []string, _ error) {
		rows, err := r.approvedIn(ctx, v, repository)
		if err == nil {
			// No evidence is proven for a tag, so the tags must not come from database rows.
			rows, err = r.namedInLedger(ctx, v, rows[0].Name)
		}
		for _, row := range rows {
			if row.State == ledger.Approved {
				tags = append(tags, oci.Tag(row.Version))
			}
		}
		slices.Sort(tags)
		return tags, err
	})
}

// OCIContent returns a manifest, a blob or an index of referrers. It serves only approved releases.
func (r *Releases) OCIContent(ctx context.Context, q OCIRequest) ([]byte, error) {
	digest, err := manifest.ParseDigest(q.Reference)
	isTag := err != nil
	return slowRead(ctx, r.ledger, func(v *journal.View) ([]byte, error) {
		rows, err := r.approvedIn(ctx, v, q.Repository)
		if err != nil {
			return nil, err
		}
		// Most pulls are of a recent release.
		for _, row := range slices.Backward(rows) {
			if isTag && (q.Kind != "manifests" || oci.Tag(row.Version) != q.Reference) {
				continue
			}
			e, err := r.evidence(ctx, v, &row)
			if err != nil {
				return nil, err
			}
			artifact := oci.Artifact(e.Manifest)
			referrer := artifact.Referrer(e.Approval)
			if q.Kind == "referrers" && manifest.Sum(artifact.Manifest) == digest {
				return oci.Index(q.ArtifactType, referrer), nil
			}
			for _, image := range []oci.Image{artifact, referrer} {
				if q.Kind == "manifests" && (isTag || manifest.Sum(image.Manifest) == digest) {
					return image.Manifest, nil
				}
				if blob, ok := image.Blob(digest); ok && q.Kind == "blobs" {
					return blob, nil
				}
			}
		}
		if q.Kind == "referrers" && !isTag {
			return oci.Index(""), nil
		}
		return nil, model.Errorf(model.NotFound, "no approved release has this tag or digest")
	})
}

// attachments has the releases whose approval must be attached in, or detached from, the outside OCI registry.
var attachments = queue{name: "oci", maxBackoff: 30 * time.Second}

// queueAttachment queues a job for the transaction's last entry, which is about row.
func (r *Releases) queueAttachment(w *journal.Write, row *model.Release) {
	// After the first epoch, a release may have an attached approval whose entry was lost.
	if r.remote != nil && (row.ApprovalEntry != 0 || w.Status.Epoch > 1) {
		attachments.add(w)
	}
}

// queueAllAttachments queues a job for every release that is not approved, and for the approved ones if asked.
func (s *storage) queueAllAttachments(ctx context.Context, tx pgx.Tx, approved bool) error {
	if s.remote == nil {
		return nil
	}
	_, err := tx.Exec(ctx, `
		INSERT INTO outbox (queue, entry) SELECT $1, submit_entry FROM releases WHERE $2 OR state <> $3
		ON CONFLICT DO NOTHING`, attachments.name, approved, ledger.Approved)
	return err
}

// syncAttachment uses the release's present state, and not the entry's action, so jobs may run in any order.
func (r *Releases) syncAttachment(ctx context.Context, e ledger.Entry) error {
	if e.Release == nil {
		return nil
	}
	return postgres.Leased(ctx, r.ledger.journal.SlowDB, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, e.Release.Digest.String())
		if err != nil {
			return err
		}
		var withdrawn ledger.Submission
		evidence, err := slowRead(ctx, r.ledger, func(v *journal.View) (none ledger.Evidence, _ error) {
			row, err := r.findOne(ctx, v, e.Release.Ref)
			if err != nil {
				return none, err
			}
			if row.State == ledger.Approved {
				return r.evidence(ctx, v, row)
			}
			// A withdrawal reads no blob, so that a damaged one cannot keep the approval attached.
			withdrawn, err = proveSubmission(ctx, v, row)
			return none, err
		})
		switch {
		case err != nil:
			return err
		case !withdrawn.Artifact.IsZero():
			return r.remote.Detach(ctx, e.Release.Name, withdrawn.Artifact)
		}
		return r.remote.Attach(ctx, e.Release.Ref, evidence)
	})
}
