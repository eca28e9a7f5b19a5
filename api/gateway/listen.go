package gateway

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/guard"
)

const (
	methodListen       = "subscriptions/listen"
	methodAcknowledged = "notifications/subscriptions/acknowledged"
	keyResources       = "resourceSubscriptions"
	maxSubscriptions   = 256
)

// A listener is one subscriptions/listen of a stateless client.
type listener struct {
	methods, uris []string
	messages      chan guard.Message
}

func (l *listener) wants(m guard.Message) bool {
	if m.Method != methodUpdated {
		return slices.Contains(l.methods, m.Method)
	}
	return concerns(m, l.uris)
}

// concerns reports whether an update is of one of these resources, or of a part of one.
func concerns(update guard.Message, uris []string) bool {
	uri := parse(update.Params).text("uri")
	return slices.ContainsFunc(uris, func(wanted string) bool { return strings.HasPrefix(uri, wanted) })
}

// filterKey turns "notifications/tools/list_changed" into "toolsListChanged".
func filterKey(method string) string { return strings.Split(method, "/")[1] + "ListChanged" }

// listen serves a stateless client until it hangs up, its token expires or a server that it needs has ended.
func (g *Gateway) listen(r *request) guard.Message {
	ctx, cancel := r.principal.until(r.ctx)
	defer cancel()
	defer context.AfterFunc(g.serving, cancel)()
	asked, accepted, l := r.params.at("notifications"), object{}, &listener{messages: make(chan guard.Message, maxBacklog)}
	for _, method := range listChanges() {
		if asked.is(filterKey(method)) {
			l.methods, accepted = append(l.methods, method), accepted.with(filterKey(method), jsontext.Value("true"))
		}
	}
	uris := asked.items(keyResources)
	for _, item := range uris[:min(len(uris), maxSubscriptions)] {
		uri := textOf(item)
		if stop, refusal := g.subscribe(r, uri, cancel); refusal == nil {
			defer stop()
			l.uris = append(l.uris, uri)
		}
	}
	if len(l.uris) > 0 {
		accepted = accepted.with(keyResources, array(l.uris))
	}
	c := r.client
	c.mu.Lock()
	c.listeners[l] = true
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.listeners, l)
	}()
	m := guard.Message{Method: methodAcknowledged, Params: object{}.with("notifications", accepted.json()).json()}
	for ctx.Err() == nil {
		if m.Params = parse(m.Params).withMeta(metaSubscription, r.ID).json(); !r.Send(m) {
			break
		}
		select {
		case m = <-l.messages:
		case <-ctx.Done():
		}
	}
	return success(object{}.withMeta(metaSubscription, r.ID))
}

func (l *link) listen(ctx context.Context, caller *guard.Caller, filter object, acknowledged func(object)) guard.Reply {
	return l.do(ctx, guard.Request{Method: methodListen, Caller: caller, Out: func(m guard.Message) bool {
		if m.Method == methodAcknowledged {
			acknowledged(parse(m.Params).at("notifications"))
			return true
		}
		return l.unasked(m)
	}}, object{}.with("notifications", filter.json()))
}

// watch asks a server of the stateless era for what one of the legacy era says unasked.
func (l *link) watch() {
	var filter object
	for _, method := range listChanges() {
		if l.greeting.at("capabilities").at(strings.Split(method, "/")[1]).is("listChanged") {
			filter = filter.with(filterKey(method), jsontext.Value("true"))
		}
	}
	for wait := time.Second; len(filter) > 0; wait = min(2*wait, time.Minute) {
		answer := l.listen(l.ctx, nil, filter, func(object) {})
		if answer.Error != nil && answer.Error.Code == codeMethodNotFound {
			return
		}
		select {
		case <-l.ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}
