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
	// delay the others. A server whose last handshake or list has failed or was late gets
	// failingListTimeout.
	defaultListTimeout, failingListTimeout = 10 * time.Second, time.Second

	// capabilities are the gateway's own, because the set of usable servers changes.
	capabilities = `{"tools":{"listChanged":true},"prompts":{"listChanged":true},` +
		`"resources":{"listChanged":true,"subscribe":true},"completions":{},"logging":{}}`
)

// A question is what one server is asked for a greeting or a list. Its answer is nil if the server gives none.
type question func(context.Context, *connection) mcp.Members

// askServers asks all wanted servers at once, and returns their answers in the same order.
func (g *Gateway) askServers(r *request, wanted servers, kind manifest.Kind, ask question) []mcp.Members {
	answers := make([]mcp.Members, len(wanted))
	var asking sync.WaitGroup
	for i, s := range wanted {
		asking.Go(func() { answers[i] = g.askServer(r, s, kind, ask) })
	}
	asking.Wait()
	return answers
}

// askServer uses the client's own connection if there is one, because a list may depend on earlier calls. It always
// does so for user data, and for a server that wants a login.
func (g *Gateway) askServer(r *request, s *server, kind manifest.Kind, ask question) (answer mcp.Members) {
	began := time.Now()
	// A server may have ended an idle session, which shows only when that is used. So there is a retry.
	for retry := true; retry; {
		private := s.isDynamic(kind) || s.wantsLogin.Load()
		c := g.listConnection(r, s, private)
		if c == nil {
			s.warn("it is left out of a list, since every connection is in use (max-connections)")
			return nil
		}
		retry = false
		if c.readyWithin(r.ctx, g.listTimeout) {
			answer = c.answerWithin(r.ctx, g.listTimeout, ask)
			retry = c.lost() && c.began.Before(began) && s.err() == nil
		}
		retry = retry || answer == nil && !private && s.wantsLogin.Load()
		if isClosed(c.ready) && c.needsLogin {
			answer = s.signedPage(kind)
		}
		c.release()
	}
	return answer
}

// signedPage stands in for a server that lists nothing without a login, so that a first call can ask for one.
func (s *server) signedPage(kind manifest.Kind) mcp.Members {
	if s.err() != nil || !slices.Contains(manifest.ListKinds(), kind) {
		return nil
	}
	var items []jsontext.Value
	named := map[string]bool{}
	for _, d := range s.guard.Signed().Definitions {
		if d.Kind == kind && !named[d.Name] {
			items, named[d.Name] = append(items, jsontext.Value(d.Raw)), true
		}
	}
	return mcp.Members{}.With(kind.List(), mcp.Array(items))
}

// answerWithin stops waiting after the timeout, but lets the server go on. Later lists do not wait behind a late
// answer, and clients are told to list again once it has come.
func (c *connection) answerWithin(ctx context.Context, timeout time.Duration, ask question) mcp.Members {
	if c.lateAnswers.Load() > 0 {
		return nil
	}
	if c.server.silent.Load() {
		timeout = min(timeout, failingListTimeout)
	}
	answered := make(chan mcp.Members, 1)
	c.retain()
	go func() {
		defer c.release()
		answered <- ask(c.ctx, c)
	}()
	select {
	case answer := <-answered:
		return answer
	case <-ctx.Done():
		return nil
	case <-time.After(timeout):
	}
	c.lateAnswers.Add(1)
	c.server.silent.Store(true)
	c.warn(fmt.Sprintf("it is left out of lists, since it has not answered within %s", timeout))
	go func() {
		answer := <-answered
		c.lateAnswers.Add(-1)
		// A server that is always late must not make clients list without end.
		if answer != nil && c.server.announcements.allow() {
			c.announce(listChanges...)
		}
	}()
	return nil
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
		if !isClosed(c.ready) {
			c.server.failing.Store(true)
		}
	}
	return isClosed(c.ready) && c.err == nil
}

// greeting has the gateway's capabilities, and the signed instructions of each server that answers.
func (g *Gateway) greeting(r *request) mcp.Members {
	wanted := g.servers.all().where(func(s *server) bool {
		hasInstructions := func(g manifest.Greeting) bool { return g.Instructions != "" }
		return slices.ContainsFunc(s.guard.Signed().Greetings, hasInstructions) && s.visibleTo(r.principal)
	})
	greet := func(_ context.Context, c *connection) mcp.Members { return c.greeting }
	var parts []string
	for i, greeting := range g.askServers(r, wanted, manifest.KindInstructions, greet) {
		const format = "# %s\n\nThe names of this server's tools and prompts begin with \"%s%s\".\n\n%s"
		if s, text := wanted[i], greeting.Text("instructions"); text != "" && s.err() == nil {
			parts = append(parts, fmt.Sprintf(format, s.name, s.prefix, s.toolNames.Separator(), text))
		}
	}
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
	wanted := g.servers.all().where(func(s *server) bool {
		if cursor != nil {
			return cursors.Has(s.prefix) && s.isDynamic(kind)
		}
		return s.isDynamic(kind) && !s.isClosedTo(r.principal) || s.showsSigned(r.principal, kind)
	})
	if cursor != nil && len(wanted) != len(cursors) {
		return invalid
	}
	pages := g.askServers(r, wanted, kind, func(ctx context.Context, c *connection) mcp.Members {
		var params mcp.Members
		if cursors.Has(c.server.prefix) {
			params = params.WithText("cursor", cursors.Get(c.server.prefix))
		}
		return c.listPage(ctx, kind, params)
	})
	next := url.Values{}
	var items []jsontext.Value
	for i, s := range wanted {
		// A later page that lacks one of its servers would look like the end of that server's list.
		if cursors.Has(s.prefix) && pages[i] == nil {
			return invalid
		}
		if s.isDynamic(kind) && pages[i].Has("nextCursor") {
			next.Set(s.prefix, pages[i].Text("nextCursor"))
		}
		items = append(items, s.visibleItems(r, kind, pages[i].Items(kind.List()))...)
	}
	result := mcp.Members{}.With(kind.List(), mcp.Array(items))
	if len(next) > 0 {
		result = result.WithText("nextCursor", next.Encode())
	}
	return success(r.uncached(result))
}

// listPage returns nil if the server gives no page.
func (c *connection) listPage(ctx context.Context, kind manifest.Kind, params mcp.Members) mcp.Members {
	if !c.offers(mcp.Capability(kind)) {
		return nil
	}
	answer := c.do(ctx, guard.Request{Method: mcp.ListMethod(kind)}, params)
	if e := answer.Error; e == nil {
		c.server.silent.Store(false)
	} else if c.server.needsLogin(answer.Err) {
		return c.server.signedPage(kind)
	} else if e.Code != mcp.CodeMethodNotFound && !c.lost() {
		c.server.warn(fmt.Sprintf("it is left out of a list: %v", cmp.Or(answer.Err, error(e))))
	}
	return mcp.Parse(answer.Result)
}

// visibleItems returns the definitions that a request's principal is shown, under the gateway's names.
// They otherwise keep their signed bytes.
func (s *server) visibleItems(r *request, kind manifest.Kind, all []jsontext.Value) (items []jsontext.Value) {
	for _, item := range all {
		d := mcp.Parse(item)
		// A legacy client would refuse the whole list because of one output schema that is not an object.
		if !r.Stateless && d.At("outputSchema").Text("type") != "object" {
			d = d.Without("outputSchema")
		}
		// The gateway offers no tasks, so every call of such a tool would fail.
		needsTasks := d.At("execution").Text("taskSupport") == "required"
		if !needsTasks && s.shows(r.principal, kind, d.Text(nameKey(kind))) {
			items = append(items, s.rename(kind, d).JSON())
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
