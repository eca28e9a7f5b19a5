package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/fleet"
	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/launch"
)

// maxIndexedBytes keeps a row within what Postgres can index. No package registry allows a name that long.
const maxIndexedBytes = 1000

// Labeler returns a function that says what a release runs, for one list. The function never fails.
func (c *Code) Labeler(ctx context.Context) func(release manifest.Digest) model.CodeLabel {
	return c.readSummaries(ctx).label
}

func (c *Code) readSummaries(ctx context.Context) *summaryReader {
	return c.summaries.reader(ctx, c.summaries.db, c.releases.blobs.WithTimeout(summaryTimeout))
}

func (c *Code) labelsOf(ctx context.Context, releases []model.Release) model.Labels {
	return c.readSummaries(ctx).labels(releases)
}

// labelReported is [fleet.Options.Label]. A machine may report any release, so only this registry's are read.
func (c *Code) labelReported(ctx context.Context, wanted fleet.LabelTargets) error {
	states, err := readState(ctx, c.ledger, func(s *state.State) map[ledger.Release]ledger.State {
		states := map[ledger.Release]ledger.State{}
		for r := range wanted {
			for _, row := range s.Releases.Named(r.Name) {
				states[row.Release] = row.State
			}
		}
		return states
	})
	labeler := c.Labeler(ctx)
	for r, targets := range wanted {
		label := model.ReleaseLabel{Code: model.CodeLabel{Unknown: true}}
		if states[r] != "" {
			label.Code = labeler(r.Digest)
		}
		if model.IsWithdrawal(states[r]) {
			label.Withdrawal = states[r]
		}
		for _, target := range targets {
			*target = label
		}
	}
	return err
}

func readManifest(blobs *oci.Store, release manifest.Digest) (*manifest.Manifest, error) {
	file, err := blobs.Get(release)
	if err != nil {
		return nil, err
	}
	m, err := manifest.Parse(file, storedLimits)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", oci.ErrCorrupt, err)
	}
	return m, nil
}

// labelOf takes the package from the lock or, without one, from the server document.
func labelOf(m *manifest.Manifest) model.CodeLabel {
	label := model.CodeLabel{Permissions: m.Contents().Permissions}
	if lock := m.Contents().Code; lock != nil {
		label.Locked, label.Package = true, lock.String()
		return label
	}
	// A document that cannot be read has no packages.
	d, _ := launch.Parse(m.Contents().Server)
	if versions := d.Versions(); len(versions) > 0 {
		label.Package = fmt.Sprintf("%.200s", versions[0])
	}
	return label
}

// indexKey returns a package's ECOSYSTEM:NAME and its version, in the one spelling that the index has for them.
func indexKey(e manifest.Ecosystem, name, version string) (string, string) {
	if e != manifest.OCI {
		v := launch.Package{Registry: launch.Registry(e), Identifier: name, Version: version}.PackageVersion()
		name, version = v.Name, v.Version
	}
	return string(e) + ":" + name, version
}

// indexedPackages returns the rows of the table locked_packages for a release, sorted. Each is a package's
// ECOSYSTEM:NAME and its version, with a space between them. An image has a row for its tag and one for its digest.
func indexedPackages(m *manifest.Manifest) (rows []string) {
	lock := m.Contents().Code
	if lock == nil {
		return nil
	}
	add := func(name, version string) {
		name, version = indexKey(lock.Ecosystem, name, version)
		if row := name + " " + version; version != "" && len(row) <= maxIndexedBytes {
			rows = append(rows, row)
		}
	}
	if lock.Ecosystem == manifest.OCI {
		add(lock.Name, lock.Version)
		add(lock.Name, lock.Image.String())
	}
	for _, p := range lock.Packages {
		add(p.Name, p.Version)
	}
	slices.Sort(rows)
	return slices.Compact(rows)
}

func indexPackages(batch *pgx.Batch, submitEntry int64, m *manifest.Manifest) {
	if rows := indexedPackages(m); len(rows) > 0 {
		batch.Queue(`
			INSERT INTO locked_packages (submit_entry, package, version)
			SELECT $1, split_part(r, ' ', 1), split_part(r, ' ', 2) FROM unnest($2::text[]) AS r`, submitEntry, rows)
	}
}

// checkPackageRows compares a release's rows in the table locked_packages with its lock.
func checkPackageRows(ctx context.Context, v *journal.View, submitEntry int64, m *manifest.Manifest) error {
	rows, _ := v.Query(ctx,
		`SELECT package || ' ' || version FROM locked_packages WHERE submit_entry = $1`, submitEntry)
	indexed, err := pgx.CollectRows(rows, pgx.RowTo[string])
	slices.Sort(indexed)
	if err == nil && !slices.Equal(indexed, indexedPackages(m)) {
		err = errors.New("the index does not have the packages of its lock")
	}
	return err
}

// Uses returns up to [model.PageSize] releases whose lock has a package, and that were submitted after the given
// entry, oldest first. Unless unapproved is set, it finds only releases that were approved at some time.
// next is where the following page starts, or 0.
func (c *Code) Uses(
	ctx context.Context, q model.PackageQuery, after int64, unapproved bool,
) (uses []model.Use, next int64, err error) {
	type match struct {
		Entry    int64
		Name     manifest.Name
		Versions []string
	}
	name, version := indexKey(q.Ecosystem, q.Name, q.Version)
	uses, err = read(ctx, c.ledger, func(v *journal.View) (uses []model.Use, _ error) {
		rows, _ := v.Query(ctx, `
			SELECT submit_entry, name, array_agg(p.version ORDER BY p.version)
			FROM locked_packages p JOIN releases USING (submit_entry)
			WHERE package = $1 AND $2 IN ('', p.version) AND submit_entry > $3 AND ($4 OR approval_entry <> 0)
			GROUP BY submit_entry, name ORDER BY submit_entry LIMIT $5`,
			name, version, after, unapproved, model.PageSize)
		matches, err := pgx.CollectRows(rows, pgx.RowToStructByPos[match])
		if err != nil {
			return nil, err
		}
		if len(matches) == model.PageSize {
			next = matches[model.PageSize-1].Entry
		}
		for _, m := range matches {
			// The state of a release must not come from a database row.
			siblings, err := c.releases.namedInLedger(ctx, v, m.Name)
			if err != nil {
				return nil, err
			}
			for _, row := range siblings {
				if row.Entry == m.Entry && (unapproved || row.ApprovalEntry != 0) {
					uses = append(uses, model.Use{Listed: model.Listed{Release: row}, Versions: m.Versions})
				}
			}
		}
		return uses, nil
	})
	label := c.Labeler(ctx)
	for i := range uses {
		uses[i].Code = label(uses[i].Digest)
	}
	return uses, next, err
}
