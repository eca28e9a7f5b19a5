// Package registry is the service: it takes releases, has them reviewed, countersigns and withdraws them.
//
// [Open] starts it. Each decision is one transaction that also appends to the ledger. Rows only
// index that ledger: what a decision rests on is first proven against the signed head.
// Callers authenticate people and check their roles; the methods here take an [Actor] on trust.
package registry

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/pgserver"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify/scan"
)

const (
	connectTimeout    = 10 * time.Second
	defaultMaxPending = 1000
)

// Options configure a registry.
type Options struct {
	// Dir holds the key, the blobs and, without DatabaseURL, a private Postgres.
	Dir         string
	DatabaseURL string
	// OCIRepository is a place in an OCI registry for the blobs, as HOST/PATH.
	OCIRepository string
	// KMS names a key in a KMS, for the first start or a rotation to take instead of making one.
	KMS string
	// PostgresBin and PostgresMirror say where the private Postgres's programs come from.
	PostgresBin    string
	PostgresMirror string
	// Origin names the registry at its first start; the default is random. It never changes.
	Origin ledger.Origin
	// NewAdminToken writes a new admin.token, as the first start does.
	NewAdminToken bool
	Limits        manifest.Limits
	Scan          scan.Options
	// ReviewEverything holds also a release that differs only in its version.
	ReviewEverything bool
	// Approvers is how many distinct people approve a release that is held; the default is 1.
	Approvers int
	// MaxPending bounds each publisher's releases that wait for review; the default is 1,000.
	MaxPending int
	// Sigstore vouches for keyless signatures. Without it they are refused.
	Sigstore *trustroot.Source
	Webhook  Webhook
	Log      *slog.Logger
}

// A Registry is one replica of the service.
type Registry struct {
	options     Options
	postgres    *pgserver.Server
	db          *pgxpool.Pool
	blobs       *oci.Store
	journal     *journal.Journal
	tokenSecret []byte
	log         *slog.Logger
	scans       recentScans
	packages    packageCache
	mirror      *mirror
	catalog     *Catalog
	tools       toolNames
	// remote is nil unless the blobs are in an outside OCI registry.
	remote *oci.Remote
	// stopWork ends the work in the background, and waits for that.
	stopWork func()
}

// Open starts a registry. The first start makes its key and writes admin.token, trust.json and
// registry.pub in the folder. A later one refuses a database that has gone back.
func Open(ctx context.Context, o Options) (*Registry, error) {
	var webhookKey []byte
	if o.Webhook.URL != "" {
		var err error
		if webhookKey, err = o.Webhook.key(); err != nil {
			return nil, err
		}
	}
	r := newRegistry(o)
	err := r.openStorage(ctx)
	if err == nil {
		err = r.establish(ctx)
	}
	if err != nil {
		return nil, errors.Join(public(err), r.Close())
	}
	// A damaged ledger fails each request that needs it, and must not keep an audit from saying why.
	if _, err := r.follow(ctx); err != nil {
		r.log.Error("cannot read the whole ledger", "error", err)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	r.stopWork = func() { cancel(); workers.Wait() }
	workers.Go(func() { r.prepare(ctx) })
	if webhookKey != nil {
		workers.Go(func() {
			r.work(ctx, webhooks, func(ctx context.Context, e ledger.Entry) error { return r.send(ctx, webhookKey, e) })
		})
	}
	if r.remote != nil {
		workers.Go(func() { r.work(ctx, attachments, r.reconcile) })
	}
	return r, nil
}

func newRegistry(o Options) *Registry {
	o.Limits, o.Approvers, o.MaxPending = o.Limits.WithDefaults(), max(o.Approvers, 1), cmp.Or(o.MaxPending, defaultMaxPending)
	r := &Registry{options: o, log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)), mirror: newMirror(), stopWork: func() {}}
	r.catalog, r.tools.file.Dir = newCatalog(r), o.Dir
	return r
}

// Close stops the registry, and its private Postgres.
func (r *Registry) Close() error {
	r.stopWork()
	r.catalog.close()
	r.tools.file.Close()
	if r.db != nil {
		r.db.Close()
	}
	if r.postgres != nil {
		return r.postgres.Stop()
	}
	return nil
}

// Anchor returns the registry's trust.json.
func (r *Registry) Anchor() ledger.Anchor { return r.journal.Anchor }

// Limits returns the limits on a manifest.
func (r *Registry) Limits() manifest.Limits { return r.options.Limits }

// Ready reports whether the database answers, and holds the ledger that this replica knows.
func (r *Registry) Ready(ctx context.Context) error {
	return public(r.journal.Read(ctx, func(*journal.View) error { return nil }))
}

// read returns what f finds in one snapshot.
func read[T any](ctx context.Context, r *Registry, f func(*journal.View) (T, error)) (result T, err error) {
	err = r.journal.Read(ctx, func(v *journal.View) (err error) {
		result, err = f(v)
		return err
	})
	return result, public(err)
}

// write commits what f does, or nothing. Its result means nothing if there is an error.
func write[T any](ctx context.Context, r *Registry, f func(*journal.Write) (T, error)) (result T, err error) {
	err = r.journal.Write(ctx, func(w *journal.Write) (err error) {
		result, err = f(w)
		return err
	})
	return result, public(err)
}

var errDryRun = errors.New("dry run")

// writeUnless is [write], except that a dry run rolls the transaction back and keeps the result.
func writeUnless[T any](ctx context.Context, r *Registry, dryRun bool, f func(*journal.Write) (T, error)) (T, error) {
	result, err := write(ctx, r, func(w *journal.Write) (T, error) {
		result, err := f(w)
		if err == nil && dryRun {
			err = errDryRun
		}
		return result, err
	})
	if errors.Is(err, errDryRun) {
		err = nil
	}
	return result, err
}
