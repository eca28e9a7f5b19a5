package gateway

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

// This file passes a server's notifications and questions to its client, and the client's responses back.

var listChanges = []string{
	"notifications/tools/list_changed", "notifications/prompts/list_changed", "notifications/resources/list_changed",
}

// announce says that lists have changed. A shared connection tells clients nothing else.
func (c *connection) announce(methods ...string) {
	if c.owner == nil {
		others := func(other *client) bool { return other.profile != c.profile }
		broadcast(slices.DeleteFunc(c.pool.clients.All(), others), c.server, methods...)
		return
	}
	c.owner.announce(methods...)
}

// relayUnsolicited takes what a server says outside any request.
func (c *connection) relayUnsolicited(m mcp.Message) bool {
	switch {
	case strings.HasSuffix(m.Method, "/list_changed"):
		c.announce(m.Method)
		return true
	case c.owner == nil:
		return false
	case m.Method == mcp.MethodUpdated:
		// A subscription also covers the parts of a resource, and the policy may hide some of those.
		params := mcp.Parse(m.Params).Only("uri")
		if !c.server.shows(c.owner.principal.Load(), manifest.KindResource, params.Text("uri")) {
			return true
		}
		params = c.server.rename(manifest.KindResource, params)
		return c.owner.deliver(mcp.Message{Method: m.Method, Params: params.JSON()})
	case c.profile.stateless():
		// In that era, everything else belongs to a request.
		return false
	}
	return c.relay(m, c.owner.sessionLogLevel(), c.owner.deliver)
}

// relay passes a server's message to the connection's owner. It drops logs that are below level.
func (c *connection) relay(m mcp.Message, level string, out func(mcp.Message) bool) bool {
	params, legacy := mcp.Parse(m.Params), !c.profile.stateless()
	switch {
	case m.IsRequest():
		if !legacy || !c.profile.canAnswer(m) {
			return false
		}
		m.ID, m.Params = c.questionID(m.ID), c.attribute(m)
	case m.Method == mcp.MethodCancelled && legacy:
		m.Params = params.With("requestId", c.questionID(params.Get("requestId"))).JSON()
	case m.Method == mcp.MethodLog:
		// A stateless client gets no logs unless it asks for them.
		if level == "" && !legacy || severity(params.Text("level")) < severity(level) {
			return true
		}
		m.Params = params.WithText("logger", strings.TrimSuffix(c.server.prefix+"."+params.Text("logger"), ".")).JSON()
	case m.Method == mcp.MethodProgress, m.Method == "notifications/elicitation/complete" && legacy:
	default:
		return false
	}
	return out(m)
}

// questionID makes an id by which [Gateway.relayResponse] finds this connection. The guard's ids are numbers.
func (c *connection) questionID(id jsontext.Value) jsontext.Value {
	return mcp.Quote(fmt.Sprintf("%s %d %s", c.server.prefix, c.number, id))
}

// attribute returns a question's parameters with the name of the server that asks. A client would
// otherwise show the person only the gateway's name.
func (c *connection) attribute(question mcp.Message) jsontext.Value {
	if question.Method != mcp.MethodElicit {
		return question.Params
	}
	params := c.server.labelQuestion(mcp.Parse(question.Params))
	if params.Text("mode") == "url" && !c.profile.stateless() && !params.Has("elicitationId") {
		params = params.WithText("elicitationId", rand.Text())
	}
	return params.JSON()
}

func (s *server) labelQuestion(params mcp.Members) mcp.Members {
	return params.WithText("message", fmt.Sprintf("[%s] %s", s.prefix, params.Text("message")))
}

// relayResponse passes on a client's response. It can reach only that client's own connections.
func (g *Gateway) relayResponse(from *client, m mcp.Message) {
	if from.questions.Answer(m) {
		return
	}
	var prefix string
	var number, id int
	if _, err := fmt.Sscan(mcp.String(m.ID), &prefix, &number, &id); err == nil {
		m.ID = fmt.Append(nil, id)
		g.sendToServers(from, m, func(c *connection) bool { return c.number == number })
	}
}

// sendToServers sends a message over the client's existing connections to legacy servers.
func (g *Gateway) sendToServers(from *client, m mcp.Message, wanted func(*connection) bool) {
	for _, s := range g.servers.all() {
		if c := g.pool.find(connectionKey{s, from, from.profile}); c != nil {
			if wanted(c) && c.await(from.Context) == nil && !c.stateless {
				c.guarded.Send(m)
			}
			c.release()
		}
	}
}
