package registry

import (
	"crypto/md5"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/registry/catalog"
	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/spool"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func TestCatalogAnswersWithoutItsSpools(t *testing.T) {
	f := newFixture(t)
	var names []manifest.Name
	for _, name := range []manifest.Name{"com.acme/mail", "com.acme/Zeta", "com.acme/alpha", "com.acme/notes"} {
		f.release(string(name) + "@1.0.0")
		names = append(names, name)
		slices.SortFunc(names, func(a, b manifest.Name) int { return strings.Compare(a.Lower(), b.Lower()) })
		found, err := f.Catalog.Search(t.Context(), model.Search{Text: "SEARCH acme"})
		hits, total := found.Hits, found.Total
		if err != nil || total != len(names) || !slices.EqualFunc(hits, names,
			func(h model.Hit, name manifest.Name) bool { return h.Name == name && h.Tools == 1 }) {
			t.Fatalf("got %v, %v, want %s", hits, err, names)
		}
	}
	for _, q := range []model.Search{{Recent: true}, {}, {Recent: true}} {
		found, err := f.Catalog.Search(t.Context(), q)
		hits := found.Hits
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
		hits, err := f.Catalog.Search(t.Context(), model.Search{Text: "zeta"})
		return fmt.Sprintf("%s %v", must(must(f.Catalog.Servers(t.Context(), catalog.Query{})).Append(nil)),
			must(hits, err))
	}
	want := answers()
	f.Catalog.Close()
	if got := answers(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestListsIgnoreEditedRows(t *testing.T) {
	f := newFixture(t)
	f.release("com.acme/notes@1.0.0")
	must(f.Reviews.Submit(t.Context(), push(f.key, "com.acme/notes@2.0.0", "Finds other notes.")))
	want := must(f.Releases.List(t.Context(), model.Filter{}))
	f.sql(`UPDATE releases SET state = 'approved', approval_entry = 3, version = version || '9'`)
	if got := must(f.Releases.Versions(t.Context(), "com.acme/notes")); len(got) != 1 ||
		got[0].Release != want[0].Release {
		t.Errorf("the versions are %v", got)
	}
	if got := must(f.Releases.OCITags(t.Context(), "com.acme/notes")); !slices.Equal(got, []string{"1.0.0"}) {
		t.Errorf("the tags are %q", got)
	}
	if got := must(f.Releases.List(t.Context(), model.Filter{})); len(got) != 2 || !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := must(f.Releases.List(t.Context(), model.Filter{Queued: true})); !slices.Equal(got, want[1:]) {
		t.Errorf("the queue has %v, want %v", got, want[1:])
	}
}

func TestToolNamesAreFoundInTheSpool(t *testing.T) {
	f := newFixture(t)
	f.sql(`INSERT INTO tool_names SELECT 1, md5(n::text) FROM generate_series(1, 10000) n`)
	var tools toolNames
	tools.file.Dir = f.dir
	defer tools.file.Close()
	if err := f.storage.journal.Read(t.Context(), func(v *journal.View) error {
		return tools.load(t.Context(), v)
	}); err != nil {
		t.Fatal(err)
	}
	tools.spool()
	// More names give most buckets enough parts to be joined. The first names must outlast that.
	for range maxSpans {
		for n := range 5000 {
			tools.recent.Add(fmt.Sprintf("%x", md5.Sum(fmt.Append(nil, -n))))
		}
		tools.spool()
	}
	tools.join()
	if slices.ContainsFunc(tools.spooled[:], func(spans []spool.Span) bool { return len(spans) > maxSpans }) {
		t.Error("a bucket's parts were not joined")
	}
	var asked []string
	for n := 1; n <= 10000; n += 7 {
		asked = append(asked, fmt.Sprintf("%xz", md5.Sum(fmt.Append(nil, n))))
	}
	known := must(tools.similarTo(asked))
	for _, tool := range asked {
		if matches := known.Check(tool); len(matches) != 1 || matches[0].Name+"z" != tool {
			t.Fatalf("%s: got %v", tool, matches)
		}
	}
}

func TestCatalogSeesAnotherReplicasWithdrawalAndNeedsItsDatabase(t *testing.T) {
	const catalogMaxAge = 250 * time.Millisecond
	f := newFixture(t)
	f.release("com.acme/notes@1.0.0")
	f.release("com.acme/mail@1.0.0")
	other := f.open(Options{DatabaseURL: f.storage.postgres.URL()})
	get := func(name manifest.Name) error {
		_, err := other.Catalog.Record(t.Context(), name, catalog.Filter{})
		return err
	}
	must(f, get("com.acme/notes"))
	must(f.Reviews.Decide(t.Context(), "test", ledger.ReleaseRevoke,
		model.Decision{Ref: ref("com.acme/notes"), Reason: "drill"}))
	time.Sleep(catalogMaxAge)
	if refusal, ok := errors.AsType[*model.Error](get("com.acme/notes")); !ok || refusal.Code != model.NotFound {
		t.Errorf("after the revocation, got %v", refusal)
	}
	must(f, get("com.acme/mail"))
	other.storage.db.Close()
	time.Sleep(catalogMaxAge)
	if err := get("com.acme/mail"); err == nil || !strings.Contains(err.Error(), "closed pool") {
		t.Errorf("without the database, got %v", err)
	}
}
