// Package registry is the service that takes releases, has them reviewed, countersigns them and withdraws them.
//
// [Open] starts one replica, and the fields of [Registry] lead to its parts. Each decision is one transaction that
// also appends to the ledger. Database rows are only an index of that ledger: whatever a decision depends on is first
// proven against the signed head. [Backup], [Restore], [Recover], [Rotate] and [StartEpoch] work without serving.
//
// The caller authenticates people and checks their roles; this package believes the [model.Actor] that it is given.
// The Go names here are not supported API.
package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/migrations"
	"github.com/assay-mcp/assay/registry/catalog"
	"github.com/assay-mcp/assay/registry/internal/auth"
	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/pgserver"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify/scan"
)

const (
	connectTimeout    = 10 * time.Second
	defaultMaxPending = 1000
	adminTokenLife    = 365 * 24 * time.Hour
	// startLock is the advisory lock under which replicas start one after another.
	startLock = 0x61737361795f3031
)

// Options configure a registry.
type Options struct {
	// Dir holds the key, the blobs and, without DatabaseURL, a private Postgres.
	Dir         string
	DatabaseURL string
	// OCIRepository, as HOST/PATH, keeps the blobs in an OCI registry instead.
	OCIRepository string
	// KMS names a key in a KMS, which the first start or a rotation uses instead of generating one.
	KMS string
	// PostgresBin and PostgresMirror say where the private Postgres's programs come from.
	PostgresBin    string
	PostgresMirror string
	// Origin names the registry at its first start, and never changes. The default is random.
	Origin ledger.Origin
	// NewAdminToken writes a new admin.token, as the first start does.
	NewAdminToken bool
	Limits        manifest.Limits
	Scan          scan.Options
	// ReviewEverything also holds a release for review if only its version has changed.
	ReviewEverything bool
	// Approvers is how many different people must approve a release that is held. The default is 1.
	Approvers int
	// MaxPending bounds how many releases of one publisher can wait for review. The default is 1,000.
	MaxPending int
	// Sigstore is the trusted root for keyless signatures. Without it they are refused.
	Sigstore *trustroot.Source
	Webhook  Webhook
	Log      *slog.Logger
}

func (o Options) withDefaults() Options {
	o.Limits = o.Limits.WithDefaults()
	o.Approvers = max(o.Approvers, 1)
	o.MaxPending = cmp.Or(o.MaxPending, defaultMaxPending)
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	return o
}

// A Registry is one replica of the service. It and its parts are safe for concurrent use.
type Registry struct {
	Ledger     *Ledger
	Releases   *Releases
	Reviews    *Reviews
	Publishers *Publishers
	Allowlist  *Allowlist
	Catalog    *catalog.Catalog
	Tokens     *auth.Tokens
	Sessions   *auth.Sessions

	storage *storage
	// stopWorkers ends the background work, and waits for it.
	stopWorkers func()
}

// Open starts a registry. The first start generates its key, and writes admin.token, trust.json and
// registry.pub in the data folder. A later start refuses a database that is older than the one it last saw.
func Open(ctx context.Context, o Options) (*Registry, error) {
	o = o.withDefaults()
	webhookKey, err := o.Webhook.key()
	if err != nil {
		return nil, err
	}
	s := newStorage(o)
	if err = s.open(ctx, o); err == nil {
		err = s.start(ctx, o.NewAdminToken)
	}
	if err != nil {
		return nil, errors.Join(asRefusal(err), s.close())
	}

	l := newLedger(s.journal)
	r := &Registry{storage: s, Ledger: l, Tokens: auth.NewTokens(s.db, s.tokenSecret)}
	r.Sessions = auth.NewSessions(s.db, r.Tokens)
	r.Releases = &Releases{
		ledger: l, blobs: s.blobs, remote: s.remote, sigstore: sigstore{o.Sigstore, o.Dir}, webhook: webhookKey != nil,
	}
	r.Publishers = &Publishers{ledger: l, releases: r.Releases}
	r.Allowlist = &Allowlist{ledger: l, releases: r.Releases, publishers: r.Publishers}
	r.Reviews = &Reviews{ledger: l, releases: r.Releases, options: o}
	r.Reviews.tools.file.Dir = o.Dir
	r.Catalog = catalog.New(catalog.Options{
		Dir: o.Dir, Origin: r.Anchor().Origin, Index: l.state.Releases, Blobs: s.blobs, Log: o.Log,
		KnownSize: s.journal.Size, CatchUp: l.catchUp,
	})
	// A damaged ledger fails each request that needs it, but the registry starts, so that an audit can say why.
	if _, err := l.catchUp(ctx); err != nil {
		o.Log.Error("cannot read the whole ledger", "error", err)
	}

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	r.stopWorkers = func() {
		cancel()
		workers.Wait()
	}
	workers.Go(func() { r.Catalog.Prerender(ctx) })
	// This only makes the first review faster. A review loads the names itself, and reports any error.
	workers.Go(func() { _ = s.journal.Read(ctx, func(v *journal.View) error { return r.Reviews.tools.load(ctx, v) }) })
	if webhookKey != nil {
		workers.Go(func() { webhooks.work(ctx, l, webhookSender{o.Webhook.URL, webhookKey, r.Anchor()}.send) })
	}
	if s.remote != nil {
		workers.Go(func() { attachments.work(ctx, l, r.Releases.syncAttachment) })
	}
	return r, nil
}

// Close stops the registry and its private Postgres.
func (r *Registry) Close() error {
	r.stopWorkers()
	r.Catalog.Close()
	r.Reviews.tools.file.Close()
	return r.storage.close()
}

// Anchor returns the registry's trust.json.
func (r *Registry) Anchor() ledger.Anchor { return r.Ledger.journal.Anchor }

// Limits returns the limits on a manifest.
func (r *Registry) Limits() manifest.Limits { return r.Reviews.options.Limits }

// storage is where a registry keeps its data: the data folder, the database and the blobs.
type storage struct {
	dir dataDir
	log *slog.Logger
	// postgres is nil unless this process runs the private Postgres.
	postgres *pgserver.Server
	db       *pgxpool.Pool
	blobs    *oci.Store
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

func (s *storage) connect(ctx context.Context, url string) error {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The library's message repeats the URL, and cannot hide the password in one that it cannot parse.
		return model.Errorf(model.Invalid,
			"the database URL is malformed; want postgres://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)
	// Without a ping, a connection from before a restart of Postgres would fail its first request.
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
	if s.db, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config); err != nil {
		return err
	}
	var durability string
	if err := s.db.QueryRow(ctx, `SHOW synchronous_commit`).Scan(&durability); err != nil {
		return fmt.Errorf("cannot reach the database: %w", err)
	}
	if durability == "off" {
		return model.Errorf(model.Invalid,
			"the database has synchronous_commit off, so a crash could undo an acknowledged revocation; turn it on")
	}
	db := stdlib.OpenDB(*config.ConnConfig)
	defer db.Close()
	return migrations.Up(ctx, db)
}

func (s *storage) close() error {
	if s.db != nil {
		s.db.Close()
	}
	if s.postgres != nil {
		return s.postgres.Stop()
	}
	return nil
}

// start loads the registry's key, secret and origin, or creates them at the first start. The files are written
// before the ledger begins. A crash between the two leaves files that the next start uses.
func (s *storage) start(ctx context.Context, newAdminToken bool) error {
	conn, err := pgx.ConnectConfig(ctx, s.db.Config().ConnConfig)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, `SELECT pg_advisory_lock($1)`, int64(startLock)); err != nil {
		return err
	}
	if s.dir.has(trustFile) && !s.dir.has(firstStartFile) {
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
	if err := os.RemoveAll(s.dir.path(firstStartFile)); err != nil {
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
	j := &journal.Journal{DB: s.db, SeenFile: s.dir.path(seenFile), Log: s.log}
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
