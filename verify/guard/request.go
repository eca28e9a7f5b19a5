package guard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
)

const (
	keyProgress     = "progressToken"
	keyState        = "requestState"
	keyResponses    = "inputResponses"
	keyCapabilities = "io.modelcontextprotocol/clientCapabilities"
	keySubscription = "io.modelcontextprotocol/subscriptionId"
	// maxInFlight bounds the open requests of one connection, in each direction.
	maxInFlight = 4096
)

var (
	errCancelled = errors.New("the request was cancelled")
	errLifted    = errors.New("the server was ended for a reason that no longer holds; restart it")
)

// A request is one from the client, with the members that a decision reads.
type request struct {
	mcp.Message
	params, meta map[string]jsontext.Value
	// header is nil on stdio.
	header http.Header
	// out takes what the server says about this request.
	out outlet
	// sent lets the client's next message go out. It may be called more than once.
	sent func()
	// caller is set for a request over a [Conn].
	caller *Caller

	ctx    context.Context
	cancel context.CancelCauseFunc
	// cancellation has the parameters with which the client cancelled.
	cancellation atomic.Pointer[jsontext.Value]
}

func parseRequest(m mcp.Message) (r *request, err error) {
	r = &request{Message: m, out: nowhere, sent: func() {}}
	if r.params, r.meta, err = mcp.RequestFields(m.Params); err != nil {
		return nil, asFailure(err)
	}
	return r, nil
}

func (r *request) modern() bool { return r.meta[mcp.MetaVersion] != nil }

func (r *request) askedVersion() jsontext.Value {
	if r.modern() {
		return r.meta[mcp.MetaVersion]
	}
	return r.params["protocolVersion"]
}

// accept takes up a request, so that from now on it can be cancelled. The caller must go on to
// [session.serve] unless it fails.
func (s *session) accept(r *request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch key := keyOf(r.ID); {
	case max(len(s.requests), len(s.calls)) >= maxInFlight:
		return failf(codeRefused, "more than the limit of %d requests are open", maxInFlight)
	case s.requests[key] != nil:
		return failf(mcp.CodeInvalidRequest, "a request with this id is still open")
	case s.out != nil:
		// Clients that share a session have ids of their own, and cancel by hanging up.
		s.requests[key] = r
	}
	if r.modern() {
		s.latest = r
	}
	r.ctx, r.cancel = context.WithCancelCause(s.ctx)
	return nil
}

// serve returns the response to a request, or false if the client has cancelled it.
func (s *session) serve(r *request) (reply, bool) {
	answer, err := newPipeline(s, r).run()
	if err != nil {
		answer = s.answerFor(r, err)
	}
	answer.ID = r.ID
	s.mu.Lock()
	delete(s.requests, keyOf(r.ID))
	s.mu.Unlock()
	r.cancel(nil)
	return answer, !errors.Is(context.Cause(r.ctx), errCancelled)
}

// answerFor is [replyTo] for a request that a session has taken up.
func (s *session) answerFor(r *request, err error) reply {
	// A gateway reports failed greetings and lists by itself, and a client may try server/discover on any server.
	if r.Method != methodDiscover && (r.caller == nil || !isDiscovery(r.Method)) {
		s.explain(err)
	}
	answer := replyTo(r.ID, err)
	f, ok := errors.AsType[*failure](err)
	if ok && f.localHint != "" && r.caller == nil {
		answer.Error.Message += diff.Visible(f.localHint)
	} else if ok {
		answer.Error.Message += f.remoteHint
	}
	if ok && f.forModel {
		text := mcp.With(jsontext.Value(`{"type":"text"}`), mcp.Quote(answer.Error.Message), "text")
		content := mcp.Member{Key: "content", Value: mcp.Array([]jsontext.Value{text})}
		answer.Message = mcp.Message{Result: s.result(r, content, mcp.Member{Key: "isError", Value: []byte("true")})}
	}
	return answer
}

// refuse answers a request for which there is no session.
func (g *Guard) refuse(r *request, err error) reply {
	g.explain(err)
	call := policy.Call{Kind: uses[r.Method], Name: mcp.String(r.params["name"]), Principal: g.options.Principal}
	g.RecordUnsent(r.Method, call, err)
	return replyTo(r.ID, err)
}

// cancelRequest acts on a client's notifications/cancelled. The call tells the server, if it went out.
func (s *session) cancelRequest(params jsontext.Value) {
	s.mu.Lock()
	r := s.requests[keyOf(mcp.At(params, "requestId"))]
	s.mu.Unlock()
	if r != nil {
		r.cancellation.Store(&params)
		r.cancel(errCancelled)
	}
}

// notify passes on a notification from the client.
func (s *session) notify(m mcp.Message) {
	switch {
	case m.Method == methodCancelled:
		s.cancelRequest(m.Params)
	case !clientNotifications[m.Method] && !s.allows(m.Method):
		s.events.Dropped(m.Method, "the client sent a notification that the guard does not know")
	default:
		s.send(m)
	}
	if m.Method == methodInitialized {
		s.mu.Lock()
		s.latest = cmp.Or(s.latest, &request{})
		s.mu.Unlock()
		if s.remote != nil {
			// Close waits for it, since what it hears is logged.
			s.Guard.mu.Lock()
			defer s.Guard.mu.Unlock()
			if s.Guard.ctx.Err() == nil {
				s.listening.Do(func() { s.running.Go(s.listen) })
			}
		}
	}
}

// respond passes on the client's response to a request of the server's.
func (s *session) respond(m mcp.Message) {
	if s.takeAnswer(m) {
		return
	}
	s.mu.Lock()
	ours := string(m.ID)
	if m.ID = s.questions[ours]; m.ID == nil {
		s.mu.Unlock()
		return
	}
	// It counts as open until the server has taken the response, which bounds those that wait.
	s.questions[ours] = nil
	s.mu.Unlock()
	s.send(m)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.questions, ours)
}
