package catalog

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// The index updates the latest release step by step, and must agree with the rows after every entry.
func TestCatalogIndexAgreesWithTheRows(t *testing.T) {
	versions := []manifest.Version{"1.0.0", "1.10.0", "1.2.0", "v1.2.0", "2.0.0-rc1", "spring", "autumn"}
	actions := []ledger.Action{
		ledger.ReleaseApprove,
		ledger.ReleaseApprove,
		ledger.ReleaseApprove,
		ledger.ReleaseReject,
		ledger.ReleaseQuarantine,
		ledger.ReleaseReinstate,
		ledger.ReleaseRevoke,
		ledger.ReleaseFlag,
		ledger.ReleaseClear,
	}
	rapid.Check(t, func(t *rapid.T) {
		index := NewIndex()
		rows := make([]model.Release, len(versions))
		for step := range int64(80) {
			i := rapid.IntRange(0, len(versions)-1).Draw(t, "release")
			e := ledger.Entry{Index: step + 1, Time: time.Unix(step, 0),
				Action: rapid.SampledFrom(actions).Draw(t, "action")}
			e.Release = &ledger.Release{Ref: manifest.Ref{Name: "com.Acme/notes", Version: versions[i]},
				Digest: manifest.Digest{byte(i + 1)}}
			switch state := rows[i].State; {
			case state == "":
				e.Action, e.Submission = ledger.ReleaseSubmit, &ledger.Submission{Curated: i == 0}
			case e.Action == ledger.ReleaseApprove && state == ledger.Pending:
			case (e.Action == ledger.ReleaseFlag || e.Action == ledger.ReleaseClear) && state == ledger.Approved:
			case !review.Changes(e.Action, state):
				continue
			}
			rows[i].Apply(e)
			index.Apply(e)

			var got, want []string
			best := model.Newest(rows)
			for i, row := range rows {
				if row.ApprovalEntry != 0 {
					want = append(want, fmt.Sprint(row.Ref, row.State, best != nil && best.Digest == row.Digest,
						i == 0))
				}
			}
			for _, hit := range index.find(cursor{Filter: Filter{Withdrawn: true}}, len(rows)) {
				got = append(got, fmt.Sprint(hit.ref, hit.state(), hit.latest, hit.curated))
			}
			if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
				t.Fatalf("got %q, want %q", got, want)
			}
			submitted := slices.DeleteFunc(slices.Clone(rows), func(row model.Release) bool { return row.State == "" })
			slices.SortFunc(submitted, func(a, b model.Release) int { return int(a.Entry - b.Entry) })
			f := model.Filter{
				Name:   rapid.SampledFrom([]manifest.Name{"", "com.acme/NOTES"}).Draw(t, "name"),
				State:  rapid.SampledFrom(append(states[:], "", "")).Draw(t, "state"),
				After:  rapid.Int64Range(0, 10).Draw(t, "after"),
				Queued: rapid.Bool().Draw(t, "queued"),
			}
			kept := slices.DeleteFunc(submitted, func(row model.Release) bool {
				queued := row.State == ledger.Pending || row.State == ledger.Approved && row.Flagged
				return row.Entry <= f.After || f.State != "" && f.State != row.State || f.Queued && !queued
			})
			if got := index.List(f); !slices.Equal(got, kept) {
				t.Fatalf("%+v lists %v, want %v", f, got, kept)
			}
		}
	})
}
