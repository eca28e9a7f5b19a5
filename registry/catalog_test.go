package registry

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// The catalog elects the latest release step by step, and must agree with the rows after every entry.
func TestCatalogIndexAgreesWithTheRows(t *testing.T) {
	versions := []manifest.Version{"1.0.0", "1.10.0", "1.2.0", "v1.2.0", "2.0.0-rc1", "spring", "autumn"}
	actions := []ledger.Action{ledger.ReleaseApprove, ledger.ReleaseApprove, ledger.ReleaseApprove, ledger.ReleaseReject, ledger.ReleaseQuarantine, ledger.ReleaseReinstate, ledger.ReleaseRevoke}
	rapid.Check(t, func(t *rapid.T) {
		var index catalogIndex
		rows := make([]Release, len(versions))
		for step := range int64(80) {
			i := rapid.IntRange(0, len(versions)-1).Draw(t, "release")
			e := ledger.Entry{Index: step + 1, Time: time.Unix(step, 0), Action: rapid.SampledFrom(actions).Draw(t, "action")}
			e.Release = &ledger.Release{Ref: manifest.Ref{Name: "com.Acme/notes", Version: versions[i]}, Digest: manifest.Digest{byte(i + 1)}}
			switch state := rows[i].State; {
			case state == "":
				e.Action, e.Submission = ledger.ReleaseSubmit, &ledger.Submission{Curated: i == 0}
			case e.Action == ledger.ReleaseApprove && state == ledger.Pending:
			case !slices.Contains(moves[e.Action].from, state):
				continue
			}
			rows[i].apply(e)
			index.apply(e)

			var got, want []string
			best := newest(rows)
			for i, row := range rows {
				if row.approvalEntry != 0 {
					want = append(want, fmt.Sprint(row.Ref, row.State, best != nil && best.Digest == row.Digest, i == 0))
				}
			}
			for _, hit := range index.search(catalogCursor{Filter: CatalogFilter{Withdrawn: true}}, len(rows)) {
				got = append(got, fmt.Sprint(hit.Ref, hit.State, hit.latest, hit.curated))
			}
			if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	})
}

func TestRecordCacheIsBounded(t *testing.T) {
	cache := recordCache{limit: 100}
	for size := range 120 {
		l, held := new(listing), 0
		cache.put(l, bytes.Repeat([]byte("x"), size+1))
		for _, record := range cache.records {
			held += len(record)
		}
		if held != cache.size || held > cache.limit || (cache.get(l) != nil) != (size < cache.limit) {
			t.Fatalf("after a record of %d bytes it holds %d, and counts %d", size+1, held, cache.size)
		}
	}
}
