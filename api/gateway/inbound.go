package gateway

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
)

const (
	methodCancelled = "notifications/cancelled"
	methodProgress  = "notifications/progress"
	methodLog       = "notifications/message"
	methodUpdated   = "notifications/resources/updated"
)

func listChanges() []string {
	return []string{"notifications/tools/list_changed", "notifications/prompts/list_changed", "notifications/resources/list_changed"}
}

// changed is the only thing that a link without an owner tells anyone, and it has no content.
func (l *link) changed(methods ...string) {
	for _, method := range methods {
		if l.owner != nil {
			l.owner.deliver(guard.Message{Method: method})
		} else {
			l.pool.clients.broadcast(l.server, method, func(c *client) bool { return c.profile == l.profile })
		}
	}
}

// unasked takes what a server says outside any request.
func (l *link) unasked(m guard.Message) bool {
	switch {
	case strings.HasSuffix(m.Method, "/list_changed"):
		l.changed(m.Method)
		return true
	case l.owner == nil:
		return false
	case m.Method == methodUpdated:
		// A subscription also covers the parts of a resource, which the policy may hide.
		if !l.pool.clients.shows(l.owner.principal.Load(), l.server, manifest.KindResource, parse(m.Params).text("uri")) {
			return true
		}
		return l.owner.deliver(guard.Message{Method: m.Method, Params: l.server.rename(manifest.KindResource, parse(m.Params).only("uri")).json()})
	case l.profile.modern():
		// In that era everything else belongs to a request.
		return false
	}
	return l.relay(m, l.owner.logLevel(), l.owner.deliver)
}

// relay passes on what a server says to its link's owner, who takes logs from that level up.
func (l *link) relay(m guard.Message, level string, out func(guard.Message) bool) bool {
	params, legacy := parse(m.Params), !l.profile.modern()
	switch {
	case m.IsRequest():
		if !legacy || !l.profile.takes(m) {
			return false
		}
		m.ID, m.Params = l.questionID(m.ID), l.attribute(m).Params
	case m.Method == methodCancelled && legacy:
		m.Params = params.with("requestId", l.questionID(params.get("requestId"))).json()
	case m.Method == methodLog:
		// A client of the stateless era gets none unless it asks.
		if level == "" && !legacy || severity(params.text("level")) < severity(level) {
			return true
		}
		m.Params = params.withText("logger", strings.TrimSuffix(l.server.prefix+"."+params.text("logger"), ".")).json()
	case m.Method == methodProgress, m.Method == "notifications/elicitation/complete" && legacy:
	default:
		return false
	}
	return out(m)
}

// questionID leads the client's response back to this link. The guard's ids are numbers.
func (l *link) questionID(id jsontext.Value) jsontext.Value {
	return quote(fmt.Sprintf("%s %d %s", l.server.prefix, l.number, id))
}

// attribute says which server asks, since the client would show the gateway's name.
func (l *link) attribute(question guard.Message) guard.Message {
	if question.Method != methodElicit {
		return question
	}
	params := parse(question.Params)
	params = params.withText("message", fmt.Sprintf("[%s] %s", l.server.prefix, params.text("message")))
	if params.text("mode") == "url" && !l.profile.modern() && !params.has("elicitationId") {
		params = params.withText("elicitationId", rand.Text())
	}
	question.Params = params.json()
	return question
}

// respond passes on a client's response. It can only ever reach that client's own links.
func (g *Gateway) respond(c *client, m guard.Message) {
	id := textOf(m.ID)
	if c.answered(id, m) {
		return
	}
	var prefix string
	var number, theirs int
	if _, err := fmt.Sscan(id, &prefix, &number, &theirs); err != nil {
		return
	}
	m.ID = fmt.Append(nil, theirs)
	g.tellLinks(c, m, func(l *link) bool { return l.number == number })
}

func (g *Gateway) tellLinks(c *client, m guard.Message, wanted func(*link) bool) {
	for _, s := range g.servers {
		if l := g.pool.find(linkKey{s, c, c.profile}); l != nil {
			if wanted(l) && l.await(c.ctx) == nil && !l.modern {
				l.conn.Send(m)
			}
			l.release()
		}
	}
}
