package registry

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

func wantHits(t *testing.T, r *Registry, q model.Search, want string) {
	t.Helper()
	result, err := r.Catalog.Search(t.Context(), q)
	var got []string
	for _, hit := range result.Hits {
		got = append(got, strings.TrimPrefix(hit.Ref.String(), "com.acme/"))
	}
	if err != nil || strings.Join(got, " ") != want {
		t.Errorf("%.80q finds %q (%v), want %q", q.Text, got, err, want)
	}
}

func TestSearch(t *testing.T) {
	f := newFixture(t)
	ctx := t.Context()
	for _, r := range [][2]string{
		{"notes@1.0.0", "Reads old diaries."}, {"notes@2.0.0", "Read a file from the disk, with readLines."},
		{"PostgreSQL@1", "A file can be read. Поиск 搜索笔记"},
	} {
		must(f.Reviews.Submit(ctx, push(f.key, "com.acme/"+r[0], r[1])))
		must(f.Reviews.Approve(ctx, "test", model.ApprovalRequest{Ref: ref("com.acme/" + r[0]), Waive: "test data"}))
	}
	must(f.Reviews.Submit(ctx, push(f.key, "com.acme/notes@3.0.0", "Unannounced.")))
	const both = "notes@2.0.0 PostgreSQL@1"
	for text, want := range map[string]string{
		"": both, "FILE rea": both, `"read a file"`: "notes@2.0.0", "“a file can”": "PostgreSQL@1", `"a fil"`: "",
		`"file from`: "notes@2.0.0", "sql": "PostgreSQL@1", "lines": "notes@2.0.0", "com.acme/no": "notes@2.0.0",
		"поиск": "PostgreSQL@1", "笔记": "PostgreSQL@1", "记笔": "", "diaries": "", "unannounced": "",
		"com.acme/Notes@1.0.0": "notes@1.0.0", "com.acme/notes@3.0.0": "",
		`' & ! \ :*`:    "",
		"disk\x00\xff'": "notes@2.0.0",
		"read a file from the disk with notes acme search": "notes@2.0.0",
	} {
		wantHits(t, f.Registry, model.Search{Text: text}, want)
	}
	_, err := f.Catalog.Search(ctx, model.Search{Text: strings.Repeat("a ", 300)})
	refused(t, err, model.Invalid, "the limit is 500")

	revoke := func(release string) {
		must(f.Reviews.Decide(ctx, "test", ledger.ReleaseRevoke, model.Decision{Ref: ref(release), Reason: "drill"}))
	}
	revoke("com.acme/notes@2.0.0")
	revoke("com.acme/PostgreSQL@1")
	wantHits(t, f.Registry, model.Search{Text: "file"}, "")
	wantHits(t, f.Registry, model.Search{Text: "diaries"}, "notes@1.0.0")
	wantHits(t, f.Registry, model.Search{Withdrawn: true}, "PostgreSQL@1")

	f.sql(`UPDATE catalog_search SET withdrawn = false;
		INSERT INTO catalog_search VALUES ('com.acme/forged', 1, 'acme', false, false, 0, 'file')`)
	wantHits(t, f.Registry, model.Search{Text: "file"}, "")
	if total := must(f.Catalog.Search(ctx, model.Search{})).Total; total != 1 {
		t.Errorf("the catalog counts %d servers", total)
	}

	// A database from before the table existed has no rows in it either.
	f.sql(`DELETE FROM catalog_search`)
	wantHits(t, f.open(Options{DatabaseURL: f.storage.postgres.URL()}), model.Search{Text: "diaries"}, "notes@1.0.0")
}

func TestSearchNeedsNoSuperuser(t *testing.T) {
	host := newFixture(t)
	host.sql(`CREATE ROLE tenant LOGIN PASSWORD 'tenant'`)
	host.sql(`CREATE DATABASE tenant OWNER tenant`)
	config := must(pgconn.ParseConfig(host.storage.postgres.URL()))
	f := &fixture{t: t, dir: t.TempDir()}
	f.Registry = f.open(Options{
		DatabaseURL: fmt.Sprintf("host='%s' port=%d user=tenant password=tenant dbname=tenant", config.Host,
			config.Port),
	})
	f.key = f.enrol("acme", "com.acme")
	f.release("com.acme/notes@1.0.0")
	wantHits(t, f.Registry, model.Search{Text: "note"}, "notes@1.0.0")
}

func TestAuditFindsEditedSearchRowsAndRecoverRepairsThem(t *testing.T) {
	f := newFixture(t)
	f.release("com.acme/notes@1.0.0")
	f.release("com.acme/wiki@1.0.0")
	options := Options{Dir: f.dir, DatabaseURL: f.storage.postgres.URL()}
	var saved bytes.Buffer
	must(Backup(t.Context(), options, &saved))
	const notes, differs = ` WHERE name = 'com.acme/notes'`, "row for com.acme/notes is not"
	for damage, want := range map[string]string{
		`UPDATE catalog_search SET words = ''` + notes:                                     differs,
		`UPDATE catalog_search SET withdrawn = true, entry = 999` + notes:                  differs,
		`DELETE FROM catalog_search` + notes:                                               differs,
		`INSERT INTO catalog_search VALUES ('a.b/c', 1, 'acme', false, false, 0, 'notes')`: "has 3 rows",
	} {
		f.audited()
		f.sql(damage)
		if got := must(f.Audit(t.Context())).Problems; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("after %s the audit finds %q", damage, got)
		}
		// The replica keeps running.
		must(Recover(t.Context(), options, bytes.NewReader(saved.Bytes())))
		wantHits(t, f.Registry, model.Search{Text: "notes"}, "notes@1.0.0")
	}

	// This is the row of a server whose manifest was damaged, and has been published again.
	f.sql(`UPDATE catalog_search SET words = '', entry = entry - 1` + notes)
	f.audited()
	wantHits(t, f.Registry, model.Search{Text: "notes"}, "notes@1.0.0")
}
