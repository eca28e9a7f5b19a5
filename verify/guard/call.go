package guard

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
)

// A call is a request that is out with the server: the client's own, or a list made for it.
type call struct {
	*request
	number int
	// token is the progress token that the server knows, if any.
	token  jsontext.Value
	answer chan outcome
}

type outcome struct {
	reply
	err error
}

// settle takes the first outcome, and no other.
func (c *call) settle(o outcome) {
	select {
	case c.answer <- o:
	default:
	}
}

// ask sends a request for r, and returns the server's response, unchecked.
func (s *session) ask(ctx context.Context, r *request, m mcp.Message, header http.Header) (reply, error) {
	if ctx.Err() != nil {
		return reply{}, context.Cause(ctx)
	}
	c := &call{request: r, answer: make(chan outcome, 1)}
	s.register(c, &m)
	defer s.unregister(c)
	if s.process != nil {
		if err := s.process.Send(ctx, m); err != nil && ctx.Err() == nil {
			s.end(unreachable(s.serverFailure(err)))
		}
	}
	// The client's next message waits for a listing that is made for a call, and for the greeting.
	if m.Method == r.Method && m.Method != methodInitialize {
		r.sent()
	}
	if s.remote != nil {
		s.exchange(ctx, c, m, header)
	}
	var o outcome
	select {
	case o = <-c.answer:
	case <-ctx.Done():
		// A server may answer and exit at once.
		if len(c.answer) == 0 {
			s.cancelCall(r, m)
			return reply{}, context.Cause(ctx)
		}
		o = <-c.answer
	}
	return o.reply, o.err
}

func (s *session) exchange(ctx context.Context, c *call, m mcp.Message, header http.Header) {
	err := s.remote.Exchange(ctx, m, header, func(m mcp.Message) { s.fromServer(m, c) })
	if err == nil || ctx.Err() != nil {
		return
	}
	status, refused := errors.AsType[*mcp.StatusError](err)
	switch {
	case s.ctx.Err() != nil:
		// The connection can close before the request has heard why.
		c.settle(outcome{err: context.Cause(s.ctx)})
	case refused && status.Code == http.StatusNotFound && !c.modern() && s.remote.HasSession():
		s.end(unreachable(failf(codeServerFailed, "the server has ended the session; connect again")))
		c.settle(outcome{err: context.Cause(s.ctx)})
	case refused && status.RPC != nil && !status.NeedsLogin:
		c.settle(outcome{reply: reply{Message: mcp.Message{Error: status.RPC}, status: relayedStatus(status.Code)}})
	default:
		c.settle(outcome{err: s.serverFailure(err)})
	}
}

// cancelCall tells the server that nobody waits any more. In the stateless era over HTTP, closing
// the stream has said that already.
func (s *session) cancelCall(r *request, m mcp.Message) {
	if m.Method == methodInitialize || s.remote != nil && r.modern() {
		return
	}
	var params jsontext.Value
	if given := r.cancellation.Load(); given != nil {
		params = *given
	}
	notice := mcp.Message{Method: methodCancelled, Params: mcp.With(params, m.ID, "requestId")}
	if r.ctx.Err() == nil {
		// A listing has timed out, perhaps because the server no longer reads. Its client still waits.
		s.answerServer(notice)
		return
	}
	s.send(notice)
}

// register gives m its id. A progress token stays the client's, unless another client is using it.
func (s *session) register(c *call, m *mcp.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	c.number = s.lastID
	m.ID = strconv.AppendInt(nil, int64(c.number), 10)
	s.calls[string(m.ID)] = c
	if c.token = c.meta[keyProgress]; c.token != nil && m.Method == c.Method {
		if s.tokens[keyOf(c.token)] != nil {
			c.token = mcp.Quote(rand.Text())
			m.Params = mcp.With(m.Params, c.token, "_meta", keyProgress)
		}
		s.tokens[keyOf(c.token)] = c
	}
}

func (s *session) unregister(c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.calls, strconv.Itoa(c.number))
	if c.token != nil && s.tokens[keyOf(c.token)] == c {
		delete(s.tokens, keyOf(c.token))
	}
}

// keyOf is the same for two spellings of one string.
func keyOf(id jsontext.Value) string {
	if id.Kind() == '"' {
		return `"` + mcp.String(id)
	}
	return string(id)
}
