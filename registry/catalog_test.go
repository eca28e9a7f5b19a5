package registry

import (
	"crypto/md5"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// The catalog elects the latest release step by step, and must agree with the rows after every entry.
func TestCatalogIndexAgreesWithTheRows(t *testing.T) {
	versions := []manifest.Version{"1.0.0", "1.10.0", "1.2.0", "v1.2.0", "2.0.0-rc1", "spring", "autumn"}
	actions := []ledger.Action{ledger.ReleaseApprove, ledger.ReleaseApprove, ledger.ReleaseApprove, ledger.ReleaseReject, ledger.ReleaseQuarantine, ledger.ReleaseReinstate, ledger.ReleaseRevoke, ledger.ReleaseFlag, ledger.ReleaseClear}
	rapid.Check(t, func(t *rapid.T) {
		index := newReleaseIndex()
		rows := make([]model.Release, len(versions))
		for step := range int64(80) {
			i := rapid.IntRange(0, len(versions)-1).Draw(t, "release")
			e := ledger.Entry{Index: step + 1, Time: time.Unix(step, 0), Action: rapid.SampledFrom(actions).Draw(t, "action")}
			e.Release = &ledger.Release{Ref: manifest.Ref{Name: "com.Acme/notes", Version: versions[i]}, Digest: manifest.Digest{byte(i + 1)}}
			switch state := rows[i].State; {
			case state == "":
				e.Action, e.Submission = ledger.ReleaseSubmit, &ledger.Submission{Curated: i == 0}
			case e.Action == ledger.ReleaseApprove && state == ledger.Pending:
			case (e.Action == ledger.ReleaseFlag || e.Action == ledger.ReleaseClear) && state == ledger.Approved:
			case !slices.Contains(moves[e.Action].from, state):
				continue
			}
			rows[i].Apply(e)
			index.apply(e)

			var got, want []string
			best := model.Newest(rows)
			for i, row := range rows {
				if row.ApprovalEntry != 0 {
					want = append(want, fmt.Sprint(row.Ref, row.State, best != nil && best.Digest == row.Digest, i == 0))
				}
			}
			for _, hit := range index.search(catalogCursor{Filter: CatalogFilter{Withdrawn: true}}, len(rows)) {
				got = append(got, fmt.Sprint(hit.ref, hit.state(), hit.latest, hit.curated))
			}
			if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
				t.Fatalf("got %q, want %q", got, want)
			}
			submitted := slices.DeleteFunc(slices.Clone(rows), func(row model.Release) bool { return row.State == "" })
			slices.SortFunc(submitted, func(a, b model.Release) int { return int(a.Entry - b.Entry) })
			f := model.Filter{
				Name:  rapid.SampledFrom([]manifest.Name{"", "com.acme/NOTES"}).Draw(t, "name"),
				State: rapid.SampledFrom(append(phaseStates[:], "", "")).Draw(t, "state"), After: rapid.Int64Range(0, 10).Draw(t, "after"),
				Queued: rapid.Bool().Draw(t, "queued"),
			}
			kept := slices.DeleteFunc(submitted, func(row model.Release) bool {
				queued := row.State == ledger.Pending || row.State == ledger.Approved && row.Flagged
				return row.Entry <= f.After || f.State != "" && f.State != row.State || f.Queued && !queued
			})
			if got := index.list(f); !slices.Equal(got, kept) {
				t.Fatalf("%+v lists %v, want %v", f, got, kept)
			}
		}
	})
}

func TestCatalogAnswersWithoutItsSpools(t *testing.T) {
	f := newFixture(t)
	console := NewConsole(f.Registry)
	var names []manifest.Name
	for _, name := range []manifest.Name{"com.acme/mail", "com.acme/Zeta", "com.acme/alpha", "com.acme/notes"} {
		f.release(string(name) + "@1.0.0")
		names = append(names, name)
		slices.SortFunc(names, func(a, b manifest.Name) int { return strings.Compare(a.Lower(), b.Lower()) })
		hits, total, err := console.Search(t.Context(), model.Search{Text: "SEARCH acme"})
		if err != nil || total != len(names) || !slices.EqualFunc(hits, names, func(h model.Hit, name manifest.Name) bool { return h.Name == name && h.Tools == 1 }) {
			t.Fatalf("got %v, %v, want %s", hits, err, names)
		}
	}
	for _, q := range []model.Search{{Recent: true}, {}, {Recent: true}} {
		hits, _, err := console.Search(t.Context(), q)
		ordered := slices.IsSortedFunc(hits, func(a, b model.Hit) int {
			if order := b.UpdatedAt.Compare(a.UpdatedAt); q.Recent && order != 0 {
				return order
			}
			return strings.Compare(a.Name.Lower(), b.Name.Lower())
		})
		if err != nil || !ordered || len(slices.Compact(hits)) != len(names) {
			t.Errorf("%+v: got %v, %v", q, hits, err)
		}
	}
	answers := func() string {
		hits, _, err := console.Search(t.Context(), model.Search{Text: "zeta"})
		return fmt.Sprintf("%s %v", must(must(f.Catalog().Servers(t.Context(), CatalogQuery{})).Append(nil)), must(hits, err))
	}
	want := answers()
	f.catalog.close()
	if got := answers(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestListsBelieveNoRow(t *testing.T) {
	f := newFixture(t)
	f.release("com.acme/notes@1.0.0")
	must(f.Submit(t.Context(), push(f.key, "com.acme/notes@2.0.0", "Finds other notes.")))
	want := must(f.Releases(t.Context(), model.Filter{}))
	f.sql(`UPDATE releases SET state = 'approved', approval_entry = 3, version = version || '9'`)
	if got := must(f.Versions(t.Context(), "com.acme/notes")); len(got) != 1 || got[0].Release != want[0].Release {
		t.Errorf("the versions are %v", got)
	}
	if got := must(f.OCITags(t.Context(), "com.acme/notes")); !slices.Equal(got, []string{"1.0.0"}) {
		t.Errorf("the tags are %q", got)
	}
	if got := must(f.Releases(t.Context(), model.Filter{})); len(got) != 2 || !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := must(f.Releases(t.Context(), model.Filter{Queued: true})); !slices.Equal(got, want[1:]) {
		t.Errorf("the queue has %v, want %v", got, want[1:])
	}
}

func TestToolNamesAreFoundInTheSpool(t *testing.T) {
	f := newFixture(t)
	f.sql(`INSERT INTO tool_names SELECT 1, md5(n::text) FROM generate_series(1, 10000) n`)
	var tools toolNames
	tools.file.Dir = f.dir
	defer tools.file.Close()
	if err := f.journal.Read(t.Context(), func(v *journal.View) error { return tools.catchUp(t.Context(), v) }); err != nil || len(tools.runs) < 2 {
		t.Fatalf("got %d runs: %v", len(tools.runs), err)
	}
	var asked []string
	for n := 1; n <= 10000; n += 7 {
		asked = append(asked, fmt.Sprintf("%xz", md5.Sum(fmt.Append(nil, n))))
	}
	known := must(tools.near(asked))
	for _, tool := range asked {
		if matches := known.Check(tool); len(matches) != 1 || matches[0].Name+"z" != tool {
			t.Fatalf("%s: got %v", tool, matches)
		}
	}
}

func TestCatalogOutlastsNeitherAWithdrawalNorItsDatabase(t *testing.T) {
	f := newFixture(t)
	f.release("com.acme/notes@1.0.0")
	f.release("com.acme/mail@1.0.0")
	other := f.open(Options{DatabaseURL: f.postgres.URL()})
	get := func(name manifest.Name) error {
		_, err := other.Catalog().Record(t.Context(), name, CatalogFilter{})
		return err
	}
	must(f, get("com.acme/notes"))
	must(f.Rule(t.Context(), "test", ledger.ReleaseRevoke, model.Decision{Ref: ref("com.acme/notes"), Reason: "drill"}))
	time.Sleep(catalogLease)
	if refusal, ok := errors.AsType[*model.Error](get("com.acme/notes")); !ok || refusal.Code != model.NotFound {
		t.Errorf("after the revocation, got %v", refusal)
	}
	must(f, get("com.acme/mail"))
	other.db.Close()
	time.Sleep(catalogLease)
	if err := get("com.acme/mail"); err == nil || !strings.Contains(err.Error(), "closed pool") {
		t.Errorf("without the database, got %v", err)
	}
}
