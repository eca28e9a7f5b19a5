// Package gateway serves many pinned MCP servers at one Streamable HTTP endpoint. It is not supported API.
//
// [New] makes a [guard.Guard] for each pin. The guards decide what a client sees and may call, exactly as
// they do for a single server. The gateway adds what many servers and many people need: a prefix for each
// server's names, translation between the two eras of MCP, principals, and quotas.
//
// With OIDC, each principal has their own logins and data folders, unless the operator has shared a server.
// docs/gateway.md is the manual.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/await"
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
	Aliases   map[manifest.Name]string
	ToolNames ToolNames
	// Catalog says that pins are made without a person, and that there may be none.
	Catalog bool
	// Shared names the servers that all principals use with the gateway's own credentials and data.
	Shared []manifest.Name
	// NotSecret names variables that hold no credential, so a pin that passes them need not be shared.
	NotSecret []string
	// Without OIDC, the gateway serves only this machine.
	OIDC   OIDC
	Logins Logins
	// Origins are those of the web pages that may call the gateway.
	Origins []string
	// DatabaseURL names the Postgres database that several instances share. Without it, there is one instance.
	DatabaseURL string
	// MaxConnections bounds the processes and sessions of servers. By default there may be 16,384 remote sessions,
	// and 256 processes or 8 for each pin.
	MaxConnections int
	// RequestsPerSecond limits each principal, who may send ten times as many in a burst. The default is
	// 100 with OIDC, and no limit without it.
	RequestsPerSecond int
}

// checkNames refuses a setting for a server that is not pinned, which is likely to be a slip. A catalog may get that
// server later.
func (o *Options) checkNames(pins []lock.Pin) error {
	if len(pins) == 0 && !o.Catalog {
		return errors.New("nothing is pinned")
	}
	hasAlias := map[string]bool{}
	for name, alias := range o.Aliases {
		if hasAlias[name.Lower()] {
			return fmt.Errorf("%s has two aliases", name)
		}
		hasAlias[name.Lower()] = true
		if _, pinned := lock.Lookup(pins, name); !pinned && !o.Catalog {
			return fmt.Errorf("the alias %q is for %s, which is not pinned", alias, name)
		}
		if !aliasPattern.MatchString(alias) {
			return fmt.Errorf("the alias %.80q is not 1 to 64 letters, digits, hyphens and underscores", alias)
		}
	}
	for _, name := range o.Shared {
		if _, pinned := lock.Lookup(pins, name); !pinned && !o.Catalog {
			return fmt.Errorf("--shared names %.200s, which is not pinned", name)
		}
	}
	for name := range o.Logins.Clients {
		if _, pinned := lock.Lookup(pins, name); !pinned && !o.Catalog {
			return fmt.Errorf("--login-credentials names %.200s, which is not pinned", name)
		}
	}
	return nil
}

// A Gateway is an [http.Handler] for /mcp, /healthz, /readyz and /metrics.
type Gateway struct {
	routes          *http.ServeMux
	servers         *serverSet
	auth            *authenticator
	quota           *quota
	clients         *clients
	pool            *pool
	metrics         *Metrics
	maxMessageBytes int
	requestBudget   *mcp.Budget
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
		requestBudget:   mcp.NewBudget(),
		listTimeout:     defaultListTimeout,
	}
	if g.auth, err = newAuthenticator(o.OIDC, o.Origins, o.Guard.Notice); err != nil {
		return nil, err
	}
	if err := g.auth.applyTrust(v); err != nil {
		return nil, err
	}
	home, err := filepath.Abs(v.Home())
	if err != nil {
		return nil, err
	}
	g.ctx, g.cancel = context.WithCancel(context.WithoutCancel(ctx))
	g.serving, g.drain = context.WithCancel(g.ctx)
	g.servers = &serverSet{
		ctx: g.ctx, verifier: v, metrics: g.metrics, slots: make(chan struct{}, maxOpening),
		onChange: func(s *server) { broadcast(g.clients.All(), s, listChanges...) },
	}
	g.pool = &pool{
		ctx: g.ctx, clients: g.clients, timeout: cmp.Or(o.Guard.Timeout, 30*time.Second), servers: g.servers,
		limit: o.MaxConnections, auth: g.auth, home: home, connections: map[connectionKey]*connection{},
	}
	if g.auth.issuer != nil {
		o.RequestsPerSecond = cmp.Or(o.RequestsPerSecond, 100)
	}
	o.Guard.Budget, o.Guard.Began = mcp.NewBudget(), time.Now()
	g.quota = newQuota(o.RequestsPerSecond)
	if o.Guard.PolicyState, err = g.openPolicyState(ctx, o); err == nil {
		g.pool.logins, err = newLoginService(o.Logins, g.pool, g.database)
	}
	if err == nil {
		g.servers.options = o
		err = g.servers.start(ctx, pins)
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	g.servers.all().reportUnmatchedRules(o.Policy, o.Guard.Notice)
	usable := func() int { return g.servers.all().usable() }
	g.metrics.gauge("assay_gateway_servers_usable", "Pinned servers that are not refused.", usable)
	g.metrics.gauge("assay_gateway_connections", "Processes and sessions of servers.", g.pool.size)
	g.addRoutes()
	if g.pool.logins != nil {
		g.running.Go(func() { g.pool.logins.watchLogouts(g.ctx) })
	}
	g.running.Go(g.maintain)
	return g, nil
}

func (g *Gateway) addRoutes() {
	g.routes = http.NewServeMux()
	g.routes.HandleFunc("/mcp", g.serveMCP)
	g.routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	g.routes.HandleFunc("GET /readyz", g.serveReady)
	g.routes.HandleFunc("GET /metrics", g.serveMetrics)
	g.routes.HandleFunc("GET "+metadataPath, g.auth.serveMetadata)
	g.routes.HandleFunc("GET "+metadataPath+"/mcp", g.auth.serveMetadata)
	if g.pool.logins != nil {
		g.pool.logins.addRoutes(g.routes)
	}
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, req *http.Request) { g.routes.ServeHTTP(w, req) }

// SetPins replaces the pins, and must not be called after Close. Unchanged servers keep their sessions. If it fails, it
// has still taken all pins but those whose prefixes clash.
func (g *Gateway) SetPins(pins []lock.Pin) error { return g.servers.setPins(pins) }

// SetPolicy replaces [Options.Policy].
func (g *Gateway) SetPolicy(p *policy.Policy) {
	g.servers.setPolicy(p)
	g.servers.all().reportUnmatchedRules(p, g.servers.options.Guard.Notice)
}

// A Server is a pin as clients know it.
type Server struct {
	Name manifest.Name `json:"name"`
	// Prefix and a separator come before the names of its tools and prompts.
	Prefix string `json:"prefix"`
	// Refused says why it may not be used now.
	Refused string `json:"refused,omitempty"`
}

// Servers returns the pins, in the order of their prefixes.
func (g *Gateway) Servers() []Server {
	servers := g.servers.all()
	all := make([]Server, len(servers))
	for i, s := range servers {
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
	all := g.servers.all()
	usable := all.usable()
	ready := usable > 0 || len(all) == 0 && g.servers.options.Catalog
	ready = ready && g.serving.Err() == nil && (g.database == nil || g.database.ping(req.Context()) == nil)
	if !ready {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fmt.Fprintf(w, `{"ready":%t,"servers":%d,"usable":%d}`+"\n", ready, len(all), usable)
}

// maintain ends idle sessions and connections, and checks refused pins again. It also tells clients when a server is
// refused, may be used again, or has a new release.
func (g *Gateway) maintain() {
	for {
		rulesChanged := false
		for _, s := range g.servers.all() {
			upgraded, refused := s.upgraded.Swap(false), s.err() != nil
			if upgraded {
				g.pool.endShared(s)
			}
			rulesChanged = s.rulesChanged.Swap(false) || rulesChanged
			if upgraded || refused != s.wasRefused {
				broadcast(g.clients.All(), s, listChanges...)
			}
			s.wasRefused = refused
		}
		if rulesChanged {
			// Those who have just lost a whole server must be told too.
			for _, c := range g.clients.All() {
				c.announce(listChanges...)
			}
		}
		g.servers.retryRefused()
		g.clients.Expire()
		g.pool.expire()
		if !await.Sleep(g.ctx, time.Second) {
			return
		}
	}
}

// Drain ends the streams that only wait for notifications, so that a shutdown has only calls to wait for.
func (g *Gateway) Drain() { g.drain() }

// Close ends every session and connection, and returns when the servers' processes have ended.
func (g *Gateway) Close() {
	g.cancel()
	g.running.Wait()
	g.pool.wait()
	g.servers.close()
	if g.database != nil {
		g.database.db.Close()
	}
}
