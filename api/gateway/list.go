package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
)

// greeting has the signed instructions of each server that answers.
func (g *Gateway) greeting(r *request) object {
	parts := make([]string, len(g.servers))
	g.gather(r, func(s *server) bool { return len(s.guard.Signed().Instructions()) > 0 && g.sees(r.principal, s) }, func(*server) bool { return false }, func(_ context.Context, i int, l *link) {
		if text := l.greeting.text("instructions"); text != "" && l.server.guard.Err() == nil {
			parts[i] = fmt.Sprintf("# %s\n\nThe names of this server's tools and prompts begin with \"%s.\".\n\n%s", l.server.name, l.server.prefix, text)
		}
	})
	// Servers come and go, so the capabilities are the gateway's own.
	result := object{}.with("capabilities", jsontext.Value(
		`{"tools":{"listChanged":true},"prompts":{"listChanged":true},"resources":{"listChanged":true,"subscribe":true},"completions":{},"logging":{}}`))
	if parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" }); len(parts) > 0 {
		result = result.withText("instructions", strings.Join(parts, "\n\n"))
	}
	return result
}

// list answers in the order of the prefixes. Only resources that are user data come in pages,
// and the cursor holds the guard's for each server that has more.
func (g *Gateway) list(r *request, kind manifest.Kind) guard.Message {
	cursors, err := url.ParseQuery(r.params.text("cursor"))
	invalid := failure(codeInvalidParams, "invalid cursor: list again from the start")
	paged := func(s *server) bool { return s.guard != nil && slices.Contains(s.guard.Signed().Dynamic, kind) }
	if err != nil || r.params.has("cursor") && len(cursors) == 0 && (r.Stateless || r.params.get("cursor").Kind() != '"') {
		return invalid
	}
	for prefix := range cursors {
		if !slices.ContainsFunc(g.servers, func(s *server) bool { return s.prefix == prefix && paged(s) }) {
			return invalid
		}
	}
	capability := strings.Split(r.Method, "/")[0]
	answers := make([]guard.Message, len(g.servers))
	items := make([][]jsontext.Value, len(g.servers))
	wanted := func(s *server) bool {
		return cursors.Has(s.prefix) || len(cursors) == 0 && g.seesKind(r.principal, s, kind)
	}
	g.gather(r, wanted, paged, func(ctx context.Context, i int, l *link) {
		if !l.offers(capability) {
			return
		}
		var params object
		if cursors.Has(l.server.prefix) {
			params = params.withText("cursor", cursors.Get(l.server.prefix))
		}
		answer := l.do(ctx, guard.Request{Method: r.Method}, params)
		answers[i], items[i] = answer.Message, nil
		if e := answers[i].Error; e != nil && !l.lost() && e.Code != codeMethodNotFound && r.ctx.Err() == nil && l.server.guard.Err() == nil {
			l.server.complain(fmt.Sprintf("it is left out of a list: %v", cmp.Or(answer.Err, error(e))))
		}
		for _, item := range parse(answers[i].Result).items(kind.List()) {
			if d := parse(item); g.shows(r.principal, l.server, kind, d.text(nameKey(kind))) {
				items[i] = append(items[i], l.present(kind, d).json())
			}
		}
	})
	next := url.Values{}
	for i, answer := range answers {
		// A later page without one of its servers would pass for the end of the list.
		if cursors.Has(g.servers[i].prefix) && answer.Result == nil {
			return invalid
		}
		if paged(g.servers[i]) && parse(answer.Result).has("nextCursor") {
			next.Set(g.servers[i].prefix, parse(answer.Result).text("nextCursor"))
		}
	}
	result := object{}.with(kind.List(), array(slices.Concat(items...)))
	if len(next) > 0 {
		result = result.withText("nextCursor", next.Encode())
	}
	return success(uncached(r, result))
}

// present changes a signed definition as little as it can.
func (l *link) present(kind manifest.Kind, d object) object {
	// A client of the legacy era would refuse the whole list over one such schema.
	if l.modern && !l.profile.modern() && d.has("outputSchema") && d.at("outputSchema").text("type") != "object" {
		d = d.without("outputSchema")
	}
	return l.server.rename(kind, d)
}

// uncached keeps an answer from another principal, and from outliving a withdrawal.
func uncached(r *request, result object) object {
	if !r.Stateless {
		return result.without("ttlMs", "cacheScope")
	}
	return result.with("ttlMs", jsontext.Value("0")).withText("cacheScope", "private")
}
