package registry

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"log/slog"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/await"
)

const (
	maxCachedSummaries = 10_000
	summariesPerBatch  = 200
	fillRetry          = time.Minute
	// summaryTimeout is how long a withdrawal or a list waits for the manifest of a release that has no row yet.
	summaryTimeout = 5 * time.Second
)

// A summary says what a release runs.
type summary struct {
	Label    model.CodeLabel `json:"label"`
	Packages review.Packages `json:"packages"`
}

// unknownSummary stands for a release that cannot be read, and so may run anything.
var unknownSummary = summary{model.CodeLabel{Unknown: true}, review.Packages{Unknown: true}}

func summaryOf(m *manifest.Manifest) summary { return summary{labelOf(m), review.PackagesOf(m)} }

// summaries keeps each release's summary in the database, so that withdrawals and lists work without the blobs.
// Each row has a keyed hash. A row that was edited therefore counts as missing.
type summaries struct {
	db    *pgxpool.Pool
	key   []byte
	cache releaseCache[summary]
}

func (s *summaries) mac(release manifest.Digest, encoded []byte) []byte {
	mac := hmac.New(sha256.New, s.key)
	mac.Write(release[:])
	mac.Write(encoded)
	return mac.Sum(nil)
}

func (s *summaries) store(batch *pgx.Batch, m *manifest.Manifest) error {
	encoded, err := json.Marshal(summaryOf(m))
	if err != nil {
		return err
	}
	batch.Queue(`INSERT INTO release_summaries (digest, summary, mac) VALUES ($1, $2, $3)
		ON CONFLICT (digest) DO UPDATE SET summary = $2, mac = $3`,
		m.Digest().String(), encoded, s.mac(m.Digest(), encoded))
	return nil
}

// load returns false if the row is missing, has been edited or cannot be read.
func (s *summaries) load(ctx context.Context, db journal.Querier, release manifest.Digest) (found summary, ok bool) {
	var encoded, mac []byte
	row := db.QueryRow(ctx, `SELECT summary, mac FROM release_summaries WHERE digest = $1`, release.String())
	if row.Scan(&encoded, &mac) != nil || !hmac.Equal(mac, s.mac(release, encoded)) {
		return found, false
	}
	err := json.Unmarshal(encoded, &found)
	return found, err == nil
}

// fill writes the rows that are missing after an upgrade or a restore. It returns when it is done, or when ctx ends.
func (s *summaries) fill(ctx context.Context, blobs *oci.Store, log *slog.Logger) {
	for after := ""; ; {
		next, err := s.fillBatch(ctx, blobs, after)
		switch {
		case ctx.Err() != nil || err == nil && next == "":
			return
		case err == nil:
			after = next
			continue
		}
		log.Warn("cannot record what the releases run; this will be tried again", "error", err)
		await.Sleep(ctx, fillRetry)
	}
}

// fillBatch writes some of the missing rows whose digests come after the given one. It returns the last of those
// digests, or "" if there is none. It skips a release that is damaged in storage, which an audit reports.
func (s *summaries) fillBatch(ctx context.Context, blobs *oci.Store, after string) (last string, _ error) {
	rows, _ := s.db.Query(ctx, `
		SELECT digest FROM releases r
		WHERE digest > $1 AND NOT EXISTS (SELECT FROM release_summaries s WHERE s.digest > $1 AND s.digest = r.digest)
		ORDER BY digest LIMIT $2`, after, summariesPerBatch)
	missing, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil || len(missing) == 0 {
		return "", err
	}
	batch := &pgx.Batch{}
	for _, text := range missing {
		// A malformed digest stays zero, and no blob has that.
		release, _ := manifest.ParseDigest(text)
		m, err := readManifest(blobs, release)
		if err == nil {
			err = s.store(batch, m)
		}
		if err != nil && !errors.Is(err, oci.ErrCorrupt) || ctx.Err() != nil {
			return "", errors.Join(err, ctx.Err())
		}
	}
	return missing[len(missing)-1], s.db.SendBatch(ctx, batch).Close()
}

// A summaryReader finds the summaries for one request. It never fails: what it cannot read is unknown.
type summaryReader struct {
	ctx       context.Context
	summaries *summaries
	db        journal.Querier
	// blobs has the manifests of releases without a row. It is nil if it must not be used, or has failed.
	blobs *oci.Store
}

func (s *summaries) reader(ctx context.Context, db journal.Querier, blobs *oci.Store) *summaryReader {
	return &summaryReader{ctx, s, db, blobs}
}

func (r *summaryReader) get(release manifest.Digest) summary {
	found, ok := r.summaries.cache.get(release)
	if ok {
		return found
	}
	if found, ok = r.summaries.load(r.ctx, r.db, release); !ok {
		found, ok = r.fromManifest(release)
	}
	if !ok {
		return unknownSummary
	}
	r.summaries.cache.put(release, found, maxCachedSummaries)
	return found
}

func (r *summaryReader) fromManifest(release manifest.Digest) (_ summary, ok bool) {
	if r.blobs == nil || r.ctx.Err() != nil {
		return summary{}, false
	}
	m, err := readManifest(r.blobs, release)
	if err == nil {
		return summaryOf(m), true
	}
	if !errors.Is(err, oci.ErrCorrupt) {
		r.blobs = nil
	}
	return summary{}, false
}

func (r *summaryReader) label(release manifest.Digest) model.CodeLabel { return r.get(release).Label }

func (r *summaryReader) packages(release manifest.Digest) review.Packages {
	return r.get(release).Packages
}

// labels labels the first [model.PageSize] releases, so that a large decision is not slow to answer.
func (r *summaryReader) labels(releases []model.Release) model.Labels {
	labels := model.Labels{}
	for _, release := range releases[:min(len(releases), model.PageSize)] {
		labels[release.Digest] = r.label(release.Digest)
	}
	return labels
}
