// Package gateway serves many pinned MCP servers at one Streamable HTTP endpoint. docs/gateway.md
// is its manual.
//
// [New] makes a [guard.Guard] for each pin, so what a client is shown and may call is decided as
// for one server. The gateway adds who is calling, a policy across servers, and the translation
// between a client's era and a server's. Every server is used with the gateway's own credentials.
package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/policy"
)

// Options configure a [Gateway]. A zero field takes its default.
type Options struct {
	// Guard is for each server's guard.
	Guard guard.Options
	// Policy may be nil.
	Policy *policy.Policy
	// Aliases replace what would stand before these servers' names.
	Aliases map[manifest.Name]string
	// Without OIDC, only this machine is served.
	OIDC OIDC
	// Origins are those of the web pages that may call.
	Origins []string
	// DatabaseURL names the Postgres that several instances share. Without it, there is one instance.
	DatabaseURL string
	// MaxConnections bounds the processes and sessions of servers; 256, or 8 for each pin if that is more.
	MaxConnections int
	// RequestsPerSecond limits each principal, who may send ten times as many at once; 100 with
	// OIDC, and otherwise no limit.
	RequestsPerSecond int
}

// A Gateway is an [http.Handler] for /mcp, /healthz, /readyz and /metrics.
type Gateway struct {
	routes          *http.ServeMux
	servers         []*server
	door            *door
	quota           *quota
	clients         *clientTable
	pool            *pool
	metrics         *Metrics
	maxMessageBytes int
	// gatherWait is the constant, except in tests.
	gatherWait time.Duration

	policy      *policy.Policy
	policyState guard.PolicyState
	// database is nil for a single instance.
	database *database

	// serving ends with Drain, and cancel ends everything.
	serving       context.Context
	drain, cancel context.CancelFunc
	running       sync.WaitGroup
}

// maxSpent bounds the confirmations that a single instance remembers.
const maxSpent = 100_000

// New checks the pins and starts no server yet. A pin that is refused is reported to
// Options.Guard.Notice and left out, unless all are. The caller must call [Gateway.Close].
func New(ctx context.Context, v *verify.Verifier, pins []lock.Pin, o Options) (_ *Gateway, err error) {
	if o.Guard.Notice == nil {
		o.Guard.Notice = func(string) {}
	}
	g := &Gateway{policy: o.Policy, metrics: NewMetrics(), maxMessageBytes: o.Guard.MaxMessageBytes, gatherWait: gatherWait}
	if g.door, err = newDoor(o.OIDC, o.Origins, o.Guard.Notice); err != nil {
		return nil, err
	}
	if g.servers, err = newServers(pins, o); err != nil {
		return nil, err
	}
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	g.serving, g.drain = context.WithCancel(life)
	limit := cmp.Or(o.MaxConnections, max(256, 8*len(pins)))
	g.cancel, g.clients = cancel, &clientTable{ctx: life, sees: g.sees, shows: g.shows, all: map[clientKey]*client{}}
	g.pool = &pool{ctx: life, clients: g.clients, timeout: cmp.Or(o.Guard.Timeout, 30*time.Second), limit: limit, share: limit, links: map[linkKey]*link{}}
	if g.door.issuer != nil {
		g.pool.share, o.RequestsPerSecond = max(limit/4, 2*len(pins)), cmp.Or(o.RequestsPerSecond, 100)
	}
	g.quota = newQuota(o.RequestsPerSecond)
	if err = g.openStore(ctx, o); err == nil {
		err = g.openGuards(ctx, v, pins, o.Guard)
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	g.strays(o.Guard.Notice)
	g.metrics.gauge("assay_gateway_servers_usable", "Pinned servers that are not refused.", g.usable)
	g.metrics.gauge("assay_gateway_connections", "Processes and sessions of servers.", g.pool.size)
	g.routes = http.NewServeMux()
	g.routes.HandleFunc("/mcp", g.serveMCP)
	g.routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	g.routes.HandleFunc("GET /readyz", g.serveReady)
	g.routes.HandleFunc("GET /metrics", g.serveMetrics)
	g.routes.HandleFunc("GET "+metadataPath, g.door.serveMetadata)
	g.routes.HandleFunc("GET "+metadataPath+"/mcp", g.door.serveMetadata)
	g.running.Go(func() { g.tend(life) })
	return g, nil
}

func (g *Gateway) openStore(ctx context.Context, o Options) (err error) {
	// A key that dies with the process keeps a restart from making spent states good again.
	key, spent := []byte(rand.Text()+rand.Text()), policy.NewMemoryStore(maxSpent)
	g.policyState.Risks = &localExposure{labels: map[string]labelled{}}
	if o.DatabaseURL != "" {
		if g.database, key, err = openDatabase(ctx, o.DatabaseURL, o.Guard.Notice); err != nil {
			return err
		}
		spent, g.policyState.Risks = g.database, g.database
	}
	g.policyState.Confirmer, err = policy.NewConfirmer(key, spent)
	return err
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, req *http.Request) { g.routes.ServeHTTP(w, req) }

// serveReady names no server, since it asks for no token.
func (g *Gateway) serveReady(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	usable := g.usable()
	ready := usable > 0 && g.serving.Err() == nil && (g.database == nil || g.database.ping(req.Context()) == nil)
	if !ready {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fmt.Fprintf(w, `{"ready":%t,"servers":%d,"usable":%d}`+"\n", ready, len(g.servers), usable)
}

// Drain ends the streams that only wait for news, so that a server's shutdown waits for calls alone.
func (g *Gateway) Drain() { g.drain() }

// Close ends every client and server, and returns when the processes that it started have ended.
func (g *Gateway) Close() {
	g.cancel()
	g.running.Wait()
	g.pool.wait()
	var all sync.WaitGroup
	for _, s := range g.servers {
		if s.guard != nil {
			all.Go(s.guard.Close)
		}
	}
	if all.Wait(); g.database != nil {
		g.database.close()
	}
}
