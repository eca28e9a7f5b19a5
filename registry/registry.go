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
	"log/slog"
	"sync"
	"time"

	"github.com/assay-mcp/assay/registry/catalog"
	"github.com/assay-mcp/assay/registry/internal/auth"
	"github.com/assay-mcp/assay/registry/internal/fleet"
	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/postgres"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify/scan"
)

const (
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
	// MinPackageAge is how long changed code waits before a publisher's package updates let it pass.
	// If it is 0, changed code always needs a person.
	MinPackageAge time.Duration
	// Advisories is a folder of OSV archives, or empty.
	Advisories string
	// ProvenanceRoot is the trusted root for packages' provenance. The default is Sigstore.
	ProvenanceRoot *trustroot.Source
	// Approvers is how many different people must approve a release that is held. The default is 1.
	Approvers int
	// MaxPending bounds how many releases of one publisher can wait for review. The default is 1,000.
	MaxPending int
	// Sigstore is the trusted root for keyless signatures. Without it they are refused.
	Sigstore *trustroot.Source
	Webhook  Webhook
	// FleetRetention is how long check-ins are kept. The default is 400 days.
	FleetRetention time.Duration
	Log            *slog.Logger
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
	Code       *Code
	Publishers *Publishers
	Allowlist  *Allowlist
	Org        *Org
	Catalog    *catalog.Catalog
	Tokens     Tokens
	Sessions   *auth.Sessions
	Fleet      *fleet.Inventory
	Requests   *fleet.Requests

	// Watchdog ends a caller's wait if the database hangs.
	Watchdog *postgres.Watchdog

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
	advisories, err := openAdvisories(o.Advisories)
	if err != nil {
		return nil, err
	}
	s := newStorage(o)
	room, err := s.serve(ctx, o)
	if err != nil {
		return nil, errors.Join(asRefusal(err), s.close())
	}

	l := newLedger(s.journal, room)
	r := &Registry{storage: s, Ledger: l, Tokens: Tokens{auth.NewTokens(s.db, s.tokenSecret), room}}
	r.Sessions = auth.NewSessions(s.db, r.Tokens.Tokens, room)
	r.Releases = &Releases{
		ledger: l, blobs: s.blobs, remote: s.remote, webhook: webhookKey != nil,
		sigstore: sigstore{o.Sigstore, o.Dir, o.Log},
	}
	summaries := &summaries{db: s.db, key: r.Sessions.Key("release summaries")}
	r.Code = newCode(r.Releases, summaries, advisories, o)
	r.Publishers = &Publishers{ledger: l, releases: r.Releases, code: r.Code, shown: lastShown{s.db}}
	r.Allowlist = &Allowlist{ledger: l, releases: r.Releases, publishers: r.Publishers}
	r.Org = &Org{ledger: l}
	r.Reviews = &Reviews{ledger: l, org: r.Org, releases: r.Releases, code: r.Code, shown: lastShown{s.db}, options: o}
	r.Reviews.tools.file.Dir = o.Dir
	r.Fleet = fleet.NewInventory(fleet.Options{
		DB: s.db, Retention: o.FleetRetention, Policy: r.Org.fleetPolicy, Label: r.Code.labelReported, Log: o.Log,
	})
	r.Requests = &fleet.Requests{DB: s.db}
	r.Watchdog = &postgres.Watchdog{DB: s.db, Query: `SELECT FROM ledger_head`, Log: o.Log}
	r.Catalog = catalog.New(catalog.Options{
		Dir: o.Dir, Origin: r.Anchor().Origin, Index: l.state.Releases, Blobs: s.blobs, Log: o.Log,
		DB: s.db, KnownSize: s.journal.Size, CatchUp: l.catchUp,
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
	workers.Go(func() { summaries.fill(ctx, s.blobs, o.Log) })
	workers.Go(func() { r.Fleet.Maintain(ctx) })
	// This only makes the first review faster. A review loads the names itself, and reports any error.
	workers.Go(func() { _ = s.journal.Read(ctx, func(v *journal.View) error { return r.Reviews.tools.load(ctx, v) }) })
	workers.Go(func() { room.Watch(ctx, s.db) })
	if o.MinPackageAge > 0 {
		workers.Go(func() { r.Reviews.approveWhenOld(ctx) })
	}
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
