package registry

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	// maxFaults bounds an audit's answer.
	maxFaults = 1000
	// entriesPerPass bounds its memory. A longer ledger is read several times.
	entriesPerPass = 50_000
)

func fault(a *model.Audit, format string, args ...any) {
	if len(a.Problems) < maxFaults {
		a.Problems = append(a.Problems, fmt.Sprintf(format, args...))
	}
}

// logged is a release as the ledger alone describes it.
type logged struct {
	row        model.Release
	submission ledger.Submission
	approval   manifest.Digest
}

// replayed is the index that a log leads to. The zero value is that of an empty log.
type replayed struct {
	// publishers has each one's last entry.
	publishers map[ledger.PublisherID]ledger.Entry
	releases   map[manifest.Digest]*logged
}

func (all *replayed) add(e ledger.Entry) {
	if all.publishers == nil {
		all.publishers, all.releases = map[ledger.PublisherID]ledger.Entry{}, map[manifest.Digest]*logged{}
	}
	if e.Publisher != nil {
		all.publishers[e.Publisher.ID] = e
	}
	if e.Action == ledger.ReleaseSubmit {
		all.releases[e.Release.Digest] = &logged{submission: *e.Submission}
	}
	if e.Release != nil && all.releases[e.Release.Digest] != nil {
		l := all.releases[e.Release.Digest]
		if l.row.Apply(e); e.Action == ledger.ReleaseApprove {
			l.approval = e.Approval
		}
	}
}

// Audit replays the ledger against its signed head, the index, the withdrawn list and the blobs.
// It sees one snapshot and takes no lock. Damage is in the result, not in the error.
func (r *Registry) Audit(ctx context.Context) (model.Audit, error) {
	return r.auditBy(ctx, entriesPerPass)
}

func (r *Registry) auditBy(ctx context.Context, perPass int64) (model.Audit, error) {
	var a model.Audit
	err := r.journal.Read(ctx, func(v *journal.View) error { return r.audit(ctx, v, &a, perPass) })
	if errors.Is(err, journal.ErrCorrupt) {
		fault(&a, "%v", err)
	} else if err != nil {
		return model.Audit{}, err
	}
	a.OK = len(a.Problems) == 0
	return a, nil
}

func (r *Registry) audit(ctx context.Context, v *journal.View, a *model.Audit, perPass int64) error {
	a.Entries = v.Status.Size
	faults, err := v.Faults(ctx)
	if err != nil {
		return err
	}
	for _, f := range faults {
		fault(a, "%v", f)
	}
	var strays int
	if err := v.QueryRow(ctx, `SELECT count(*) FROM tool_names t WHERE NOT EXISTS (SELECT FROM releases r WHERE r.approval_entry = t.approval_entry)`).Scan(&strays); err != nil {
		return err
	} else if strays > 0 {
		fault(a, "the index has %d tool names of no approved release", strays)
	}
	for s := (share{of: uint32(1 + v.Status.Size/perPass)}); s.number < s.of; s.number++ {
		if err := r.auditShare(ctx, v, a, s); err != nil {
			return err
		}
	}
	return nil
}

// A share is the publishers and releases that one pass over the ledger keeps in memory.
type share struct{ number, of uint32 }

func (s share) has(key []byte) bool { return crc32.ChecksumIEEE(key)%s.of == s.number }

func (r *Registry) auditShare(ctx context.Context, v *journal.View, a *model.Audit, s share) error {
	var own replayed
	if err := v.Replay(ctx, func(e ledger.Entry) {
		if e.Publisher != nil && s.has([]byte(e.Publisher.ID)) || e.Release != nil && s.has(e.Release.Digest[:]) {
			own.add(e)
		}
	}); err != nil {
		return err
	}
	a.Publishers, a.Releases = a.Publishers+len(own.publishers), a.Releases+len(own.releases)
	if err := auditAllowlist(ctx, v, a, s, own.publishers); err != nil {
		return err
	}
	if err := auditIndex(ctx, v, a, s, maps.Clone(own.releases)); err != nil {
		return err
	}
	for _, l := range inOrder(own.releases) {
		if err := r.auditStored(ctx, v, l); err != nil {
			fault(a, "%s: %v", l.row.Ref, err)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

func inOrder(releases map[manifest.Digest]*logged) []*logged {
	return slices.SortedFunc(maps.Values(releases), func(a, b *logged) int { return int(a.row.Entry - b.row.Entry) })
}

func auditAllowlist(ctx context.Context, v *journal.View, a *model.Audit, s share, publishers map[ledger.PublisherID]ledger.Entry) error {
	want := map[string]bool{}
	for id, e := range publishers {
		want[fmt.Sprintf("publisher %s, %s by entry %d", id, e.Publisher.State, e.Index)] = true
		for _, identity := range allIdentities(*e.Publisher) {
			want[fmt.Sprintf("key %s of %s", identity.Fingerprint(), id)] = true
		}
		for _, namespace := range e.Publisher.Namespaces {
			want[fmt.Sprintf("namespace %s of %s", namespace, id)] = true
		}
	}
	var id, fact string
	rows, _ := v.Query(ctx, `
		SELECT id, format('publisher %s, %s by entry %s', id, state, entry) FROM publishers
		UNION ALL SELECT publisher, format('key %s of %s', fingerprint, publisher) FROM identities
		UNION ALL SELECT publisher, format('namespace %s of %s', namespace, publisher) FROM namespaces`)
	if _, err := pgx.ForEachRow(rows, []any{&id, &fact}, func() error {
		if s.has([]byte(id)) && !want[fact] {
			fault(a, "the index has what the ledger does not: %.400s", fact)
		}
		delete(want, fact)
		return nil
	}); err != nil {
		return err
	}
	for _, fact := range slices.Sorted(maps.Keys(want)) {
		fault(a, "the index lacks what the ledger has: %s", fact)
	}
	return nil
}

func auditIndex(ctx context.Context, v *journal.View, a *model.Audit, s share, unseen map[manifest.Digest]*logged) error {
	rows, _ := v.Query(ctx, `SELECT `+releaseColumns+` FROM releases ORDER BY submit_entry`)
	defer rows.Close()
	for rows.Next() {
		row, err := scanRelease(rows)
		switch l := unseen[row.Digest]; {
		case err != nil:
			return err
		case !s.has(row.Digest[:]):
		case l == nil:
			fault(a, "the index has what the ledger does not: the release %.400s", row.Ref)
		case l.row != row:
			fault(a, "the index's row for %s (%.40s) is not what the ledger leads to (%s)", l.row.Ref, row.State, l.row.State)
		}
		delete(unseen, row.Digest)
	}
	for _, l := range inOrder(unseen) {
		fault(a, "the index lacks what the ledger has: the release %s", l.row.Ref)
	}
	return rows.Err()
}

func (r *Registry) auditStored(ctx context.Context, v *journal.View, l *logged) error {
	e, err := r.stored(l.row.Digest, l.submission, l.approval)
	if err != nil || l.approval.IsZero() {
		return err
	}
	m, approval, err := r.signatures(e)
	if err != nil {
		return err
	}
	if _, err := r.blobs.Get(approval.ScanReport); err != nil {
		return err
	}
	rows, _ := v.Query(ctx, `SELECT tool FROM tool_names WHERE approval_entry = $1 ORDER BY tool COLLATE "C"`, approval.Entry)
	tools, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err == nil && !slices.Equal(tools, namesOfTools(m)) {
		err = errors.New("the index does not have its tools' names")
	}
	return err
}
