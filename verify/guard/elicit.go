package guard

import (
	"crypto/rand"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
)

// elicit asks a client of the legacy era to confirm a call. It returns the result, or nil without one.
func (s *session) elicit(r *request, question jsontext.Value) jsontext.Value {
	// No request of the server's gets an id of this form.
	id, answer := mcp.Quote("assay-"+rand.Text()), make(chan mcp.Message, 1)
	s.asked.Store(keyOf(id), answer)
	defer s.asked.Delete(keyOf(id))
	// The client's other messages do not wait for a person.
	r.sent()
	if !r.out(mcp.Message{ID: id, Method: "elicitation/create", Params: question}) {
		return nil
	}
	select {
	case m := <-answer:
		return m.Result
	case <-r.ctx.Done():
	case <-time.After(s.answerTime):
	}
	r.out(mcp.Message{Method: methodCancelled, Params: mcp.With(nil, id, "requestId")})
	return nil
}

// takeAnswer reports whether a client's response is to a question of the guard's own.
func (s *session) takeAnswer(m mcp.Message) bool {
	answer, ok := s.asked.LoadAndDelete(keyOf(m.ID))
	if ok {
		answer.(chan mcp.Message) <- m
	}
	return ok
}
