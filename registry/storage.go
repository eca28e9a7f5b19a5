package registry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/migrations"
	"github.com/assay-mcp/assay/registry/internal/auth"
	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/pgserver"
	"github.com/assay-mcp/assay/registry/internal/reserve"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/registry/postgres"
)

// storage is where a registry keeps its data: the data folder, the database and the blobs.
type storage struct {
	dir dataDir
	log *slog.Logger
	// postgres is nil unless this process runs the private Postgres.
	postgres *pgserver.Server
	// slowDB is for the transactions that wait for the blobs.
	db, slowDB *pgxpool.Pool
	blobs      *oci.Store
	// remote is nil unless the blobs are in an outside OCI registry.
	remote *oci.Remote
	// journal and tokenSecret are set by load.
	journal     *journal.Journal
	tokenSecret []byte
}

func newStorage(o Options) *storage {
	return &storage{dir: dataDir{o.Dir, o.KMS, o.Origin}, log: o.Log}
}

// open opens the blobs and the database. The caller must call close, also after an error.
func (s *storage) open(ctx context.Context, o Options) (err error) {
	if o.Dir == "" {
		return model.Errorf(model.Invalid, "a registry needs a data folder")
	}
	if o.OCIRepository != "" {
		if s.blobs, s.remote, err = oci.OpenRemote(o.OCIRepository); err != nil {
			return model.Errorf(model.Invalid, "%v", err)
		}
	} else if s.blobs, err = oci.Open(s.dir.path("oci")); err != nil {
		return err
	}
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return err
	}
	if o.DatabaseURL != "" {
		return s.connect(ctx, o.DatabaseURL)
	}
	s.postgres, err = pgserver.Start(ctx, pgserver.Options{
		Dir: s.dir.path(postgresFolder), Bin: o.PostgresBin, Mirror: o.PostgresMirror, Log: s.log,
	})
	if err != nil {
		return err
	}
	return s.connect(ctx, s.postgres.URL())
}

func (s *storage) connect(ctx context.Context, url string) (err error) {
	s.db, err = postgres.Open(ctx, url, migrations.Up)
	if errors.Is(err, postgres.ErrURL) || errors.Is(err, postgres.ErrNotDurable) {
		return model.Errorf(model.Invalid, "%v", err)
	}
	if err != nil {
		return err
	}
	config := s.db.Config()
	// The job that attaches an approval holds two connections.
	config.MaxConns = max(config.MaxConns, 2)
	s.slowDB, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	return err
}

func (s *storage) close() error {
	for _, pool := range []*pgxpool.Pool{s.db, s.slowDB} {
		if pool != nil {
			pool.Close()
		}
	}
	if s.postgres != nil {
		return s.postgres.Stop()
	}
	return nil
}

// serve opens and starts the storage of a replica, and returns the reserve on its database's disk.
func (s *storage) serve(ctx context.Context, o Options) (reserve.Reserve, error) {
	start := func() error {
		if err := s.open(ctx, o); err != nil {
			return err
		}
		return s.start(ctx, o.NewAdminToken)
	}
	if o.DatabaseURL != "" || o.Dir == "" {
		err := start()
		return &reserve.Table{DB: s.db}, err
	}
	// The start may use the reserve, because a registry that cannot start cannot withdraw anything either.
	file := &reserve.File{Path: s.dir.path(reserveFile)}
	return file, file.Use(ctx, start)
}

// start is [storage.loadOrCreate] under a lock, so that replicas start one after another.
func (s *storage) start(ctx context.Context, newAdminToken bool) error {
	// The lock is held in the other pool, because db may allow only one connection.
	return postgres.Leased(ctx, s.slowDB, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, int64(startLock)); err != nil {
			return err
		}
		return s.loadOrCreate(ctx, newAdminToken)
	})
}

// loadOrCreate loads the registry's key, secret and origin, or creates them at the first start. The files are written
// before the ledger begins. A crash between the two leaves files that the next start uses.
func (s *storage) loadOrCreate(ctx context.Context, newAdminToken bool) error {
	if s.dir.has(trustFile) && !s.dir.has(FirstStartFile) {
		// A second ledger under the same key would be a fork, and would have none of the withdrawals.
		if err := s.requireLedger(ctx); err != nil {
			return err
		}
	}
	exists, err := journal.Exists(ctx, s.db, s.dir.path(seenFile))
	if err == nil && !exists {
		err = s.dir.create(ctx)
	}
	if err != nil {
		return err
	}
	if err := s.load(ctx, keyFile); err != nil {
		return err
	}
	if err := s.journal.Start(ctx); err != nil {
		return err
	}
	if err := os.RemoveAll(s.dir.path(FirstStartFile)); err != nil {
		return err
	}
	return s.writeAdminToken(ctx, newAdminToken)
}

func (s *storage) requireLedger(ctx context.Context) error {
	if found, err := journal.Exists(ctx, s.db, ""); err != nil || found {
		return err
	}
	return model.Errorf(model.Conflict, `%s is a registry's folder, and this database has no ledger; `+
		`give the database-url that it has run with, or "assay restore" a backup`, s.dir.root)
}

// load reads the data folder, and sets up the journal to sign with the key in the named file.
func (s *storage) load(ctx context.Context, key string) (err error) {
	j := &journal.Journal{DB: s.db, SlowDB: s.slowDB, SeenFile: s.dir.path(seenFile), Log: s.log}
	if j.Key, err = s.dir.readKey(ctx, key); err != nil {
		return err
	}
	if j.Anchor, err = s.dir.readAnchor(); err != nil {
		return err
	}
	if !hasKey(j.Anchor.Current(), j.Key) {
		return model.Errorf(model.Invalid,
			`%s is not a key in use in %s; copy both from one data folder, or finish an "assay rotate"`, key, trustFile)
	}
	if s.tokenSecret, err = s.dir.readSecret(); err != nil {
		return err
	}
	s.journal = j
	return s.dir.writeIfMissing(publicFile, j.Key.Identity().PEM(), 0o644)
}

// writeAdminToken writes the file before it commits the row. A crash between the two leaves no
// valid token, so the next start tries again.
func (s *storage) writeAdminToken(ctx context.Context, force bool) error {
	return pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error {
		var exists bool
		if err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM tokens)`).Scan(&exists); err != nil || exists && !force {
			return err
		}
		token, err := auth.NewTokens(tx, s.tokenSecret).Create(ctx, "admin", model.Admin, adminTokenLife)
		if err != nil {
			return err
		}
		if err := atomicwriter.WriteFile(s.dir.path("admin.token"), []byte(token.Secret+"\n"), 0o600); err != nil {
			return fmt.Errorf("cannot write the admin token: %w", err)
		}
		return nil
	})
}
