package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/telemetry"
)

const tendGap, complaintGap = time.Second, time.Minute

// A server is one pin.
type server struct {
	name   manifest.Name
	prefix string
	// One of the two is set: a pin that is wrong or not allowed gets no guard.
	guard   *guard.Guard
	refusal error
	notice  func(string)

	// era is set once the server has refused the other one.
	era atomic.Pointer[era]
	// failing says how its last handshake went, and moved that its pin has followed the catalog.
	failing, moved atomic.Bool
	complained     atomic.Int64
}

type era struct {
	modern bool
	time   time.Time
}

// A Server is a pin as clients know it.
type Server struct {
	Name manifest.Name `json:"name"`
	// Prefix and a dot stand before the names of its tools and prompts.
	Prefix string `json:"prefix"`
	// Refused says why it may not be used now.
	Refused string `json:"refused,omitempty"`
}

// Servers returns the pins, in the order of their prefixes.
func (g *Gateway) Servers() []Server {
	all := make([]Server, len(g.servers))
	for i, s := range g.servers {
		if all[i] = (Server{Name: s.name, Prefix: s.prefix}); s.err() != nil {
			all[i].Refused = s.err().Error()
		}
	}
	return all
}

func newServers(pins []lock.Pin, o Options) ([]*server, error) {
	if len(pins) == 0 {
		return nil, errors.New("nothing is pinned")
	}
	names, servers := make([]manifest.Name, len(pins)), make([]*server, len(pins))
	for i, pin := range pins {
		names[i] = pin.Name
	}
	all, err := prefixes(names, o.Aliases)
	if err != nil {
		return nil, err
	}
	for i, pin := range pins {
		servers[i] = &server{name: pin.Name, prefix: all[i], notice: o.Guard.Notice}
	}
	slices.SortFunc(servers, func(a, b *server) int { return strings.Compare(a.prefix, b.prefix) })
	return servers, nil
}

func (g *Gateway) openGuards(ctx context.Context, v *verify.Verifier, pins []lock.Pin, o guard.Options) error {
	o.Command, o.Policy, o.PolicyState = nil, g.policy, &g.policyState
	var all sync.WaitGroup
	for _, s := range g.servers {
		pin, _ := lock.Lookup(pins, s.name)
		own := o
		own.OnEvent = func(e telemetry.Event) {
			if e.Event == "followed" {
				s.moved.Store(true)
			}
			if g.metrics.Count(e); o.OnEvent != nil {
				o.OnEvent(e)
			}
		}
		all.Go(func() { s.guard, s.refusal = guard.New(ctx, v, pin, own) })
	}
	all.Wait()
	none := !slices.ContainsFunc(g.servers, func(s *server) bool { return s.guard != nil })
	for i, s := range g.servers {
		if s.refusal != nil && (i > 0 || !none) {
			s.notice(fmt.Sprintf("%s is left out: %v", s.name, s.refusal))
		}
	}
	if none {
		return g.servers[0].refusal
	}
	return nil
}

func (s *server) err() error {
	if s.guard == nil {
		return s.refusal
	}
	return s.guard.Err()
}

// complain tells the operator of what a client only sees as a shorter list.
func (s *server) complain(text string) {
	if last := s.complained.Load(); time.Since(time.Unix(0, last)) > complaintGap && s.complained.CompareAndSwap(last, time.Now().UnixNano()) {
		s.notice(fmt.Sprintf("%s: %s", s.name, text))
	}
}

func (g *Gateway) usable() (n int) {
	for _, s := range g.servers {
		if s.err() == nil {
			n++
		}
	}
	return n
}

// tend ends what is idle, and tells clients when a server is refused, may be used again or has a new release.
func (g *Gateway) tend(ctx context.Context) {
	refused := make([]bool, len(g.servers))
	for {
		for i, s := range g.servers {
			moved := s.moved.Swap(false)
			if moved {
				g.pool.renew(s)
			}
			if now := s.err() != nil; moved || now != refused[i] {
				refused[i] = now
				for _, method := range listChanges() {
					g.clients.broadcast(s, method, func(*client) bool { return true })
				}
			}
		}
		g.clients.sweep()
		g.pool.sweep()
		select {
		case <-ctx.Done():
			return
		case <-time.After(tendGap):
		}
	}
}
