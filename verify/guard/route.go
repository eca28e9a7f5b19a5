package guard

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/wire"
)

const (
	methodInitialize  = "initialize"
	methodDiscover    = "server/discover"
	methodListen      = "subscriptions/listen"
	methodSampling    = "sampling/createMessage"
	methodInitialized = "notifications/initialized"
	methodCancelled   = "notifications/cancelled"
	methodProgress    = "notifications/progress"
)

// The methods that the guard knows, beside those that [session.route] names.
var (
	lists = map[string]manifest.Kind{
		"tools/list": manifest.KindTool, "prompts/list": manifest.KindPrompt,
		"resources/list": manifest.KindResource, "resources/templates/list": manifest.KindResourceTemplate,
	}
	uses = map[string]manifest.Kind{"tools/call": manifest.KindTool, "prompts/get": manifest.KindPrompt, "resources/read": manifest.KindResource}
	// These have an empty result, so whatever a server puts there is dropped.
	acknowledged = set("ping logging/setLevel resources/subscribe resources/unsubscribe subscriptions/listen")
	// These return content, as a call does.
	relayed             = set("completion/complete tasks/get tasks/result tasks/list tasks/update tasks/cancel")
	clientNotifications = set("notifications/initialized notifications/progress notifications/roots/list_changed notifications/tasks/status")

	serverRequests      = set("ping roots/list sampling/createMessage elicitation/create tasks/get tasks/result tasks/list tasks/cancel")
	serverNotifications = set(`notifications/message notifications/resources/updated notifications/subscriptions/acknowledged
		notifications/elicitation/complete notifications/tasks notifications/tasks/status`)
	listChanges = map[string][]manifest.Kind{
		"notifications/tools/list_changed":     {manifest.KindTool},
		"notifications/prompts/list_changed":   {manifest.KindPrompt},
		"notifications/resources/list_changed": {manifest.KindResource, manifest.KindResourceTemplate},
	}
)

func set(names string) map[string]bool {
	all := map[string]bool{}
	for name := range strings.FieldsSeq(names) {
		all[name] = true
	}
	return all
}

// allows reports whether the pin lets a method pass. It cannot open a way round a check, such as
// a tools/call without an id.
func (g *Guard) allows(method string) bool {
	return slices.Contains(g.pin.Guard.Methods, method) && uses[method] == "" && lists[method] == "" && !serverRequests[method]
}

func (s *session) route(r *request) (reply, error) {
	if kind := uses[r.Method]; kind != "" {
		return s.use(r, kind)
	}
	if err := s.usable(r); err != nil {
		return reply{}, err
	}
	switch kind := lists[r.Method]; {
	case kind != "":
		return s.list(r, kind)
	case r.Method == methodInitialize || r.Method == methodDiscover:
		if r.Method == methodInitialize {
			s.initialize.Store(r)
		}
		answer, err := s.greet(r)
		s.noteCheck(err)
		return answer, err
	case acknowledged[r.Method]:
		return s.acknowledge(r)
	case relayed[r.Method] || s.allows(r.Method):
		return s.relay(r, nil)
	}
	_ = s.record(Event{Event: eventRefused, Method: r.Method, Reason: "the client called a method that the guard does not know"})
	return reply{}, failf(wire.CodeMethodNotFound, "method not found: the guard cannot check it").advising("`" + command("pin", s.pin) + " --allow-method METHOD` lets it pass unchecked")
}

// use asks the server for a call, a prompt or a resource.
func (s *session) use(r *request, kind manifest.Kind) (reply, error) {
	if r.embedded != nil && r.embedded.Authorize != nil {
		return s.useEmbedded(r, kind)
	}
	if s.options.Policy != nil {
		return s.useByPolicy(r, kind)
	}
	d, header, err := s.vetCall(r, kind)
	if err := s.letOut(r, d, err); err != nil {
		return reply{}, err
	}
	return s.relay(r, header)
}

// vetCall makes the checks that need no policy. It returns what [session.lookUp] does, and the
// headers that go with the call.
func (s *session) vetCall(r *request, kind manifest.Kind) (d manifest.Definition, header http.Header, err error) {
	if d, err = s.lookUp(r, kind); err != nil || kind != manifest.KindTool {
		return d, nil, err
	}
	if r.modern() && (r.header != nil || s.remote != nil) {
		if header, err = paramHeaders(r, d); err != nil {
			return d, nil, err
		}
	}
	return d, header, s.checkArguments(r, d)
}

// letOut is the last step before a call goes out, or is refused. It logs first: a crash may leave
// a call in the log that never went out, but not the reverse.
func (s *session) letOut(r *request, d manifest.Definition, refusal error) error {
	refusal = cmp.Or(refusal, s.usable(r))
	return cmp.Or(refusal, s.recordCall(r, d, refusal))
}

// recordCall leaves out a resource's URI, which is an argument.
func (g *Guard) recordCall(r *request, d manifest.Definition, refusal error) error {
	e := about(eventCall, d)
	e.Method, e.Kind, e.Sent = r.Method, uses[r.Method], new(refusal == nil)
	if e.Name = wire.String(r.params["name"]); e.Kind == manifest.KindResource {
		e.Name = ""
	}
	if refusal != nil {
		e.Code, e.Reason = codeOf(refusal), loggedReason(refusal)
	}
	if r.embedded != nil {
		e.Principal = r.embedded.Principal
	}
	if refusal == nil && e.Kind == manifest.KindTool {
		g.sight(r, e)
	}
	return g.record(e)
}

// refuse answers a request for which there is no session.
func (g *Guard) refuse(r *request, err error) reply {
	if uses[r.Method] != "" {
		_ = g.recordCall(r, manifest.Definition{}, err)
	}
	return replyTo(r.ID, err)
}

// lookUp returns the signed definition that a request names. With an error, it may return the
// live one that was withheld.
func (s *session) lookUp(r *request, kind manifest.Kind) (manifest.Definition, error) {
	if err := s.usable(r); err != nil {
		return manifest.Definition{}, err
	}
	var found entry
	if kind == manifest.KindResource {
		// Templates and links lead to URIs that no list has, so only a withheld one is refused.
		found = s.resource(r)
	} else {
		l, err := s.current(r, kind)
		if err != nil {
			return manifest.Definition{}, err
		}
		var listed bool
		if found, listed = l.entries[wire.String(r.params["name"])]; !listed {
			return manifest.Definition{}, failf(wire.CodeInvalidParams, "unknown %s: the server does not list it", kind)
		}
	}
	if found.withheld != "" {
		f := failf(wire.CodeInvalidParams, "this %s is withheld (%s)", kind, found.withheld).advising("run `" + command("incident", s.pin) + "` to see why")
		return found.Definition, coded{f, found.withheld}
	}
	return found.Definition, nil
}
