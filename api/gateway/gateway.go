// Package gateway serves many pinned MCP servers at one Streamable HTTP endpoint. It is not supported API.
//
// [New] makes a [guard.Guard] for each pin. The guards decide what a client sees and may call, exactly as
// they do for a single server. The gateway adds what many servers and many people need: a prefix for each
// server's names, translation between the two eras of MCP, principals, and quotas.
//
// Every server is used with the gateway's own credentials, whoever the principal is.
// docs/gateway.md is the manual.
package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
)

// Options configure a [Gateway]. A zero field takes its default.
type Options struct {
	// Guard configures each server's guard.
	Guard guard.Options
	// Policy may be nil.
	Policy *policy.Policy
	// Aliases replace the default prefixes of these servers.
	Aliases map[manifest.Name]string
	// Without OIDC, the gateway serves only this machine.
	OIDC OIDC
	// Origins are those of the web pages that may call the gateway.
	Origins []string
	// DatabaseURL names the Postgres database that several instances share. Without it, there is one instance.
	DatabaseURL string
	// MaxConnections bounds the processes and sessions of servers. The default is 256, or 8 for each pin
	// if that is more.
	MaxConnections int
	// RequestsPerSecond limits each principal, who may send ten times as many in a burst. The default is
	// 100 with OIDC, and no limit without it.
	RequestsPerSecond int
}

// A Gateway is an [http.Handler] for /mcp, /healthz, /readyz and /metrics.
type Gateway struct {
	routes          *http.ServeMux
	servers         servers
	auth            *authenticator
	quota           *quota
	clients         *clients
	pool            *pool
	metrics         *Metrics
	maxMessageBytes int
	// listTimeout is defaultListTimeout, except in tests.
	listTimeout time.Duration
	// database is nil for a single instance.
	database *database

	// ctx ends with Close. serving ends with Drain or Close.
	ctx, serving  context.Context
	cancel, drain context.CancelFunc
	running       sync.WaitGroup
}

// New checks the pins, and starts no server yet. A pin that is refused is reported to Options.Guard.Notice
// and left out. New fails if all are refused. The caller must call [Gateway.Close].
func New(ctx context.Context, v *verify.Verifier, pins []lock.Pin, o Options) (_ *Gateway, err error) {
	if o.Guard.Notice == nil {
		o.Guard.Notice = func(string) {}
	}
	g := &Gateway{
		clients:         &clients{Max: maxClients, MaxPerOwner: maxClientsPerPrincipal},
		metrics:         NewMetrics(),
		maxMessageBytes: cmp.Or(o.Guard.MaxMessageBytes, mcp.DefaultMaxMessageBytes),
		listTimeout:     defaultListTimeout,
	}
	if g.auth, err = newAuthenticator(o.OIDC, o.Origins, o.Guard.Notice); err != nil {
		return nil, err
	}
	if g.servers, err = newServers(pins, o); err != nil {
		return nil, err
	}
	g.ctx, g.cancel = context.WithCancel(context.WithoutCancel(ctx))
	g.serving, g.drain = context.WithCancel(g.ctx)
	limit := cmp.Or(o.MaxConnections, max(256, 8*len(pins)))
	g.pool = &pool{
		ctx: g.ctx, clients: g.clients, timeout: cmp.Or(o.Guard.Timeout, 30*time.Second),
		limit: limit, principalLimit: limit, connections: map[connectionKey]*connection{},
	}
	if g.auth.issuer != nil {
		g.pool.principalLimit = max(limit/4, 2*len(pins))
		o.RequestsPerSecond = cmp.Or(o.RequestsPerSecond, 100)
	}
	g.quota = newQuota(o.RequestsPerSecond)
	o.Guard.Command, o.Guard.Policy = nil, o.Policy
	if o.Guard.PolicyState, err = g.openPolicyState(ctx, o); err == nil {
		err = g.servers.openGuards(ctx, v, pins, o.Guard, g.metrics)
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	g.servers.reportUnmatchedRules(o.Policy, o.Guard.Notice)
	g.metrics.gauge("assay_gateway_servers_usable", "Pinned servers that are not refused.", g.servers.usable)
	g.metrics.gauge("assay_gateway_connections", "Processes and sessions of servers.", g.pool.size)
	g.routes = http.NewServeMux()
	g.routes.HandleFunc("/mcp", g.serveMCP)
	g.routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	g.routes.HandleFunc("GET /readyz", g.serveReady)
	g.routes.HandleFunc("GET /metrics", g.serveMetrics)
	g.routes.HandleFunc("GET "+metadataPath, g.auth.serveMetadata)
	g.routes.HandleFunc("GET "+metadataPath+"/mcp", g.auth.serveMetadata)
	g.running.Go(g.maintain)
	return g, nil
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, req *http.Request) { g.routes.ServeHTTP(w, req) }

// A Server is a pin as clients know it.
type Server struct {
	Name manifest.Name `json:"name"`
	// Prefix and a dot come before the names of its tools and prompts.
	Prefix string `json:"prefix"`
	// Refused says why it may not be used now.
	Refused string `json:"refused,omitempty"`
}

// Servers returns the pins, in the order of their prefixes.
func (g *Gateway) Servers() []Server {
	all := make([]Server, len(g.servers))
	for i, s := range g.servers {
		all[i] = Server{Name: s.name, Prefix: s.prefix}
		if err := s.err(); err != nil {
			all[i].Refused = err.Error()
		}
	}
	return all
}

// serveReady names no server, because it asks for no token.
func (g *Gateway) serveReady(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	usable := g.servers.usable()
	ready := usable > 0 && g.serving.Err() == nil && (g.database == nil || g.database.ping(req.Context()) == nil)
	if !ready {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fmt.Fprintf(w, `{"ready":%t,"servers":%d,"usable":%d}`+"\n", ready, len(g.servers), usable)
}

// maintain ends idle sessions and connections. It also tells clients when a server is refused, may be
// used again, or has a new release.
func (g *Gateway) maintain() {
	wasRefused := make([]bool, len(g.servers))
	for {
		for i, s := range g.servers {
			upgraded, refused := s.upgraded.Swap(false), s.err() != nil
			if upgraded {
				g.pool.endShared(s)
			}
			if s.rulesChanged.Swap(false) || upgraded || refused != wasRefused[i] {
				broadcast(g.clients.All(), s, listChanges...)
			}
			wasRefused[i] = refused
		}
		g.clients.Expire()
		g.pool.expire()
		if !sleep(g.ctx, time.Second) {
			return
		}
	}
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Drain ends the streams that only wait for notifications, so that a shutdown has only calls to wait for.
func (g *Gateway) Drain() { g.drain() }

// Close ends every session and connection, and returns when the servers' processes have ended.
func (g *Gateway) Close() {
	g.cancel()
	g.running.Wait()
	g.pool.wait()
	var closing sync.WaitGroup
	for _, s := range g.servers {
		if s.guard != nil {
			closing.Go(s.guard.Close)
		}
	}
	closing.Wait()
	if g.database != nil {
		g.database.db.Close()
	}
}
