package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A filler writes a new registry's ledger, rows and blobs in bulk, as pushes and approvals would have.
// It needs no help from the product: it has the data folder, and so the registry's key. Every signature
// is real and "assay audit" passes, but nothing has been scanned.
type filler struct {
	ctx    context.Context
	dir    string
	tx     pgx.Tx
	key    *signing.Key
	anchor ledger.Anchor
	now    time.Time

	size      int64
	hashes    []tlog.Hash
	withdrawn ledger.Withdrawn
	// rows wait for the next flush, by table.
	rows map[string][][]any
	// err is the first failure. What follows it is never committed.
	err error
}

// tables has the columns of each, in an order that the foreign keys allow.
func tables() [][]string {
	return [][]string{
		{"ledger_entries", "idx", "data"},
		{"ledger_hashes", "idx", "hash"},
		{"publishers", "id", "state", "entry"},
		{"identities", "fingerprint", "publisher"},
		{"namespaces", "namespace", "publisher"},
		{"releases", "digest", "name", "version", "publisher", "state", "reason", "submitted_at", "updated_at",
			"submit_entry", "approval_entry", "setback_entry", "curated", "flagged"},
		{"tool_names", "approval_entry", "tool"},
	}
}

func openDatabase(ctx context.Context, dir string) (*pgx.Conn, error) {
	services := filepath.ToSlash(filepath.Join(dir, "postgres", "pg_service.conf"))
	return pgx.Connect(ctx, "service=assay servicefile='"+services+"'")
}

// awaitSummaries waits for the rows that fill leaves to the registry, so that no measurement runs beside that work.
func awaitSummaries(ctx context.Context, dir string) error {
	db, err := openDatabase(ctx, dir)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	const query = `SELECT (SELECT count(*) FROM release_summaries) >= (SELECT count(*) FROM releases)`
	for done := false; ; time.Sleep(time.Second) {
		if err := db.QueryRow(ctx, query).Scan(&done); err != nil || done {
			return err
		}
	}
}

// fill puts servers in the registry that runs on dir, which must be new.
func fill(ctx context.Context, dir string, servers int) error {
	db, err := openDatabase(ctx, dir)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	if err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		f := &filler{ctx: ctx, dir: dir, tx: tx, withdrawn: ledger.Withdrawn{}, rows: map[string][][]any{}}
		if f.begin(); f.err == nil {
			f.populate(servers)
			f.seal()
		}
		return f.err
	}); err != nil {
		return err
	}
	_, err = db.Exec(ctx, `VACUUM ANALYZE`)
	return err
}

func (f *filler) fail(err error) { f.err = cmp.Or(f.err, err) }

func (f *filler) bytes(data []byte, err error) []byte {
	f.fail(err)
	return data
}

func (f *filler) begin() {
	var err error
	f.key, err = signing.ParseKey(f.bytes(os.ReadFile(filepath.Join(f.dir, "registry.key"))), nil)
	f.fail(err)
	f.anchor, err = ledger.ParseAnchor(f.bytes(os.ReadFile(filepath.Join(f.dir, "trust.json"))))
	f.fail(err)
	var first []byte
	f.fail(f.tx.QueryRow(f.ctx, `SELECT data FROM ledger_entries, ledger_head WHERE idx = 0 FOR UPDATE`).Scan(&first))
	f.size, f.hashes = 1, []tlog.Hash{tlog.RecordHash(first)}
}

func (f *filler) ReadHashes(indexes []int64) (hashes []tlog.Hash, _ error) {
	for _, i := range indexes {
		hashes = append(hashes, f.hashes[i])
	}
	return hashes, nil
}

func (f *filler) insert(table string, values ...any) { f.rows[table] = append(f.rows[table], values) }

// log appends an entry, and returns its index.
func (f *filler) log(e ledger.Entry) int64 {
	e.Index, e.Time = f.size, f.now
	data := f.bytes(e.Encode())
	hashes, err := tlog.StoredHashes(e.Index, data, f)
	f.fail(err)
	for _, h := range hashes {
		f.insert("ledger_hashes", len(f.hashes), h[:])
		f.hashes = append(f.hashes, h)
	}
	f.insert("ledger_entries", e.Index, data)
	f.withdrawn.Apply(e)
	f.size++
	return e.Index
}

func (f *filler) blob(data []byte) manifest.Digest {
	digest := manifest.Sum(data)
	f.fail(os.WriteFile(filepath.Join(f.dir, "oci", "blobs", "sha256", digest.Hex()), data, 0o600))
	return digest
}

func (f *filler) flush() {
	for _, t := range tables() {
		if _, err := f.tx.CopyFrom(f.ctx, pgx.Identifier{t[0]}, t[1:], pgx.CopyFromRows(f.rows[t[0]])); err != nil {
			f.fail(fmt.Errorf("%s: %w", t[0], err))
		}
	}
	clear(f.rows)
}

func (f *filler) seal() {
	f.flush()
	root, err := tlog.TreeHash(f.size, f)
	f.fail(err)
	list := f.bytes(f.withdrawn.Encode())
	status := ledger.Status{Origin: f.anchor.Origin, Epoch: f.anchor.Epoch, Size: f.size, Root: manifest.Digest(root),
		Time: f.now, Withdrawn: manifest.Sum(list)}
	_, err = f.tx.Exec(f.ctx, `UPDATE ledger_head SET status = $1, withdrawn = $2`, f.bytes(status.Sign(f.key)), list)
	f.fail(err)
}
