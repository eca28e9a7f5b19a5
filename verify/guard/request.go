package guard

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

// maxInFlight bounds the open requests of one connection, in each direction.
const maxInFlight = 4096

// These are the methods that the guard knows, besides initialize and server/discover.
var (
	listMethods = map[string]manifest.Kind{
		"tools/list": manifest.KindTool, "prompts/list": manifest.KindPrompt,
		"resources/list": manifest.KindResource, "resources/templates/list": manifest.KindResourceTemplate,
	}
	callMethods = map[string]manifest.Kind{
		"tools/call": manifest.KindTool, "prompts/get": manifest.KindPrompt, "resources/read": manifest.KindResource,
	}
	// emptyMethods have an empty result, so whatever a server puts there is dropped.
	emptyMethods = setOf("ping logging/setLevel resources/subscribe resources/unsubscribe subscriptions/listen")
	// contentMethods return content, as a call does.
	contentMethods      = setOf("completion/complete tasks/get tasks/result tasks/list tasks/update tasks/cancel")
	clientNotifications = setOf(`notifications/initialized notifications/progress notifications/roots/list_changed
		notifications/tasks/status`)

	serverRequests = setOf(`ping roots/list sampling/createMessage elicitation/create
		tasks/get tasks/result tasks/list tasks/cancel`)
	serverNotifications = setOf(`notifications/message notifications/resources/updated notifications/tasks
		notifications/subscriptions/acknowledged notifications/elicitation/complete notifications/tasks/status`)
	listChanges = map[string][]manifest.Kind{
		"notifications/tools/list_changed":     {manifest.KindTool},
		"notifications/prompts/list_changed":   {manifest.KindPrompt},
		"notifications/resources/list_changed": {manifest.KindResource, manifest.KindResourceTemplate},
	}
)

func setOf(names string) map[string]bool {
	all := map[string]bool{}
	for name := range strings.FieldsSeq(names) {
		all[name] = true
	}
	return all
}

// isDiscovery reports whether a method asks for a greeting or a list.
func isDiscovery(method string) bool {
	return listMethods[method] != "" || method == mcp.MethodInitialize || method == mcp.MethodDiscover
}

// A request is a client's request, with the members that decisions are based on.
type request struct {
	mcp.Message
	params, meta map[string]jsontext.Value
	// header is nil on stdio.
	header http.Header
	// out receives what the server says about this request before it responds.
	out outlet
	// sent lets the client's next message go to the server. It may be called more than once.
	sent func()
	// caller is set only for a request over a [Conn].
	caller *Caller
	// until ends when the response is no longer held. It may be nil.
	until context.Context
	// renews marks the guard's own requests that set up a new session.
	renews bool
	// origin is set once the request has passed its checks.
	origin atomic.Pointer[origin]

	ctx    context.Context
	cancel context.CancelCauseFunc
	// cancellation has the parameters with which the client cancelled the request.
	cancellation atomic.Pointer[jsontext.Value]
}

func parseRequest(m mcp.Message) (*request, error) {
	params, meta, err := mcp.RequestFields(m)
	if err != nil {
		return nil, asFailure(err)
	}
	return &request{Message: m, params: params, meta: meta, out: discard, sent: func() {}}, nil
}

func (r *request) stateless() bool { return r.meta[mcp.MetaVersion] != nil }

// cancelWith cancels the request when ctx ends. The caller must call stop.
func (r *request) cancelWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { r.cancel(errCancelled) })
}

// A reply is a response to the client.
type reply struct {
	mcp.Message
	// status is the HTTP status that the response calls for, or 0.
	status int
	// err is set if the guard has answered in place of the server.
	err error
	// confirming is set if the result is the guard's own request for a confirmation.
	confirming bool
	// lostSession is the id of the session, if the request failed because a remote server has forgotten that.
	lostSession string
}

func resultReply(result jsontext.Value) reply { return reply{Message: mcp.Message{Result: result}} }
