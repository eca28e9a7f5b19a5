package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	// maxProblems bounds the size of an audit's answer.
	maxProblems = 1000
	// entriesPerPass bounds an audit's memory. A longer ledger is read several times.
	entriesPerPass = 50_000
)

// A replay has the publishers and releases that result from the ledger's entries alone.
type replay struct {
	// publishers has each publisher's last entry.
	publishers map[ledger.PublisherID]ledger.Entry
	releases   map[manifest.Digest]*replayedRelease
}

type replayedRelease struct {
	row        model.Release
	submission ledger.Submission
	approval   manifest.Digest
}

func newReplay() replay {
	return replay{map[ledger.PublisherID]ledger.Entry{}, map[manifest.Digest]*replayedRelease{}}
}

func (all replay) add(e ledger.Entry) {
	if e.Publisher != nil {
		all.publishers[e.Publisher.ID] = e
	}
	if e.Action == ledger.PublisherRefuse {
		delete(all.publishers, e.Publisher.ID)
	}
	if e.Action == ledger.ReleaseSubmit {
		all.releases[e.Release.Digest] = &replayedRelease{submission: *e.Submission}
	}
	if e.Release != nil && all.releases[e.Release.Digest] != nil {
		release := all.releases[e.Release.Digest]
		release.row.Apply(e)
		if e.Action == ledger.ReleaseApprove {
			release.approval = e.Approval
		}
	}
}

func oldestFirst(releases map[manifest.Digest]*replayedRelease) []*replayedRelease {
	byEntry := func(a, b *replayedRelease) int { return cmp.Compare(a.row.Entry, b.row.Entry) }
	return slices.SortedFunc(maps.Values(releases), byEntry)
}

// Audit replays the ledger, and compares it with its signed head, the database's rows, the list of withdrawals and
// the blobs. It does not take the ledger's lock. Damage is reported in the result, not as an error.
func (r *Registry) Audit(ctx context.Context) (model.Audit, error) {
	return r.audit(ctx, entriesPerPass)
}

func (r *Registry) audit(ctx context.Context, perPass int64) (model.Audit, error) {
	a := auditor{releases: r.Releases}
	err := r.Ledger.journal.SlowRead(ctx, func(v *journal.View) error {
		a.view, a.passes = v, uint32(1+v.Status.Size/perPass)
		return a.run(ctx)
	})
	if err == nil && len(a.result.Problems) == 0 {
		// The search's rows are made from the ledger and the blobs, so they can be judged only if those are whole.
		err = r.Catalog.Audit(ctx, a.report)
	}
	if errors.Is(err, journal.ErrCorrupt) {
		a.report("%v", err)
	} else if err != nil {
		return model.Audit{}, err
	}
	a.result.OK = len(a.result.Problems) == 0
	return a.result, nil
}

// An auditor runs one audit. Each pass over the ledger keeps only a part of the publishers and releases in memory.
type auditor struct {
	releases     *Releases
	view         *journal.View
	pass, passes uint32
	result       model.Audit
}

func (a *auditor) report(format string, args ...any) {
	if len(a.result.Problems) < maxProblems {
		a.result.Problems = append(a.result.Problems, fmt.Sprintf(format, args...))
	}
}

func (a *auditor) inPass(key []byte) bool { return crc32.ChecksumIEEE(key)%a.passes == a.pass }

func (a *auditor) run(ctx context.Context) error {
	a.result.Entries = a.view.Status.Size
	faults, err := a.view.Faults(ctx)
	if err != nil {
		return err
	}
	for _, fault := range faults {
		a.report("%v", fault)
	}
	var orphans int
	err = a.view.QueryRow(ctx, `SELECT count(*) FROM tool_names t
		WHERE NOT EXISTS (SELECT FROM releases r WHERE r.approval_entry = t.approval_entry)`).Scan(&orphans)
	if orphans > 0 {
		a.report("the index has %d tool names of no approved release", orphans)
	}
	for ; err == nil && a.pass < a.passes; a.pass++ {
		err = a.runPass(ctx)
	}
	return err
}

func (a *auditor) runPass(ctx context.Context) error {
	own := newReplay()
	if err := a.view.Replay(ctx, func(e ledger.Entry) {
		if e.Publisher != nil && a.inPass([]byte(e.Publisher.ID)) || e.Release != nil && a.inPass(e.Release.Digest[:]) {
			own.add(e)
		}
	}); err != nil {
		return err
	}
	a.result.Publishers += len(own.publishers)
	a.result.Releases += len(own.releases)
	if err := a.checkPublisherRows(ctx, own.publishers); err != nil {
		return err
	}
	if err := a.checkReleaseRows(ctx, maps.Clone(own.releases)); err != nil {
		return err
	}
	for _, release := range oldestFirst(own.releases) {
		if err := a.checkBlobs(ctx, release); err != nil {
			a.report("%s: %v", release.row.Ref, err)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

func (a *auditor) checkPublisherRows(ctx context.Context, publishers map[ledger.PublisherID]ledger.Entry) error {
	want := map[string]bool{}
	for id, e := range publishers {
		want[fmt.Sprintf("publisher %s, %s by entry %d", id, e.Publisher.State, e.Index)] = true
		for _, identity := range review.AllIdentities(*e.Publisher) {
			want[fmt.Sprintf("key %s of %s", identity.Fingerprint(), id)] = true
		}
		for _, namespace := range e.Publisher.Namespaces {
			want[fmt.Sprintf("namespace %s of %s", namespace, id)] = true
		}
	}
	var id, fact string
	rows, _ := a.view.Query(ctx, `
		SELECT id, format('publisher %s, %s by entry %s', id, state, entry) FROM publishers
		UNION ALL SELECT publisher, format('key %s of %s', fingerprint, publisher) FROM identities
		UNION ALL SELECT publisher, format('namespace %s of %s', namespace, publisher) FROM namespaces`)
	if _, err := pgx.ForEachRow(rows, []any{&id, &fact}, func() error {
		if a.inPass([]byte(id)) && !want[fact] {
			a.report("the index has what the ledger does not: %.400s", fact)
		}
		delete(want, fact)
		return nil
	}); err != nil {
		return err
	}
	for _, fact := range slices.Sorted(maps.Keys(want)) {
		a.report("the index lacks what the ledger has: %s", fact)
	}
	return nil
}

func (a *auditor) checkReleaseRows(ctx context.Context, unseen map[manifest.Digest]*replayedRelease) error {
	rows, _ := a.view.Query(ctx, `SELECT `+releaseColumns+` FROM releases ORDER BY submit_entry`)
	defer rows.Close()
	for rows.Next() {
		row, err := scanRelease(rows)
		switch want := unseen[row.Digest]; {
		case err != nil:
			return err
		case !a.inPass(row.Digest[:]):
		case want == nil:
			a.report("the index has what the ledger does not: the release %.400s", row.Ref)
		case want.row != row:
			a.report("the index's row for %s (%.40s) is not what the ledger leads to (%s)",
				want.row.Ref, row.State, want.row.State)
		}
		delete(unseen, row.Digest)
	}
	for _, release := range oldestFirst(unseen) {
		a.report("the index lacks what the ledger has: the release %s", release.row.Ref)
	}
	return rows.Err()
}

// checkCode reads a release's archive and provenance, and checks the rows of its locked packages.
func (a *auditor) checkCode(ctx context.Context, release *replayedRelease, file []byte) error {
	for _, digest := range codeBlobs(release.submission) {
		if _, err := a.releases.blobs.Get(digest); err != nil {
			return err
		}
	}
	m, err := manifest.Parse(file, storedLimits)
	if err != nil {
		return err
	}
	return checkPackageRows(ctx, a.view, release.row.Entry, m)
}

// checkBlobs reads a release's files. For an approved one it also checks the signatures and the rows of its tools.
func (a *auditor) checkBlobs(ctx context.Context, release *replayedRelease) error {
	e, err := a.releases.readBlobs(release.row.Digest, release.submission, release.approval)
	if err == nil {
		err = a.checkCode(ctx, release, e.Manifest)
	}
	if err != nil || release.approval.IsZero() {
		return err
	}
	m, approval, err := a.releases.checkSignatures(e)
	if err != nil {
		return err
	}
	if _, err := a.releases.blobs.Get(approval.ScanReport); err != nil {
		return err
	}
	rows, _ := a.view.Query(ctx,
		`SELECT tool FROM tool_names WHERE approval_entry = $1 ORDER BY tool COLLATE "C"`, approval.Entry)
	tools, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err == nil && !slices.Equal(tools, namesOfTools(m)) {
		err = errors.New("the index does not have its tools' names")
	}
	return err
}
