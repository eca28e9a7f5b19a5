package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/mcp"
)

const (
	// A server that is slower than defaultListTimeout is left out of a greeting or a list, so that it does not
	// delay the others. A server whose last handshake failed gets failingListTimeout.
	defaultListTimeout, failingListTimeout = 10 * time.Second, time.Second

	// capabilities are the gateway's own, because the set of usable servers changes.
	capabilities = `{"tools":{"listChanged":true},"prompts":{"listChanged":true},` +
		`"resources":{"listChanged":true,"subscribe":true},"completions":{},"logging":{}}`
)

// askServers calls ask for all wanted servers at once, with each one's index. It uses the client's own
// connection if there is one, because a list may depend on earlier calls, and always for user data.
func (g *Gateway) askServers(
	r *request, kind manifest.Kind, wanted func(*server) bool, ask func(context.Context, int, *connection),
) {
	var asking sync.WaitGroup
	began := time.Now()
	for i, s := range g.servers {
		if s.guard == nil || !wanted(s) {
			continue
		}
		asking.Go(func() {
			// A server may have ended an idle session, which shows only when that is used. So there is a retry.
			for retry := true; retry; {
				c := g.listConnection(r, s, s.isDynamic(kind))
				if c == nil {
					s.warn("it is left out of a list, since every connection is in use (max-connections)")
					return
				}
				retry = false
				if c.readyWithin(r.ctx, g.listTimeout) {
					ctx, cancel := context.WithTimeout(r.ctx, g.listTimeout)
					ask(ctx, i, c)
					cancel()
					retry = c.lost() && c.began.Before(began) && s.err() == nil
				}
				c.release()
			}
		})
	}
	asking.Wait()
}

func (g *Gateway) listConnection(r *request, s *server, private bool) *connection {
	key := connectionKey{s, r.client, r.client.profile}
	c := g.pool.find(key)
	if c == nil {
		if !private {
			key.owner = nil
		}
		c, _ = g.pool.acquire(key, r.principal.subject)
	}
	return c
}

// readyWithin counts from the connection's start, so that only the first request waits for a server that hangs.
func (c *connection) readyWithin(ctx context.Context, timeout time.Duration) bool {
	if c.server.failing.Load() {
		timeout = min(timeout, failingListTimeout)
	}
	select {
	case <-c.ready:
	case <-ctx.Done():
	case <-time.After(time.Until(c.began.Add(timeout))):
		c.missedList.Store(true)
	}
	return isClosed(c.ready) && c.err == nil
}

// greeting has the gateway's capabilities, and the signed instructions of each server that answers.
func (g *Gateway) greeting(r *request) mcp.Members {
	parts := make([]string, len(g.servers))
	wanted := func(s *server) bool { return len(s.guard.Signed().Instructions()) > 0 && s.visibleTo(r.principal) }
	g.askServers(r, manifest.KindInstructions, wanted, func(_ context.Context, i int, c *connection) {
		const format = "# %s\n\nThe names of this server's tools and prompts begin with \"%s.\".\n\n%s"
		if text := c.greeting.Text("instructions"); text != "" && c.server.err() == nil {
			parts[i] = fmt.Sprintf(format, c.server.name, c.server.prefix, text)
		}
	})
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
	result := mcp.Members{}.With("capabilities", []byte(capabilities))
	if len(parts) > 0 {
		result = result.WithText("instructions", strings.Join(parts, "\n\n"))
	}
	return result
}

func (g *Gateway) discover(r *request) mcp.Message {
	return success(r.uncached(g.greeting(r).With("supportedVersions", mcp.Strings(mcp.Versions()...))))
}

// list joins the servers' lists in the order of their prefixes. Only user data comes in pages. The gateway's
// cursor is a query string with the guard's cursor for each server that has more.
func (g *Gateway) list(r *request, kind manifest.Kind) mcp.Message {
	invalid := failure(mcp.CodeInvalidParams, "invalid cursor: list again from the start")
	cursor, cursorErr := mcp.ParseCursor(r.params.Get("cursor"), r.Stateless)
	cursors, err := url.ParseQuery(r.params.Text("cursor"))
	if err != nil || cursorErr != nil || cursor != nil && len(cursors) == 0 {
		return invalid
	}
	for prefix := range cursors {
		if !slices.ContainsFunc(g.servers, func(s *server) bool { return s.prefix == prefix && s.isDynamic(kind) }) {
			return invalid
		}
	}
	wanted := func(s *server) bool {
		return cursors.Has(s.prefix) || cursor == nil && (s.isDynamic(kind) || s.showsSigned(r.principal, kind))
	}
	pages, items := make([]mcp.Members, len(g.servers)), make([][]jsontext.Value, len(g.servers))
	g.askServers(r, kind, wanted, func(ctx context.Context, i int, c *connection) {
		if !c.offers(mcp.Capability(kind)) {
			return
		}
		var params mcp.Members
		if cursors.Has(c.server.prefix) {
			params = params.WithText("cursor", cursors.Get(c.server.prefix))
		}
		answer := c.do(ctx, guard.Request{Method: r.Method}, params)
		if e := answer.Error; e != nil && e.Code != mcp.CodeMethodNotFound && !c.lost() && r.ctx.Err() == nil {
			c.server.warn(fmt.Sprintf("it is left out of a list: %v", cmp.Or(answer.Err, error(e))))
		}
		pages[i] = mcp.Parse(answer.Result)
		items[i] = c.visibleItems(r.principal, kind, pages[i])
	})
	next := url.Values{}
	for i, s := range g.servers {
		// A later page that lacks one of its servers would look like the end of that server's list.
		if cursors.Has(s.prefix) && pages[i] == nil {
			return invalid
		}
		if s.isDynamic(kind) && pages[i].Has("nextCursor") {
			next.Set(s.prefix, pages[i].Text("nextCursor"))
		}
	}
	result := mcp.Members{}.With(kind.List(), mcp.Array(slices.Concat(items...)))
	if len(next) > 0 {
		result = result.WithText("nextCursor", next.Encode())
	}
	return success(r.uncached(result))
}

// visibleItems returns the definitions of a page that the principal is shown, under the gateway's names.
// They otherwise keep their signed bytes.
func (c *connection) visibleItems(p *principal, kind manifest.Kind, page mcp.Members) (items []jsontext.Value) {
	for _, item := range page.Items(kind.List()) {
		d := mcp.Parse(item)
		// A legacy client would refuse the whole list because of one output schema that is not an object.
		if c.stateless && !c.profile.stateless() && d.At("outputSchema").Text("type") != "object" {
			d = d.Without("outputSchema")
		}
		if c.server.shows(p, kind, d.Text(nameKey(kind))) {
			items = append(items, c.server.rename(kind, d).JSON())
		}
	}
	return items
}

// uncached forbids caching, which could show a result to another principal or after a withdrawal.
func (r *request) uncached(result mcp.Members) mcp.Members {
	if !r.Stateless {
		return result.Without("ttlMs", "cacheScope")
	}
	return result.With("ttlMs", []byte("0")).WithText("cacheScope", "private")
}
