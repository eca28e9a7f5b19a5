package registry

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// Dossier returns a release or, without a version, the one that stands for the name. Unless
// unapproved is set, it knows only releases that were approved at some time, as [Registry.Evidence] does.
func (c *Console) Dossier(ctx context.Context, ref manifest.Ref, unapproved bool) (model.ReleaseDetails, error) {
	r := c.registry
	return read(ctx, r, func(v *journal.View) (d model.ReleaseDetails, err error) {
		err = r.consult(ctx, v, func(m *mirror) { d.Versions = m.releases.named(ref.Name) })
		if err != nil {
			return d, err
		}
		// The mirror may be ahead of this snapshot, which then cannot prove what is newer.
		d.Versions = slices.DeleteFunc(d.Versions, func(row model.Release) bool { return row.Entry >= v.Status.Size })
		for i := range d.Versions {
			if row := &d.Versions[i]; row.ApprovalEntry >= v.Status.Size {
				row.State, row.ApprovalEntry = ledger.Pending, 0
			}
		}
		d.Versions = slices.DeleteFunc(d.Versions, func(row model.Release) bool { return !unapproved && row.ApprovalEntry == 0 })
		slices.Reverse(d.Versions)
		if best := model.Newest(d.Versions); best != nil && ref.Version == "" {
			ref.Version = best.Version
		}
		i := slices.IndexFunc(d.Versions, func(row model.Release) bool { return ref.Version == "" || row.Version == ref.Version })
		if i < 0 {
			return d, model.Errorf(model.NotFound, "%s is not in the catalog", ref)
		}
		d.Release = d.Versions[i]
		return d, c.complete(ctx, v, &d)
	})
}

func (c *Console) complete(ctx context.Context, v *journal.View, d *model.ReleaseDetails) (err error) {
	if d.Submission, err = submissionOf(ctx, &d.Release, v); err != nil {
		return err
	}
	submitted, err := v.Entry(ctx, d.Entry)
	if err != nil {
		return err
	}
	if d.Held = submitted.Reason; d.ApprovalEntry == 0 {
		if d.Evidence, err = c.registry.stored(d.Digest, d.Submission, manifest.Digest{}); err == nil {
			d.Manifest, err = manifest.Parse(d.Evidence.Manifest, storedLimits)
		}
		return err
	}
	if d.Evidence, err = c.registry.evidence(ctx, v, &d.Release); err != nil {
		return err
	}
	// The evidence has proven this entry, in this snapshot.
	proof, err := v.Prove(ctx, d.ApprovalEntry, v.Status.Size)
	if err == nil {
		d.Approval, d.EntryDigest = new(ledger.Approval), manifest.Sum(proof.Entry)
		d.Manifest, *d.Approval, err = c.registry.signatures(d.Evidence)
	}
	return err
}

// Profile returns one publisher.
func (c *Console) Profile(ctx context.Context, id ledger.PublisherID) (model.PublisherDetails, error) {
	return read(ctx, c.registry, func(v *journal.View) (profile model.PublisherDetails, err error) {
		p, err := existingPublisher(ctx, v, id)
		if err != nil {
			return profile, err
		}
		var last int64
		if err := v.QueryRow(ctx, `SELECT entry FROM publishers WHERE id = $1`, id).Scan(&last); err != nil {
			return profile, err
		}
		if profile.Last, err = v.Entry(ctx, last); err != nil {
			return profile, err
		}
		if profile.PublisherInfo, err = c.registry.enrolled(ctx, v, *p); err == nil {
			// inUse only reads, and a preview that asks it cannot differ from the block.
			profile.InUse, err = c.registry.inUse(ctx, &journal.Write{View: v}, func(row model.Release) bool { return row.Publisher == id })
		}
		return profile, err
	})
}

// Requests returns the oldest publishers that wait for review, up to [PageSize].
func (c *Console) Requests(ctx context.Context) ([]model.PublisherInfo, error) {
	return read(ctx, c.registry, func(v *journal.View) (list []model.PublisherInfo, err error) {
		rows, _ := v.Query(ctx, `SELECT id FROM publishers WHERE state = $1 ORDER BY entry LIMIT $2`, ledger.PublisherUnreviewed, model.PageSize)
		ids, err := pgx.CollectRows(rows, pgx.RowTo[ledger.PublisherID])
		for _, id := range ids {
			p, err := existingPublisher(ctx, v, id)
			if err != nil {
				return nil, err
			}
			e, err := c.registry.enrolled(ctx, v, *p)
			if err != nil {
				return nil, err
			}
			list = append(list, e)
		}
		return list, err
	})
}
