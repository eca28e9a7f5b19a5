package registry

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/reserve"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

// The registry remembers which review of a waiting release it last showed to each person. An approval that does not say
// what it rests on is compared with that, so it does not matter on which machine or page the person read the review.

// ShowTo is [Reviews.Review] for a person who may go on to approve the release.
func (r *Reviews) ShowTo(ctx context.Context, to model.Actor, ref manifest.Ref) (model.Review, error) {
	review, err := r.Review(ctx, ref)
	if err != nil || !review.IsQueued() {
		return review, err
	}
	_, err = r.db.Exec(ctx, `INSERT INTO reviews_shown (name, version, person, shown) VALUES ($1, $2, $3, $4)
		ON CONFLICT (name, version, person) DO UPDATE SET shown = $4`,
		review.Name.Lower(), review.Version, to.Person(), review.Shown.String())
	if reserve.IsDatabaseFull(err) {
		// A reviewer must still be able to read what they may have to withdraw.
		const note = "the registry's disk is full, so it has not recorded that you read this; read it again to approve"
		review.Notes, err = append(review.Notes, note), nil
	}
	return review, err
}

// lastShown returns the zero digest if the person has not been shown a review of the release.
func (r *Reviews) lastShown(ctx context.Context, to model.Actor, ref manifest.Ref) (manifest.Digest, error) {
	var shown string
	err := r.db.QueryRow(ctx, `SELECT shown FROM reviews_shown WHERE name = $1 AND version = $2 AND person = $3`,
		ref.Name.Lower(), ref.Version, to.Person()).Scan(&shown)
	if errors.Is(err, pgx.ErrNoRows) {
		return manifest.Digest{}, nil
	} else if err != nil {
		return manifest.Digest{}, err
	}
	return manifest.ParseDigest(shown)
}

// forgetShown ends a review. If a rescan flags the release later, that begins another one.
func forgetShown(w *journal.Write, ref manifest.Ref) {
	w.Rows.Queue(`DELETE FROM reviews_shown WHERE name = $1 AND version = $2`, ref.Name.Lower(), ref.Version)
}
