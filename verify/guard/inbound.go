package guard

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
)

const (
	// maxAnswering bounds the guard's own messages that are on their way to a server.
	maxAnswering = 64
	// maxIDBytes bounds the id of a server's request, which is kept until the client answers.
	maxIDBytes = 1024
)

// fromProcess fails the calls that a malformed message was meant for, or all if there is no telling.
func (s *session) fromProcess(m mcp.Message, err error) {
	bad, ok := errors.AsType[*mcp.MalformedError](err)
	if !ok {
		s.fromServer(m, nil)
		return
	}
	failed, meant := outcome{err: s.unreadable()}, mcp.Outlines(bad.Data)
	var calls []*call
	s.mu.Lock()
	for _, o := range meant {
		if c := s.calls[string(o.ID)]; c != nil && (o.Method == nil || o.Result != nil) {
			calls = append(calls, c)
		}
	}
	if len(meant) == 0 {
		calls = slices.Collect(maps.Values(s.calls))
	}
	s.mu.Unlock()
	for _, c := range calls {
		c.settle(failed)
	}
}

// fromServer takes each message from the server. Over HTTP, during is the call on whose stream it came.
func (s *session) fromServer(m mcp.Message, during *call) {
	switch {
	case m.Method == "":
		s.mu.Lock()
		c := s.calls[string(m.ID)]
		delete(s.calls, string(m.ID))
		s.mu.Unlock()
		if c == nil {
			s.events.Dropped("", "the server sent a response that nothing awaits")
			return
		}
		c.settle(outcome{reply: reply{Message: m}})
	case len(m.ID) > maxIDBytes:
		s.events.Dropped(m.Method, "the server sent a request with an overlong id")
	case m.IsRequest():
		if err := s.question(m, during); err != nil {
			s.answerServer(replyTo(m.ID, err).Message)
		}
	default:
		s.notification(m, during)
	}
}

// answerServer does not wait for a server that may itself be waiting to be read.
// Past the bound, a flood of requests goes unanswered.
func (s *session) answerServer(m mcp.Message) {
	select {
	case s.answering <- struct{}{}:
		go func() {
			s.send(m)
			<-s.answering
		}()
	default:
	}
}

func (s *session) question(m mcp.Message, during *call) (err error) {
	if err := s.Err(); err != nil {
		return errors.New("the server may not be used now")
	}
	if s.out == nil {
		return failf(mcp.CodeInvalidRequest, "a stateless client takes no requests")
	}
	if m.Params, err = s.vetQuestion(m.Method, m.Params); err == nil {
		m.Params, err = s.vetContent(m.Params)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.lastID++
	id, full := strconv.Itoa(s.lastID), len(s.questions) >= maxInFlight
	if !full {
		s.questions[id] = m.ID.Clone()
	}
	s.mu.Unlock()
	if m.ID = jsontext.Value(id); !full && s.deliver(m, during, true) {
		return nil
	}
	s.mu.Lock()
	delete(s.questions, id)
	s.mu.Unlock()
	return errors.New("the client cannot be asked now")
}

func (s *session) notification(m mcp.Message, during *call) {
	subscription := mcp.At(m.Params, "_meta", keySubscription)
	var err error
	if kinds := listChanges[m.Method]; kinds != nil {
		s.listChanged(kinds)
		m.Params = nil
	} else if m.Params, err = s.vetContent(m.Params); err != nil {
		return
	}
	if s.Err() != nil {
		return
	}
	switch {
	case m.Method == methodProgress:
		s.progress(m, during)
	case m.Method == methodCancelled:
		s.cancelled(m, during)
	case listChanges[m.Method] == nil && !serverNotifications[m.Method] && !s.allows(m.Method):
		s.events.Dropped(m.Method, "the server sent a notification that the guard does not know")
	case subscription != nil:
		s.mu.Lock()
		c := s.calls[string(subscription)]
		s.mu.Unlock()
		if c != nil && c.Method == methodListen {
			m.Params = mcp.With(m.Params, c.ID, "_meta", keySubscription)
			c.out(m)
		}
	default:
		s.deliver(m, during, m.Method == "notifications/message")
	}
}

func (s *session) progress(m mcp.Message, during *call) {
	token := mcp.At(m.Params, keyProgress)
	s.mu.Lock()
	c := s.tokens[keyOf(token)]
	s.mu.Unlock()
	switch {
	case c != nil && bytes.Equal(token, c.meta[keyProgress]):
		c.out(m)
	case c != nil:
		m.Params = mcp.With(m.Params, c.meta[keyProgress], keyProgress)
		c.out(m)
	case token != nil && s.out != nil:
		// A task goes on reporting after its call has returned.
		s.deliver(m, during, false)
	}
}

// cancelled withdraws a request of the server's.
func (s *session) cancelled(m mcp.Message, during *call) {
	key := keyOf(mcp.At(m.Params, "requestId"))
	var id jsontext.Value
	s.mu.Lock()
	for ours, theirs := range s.questions {
		if theirs != nil && keyOf(theirs) == key {
			id = jsontext.Value(ours)
		}
	}
	delete(s.questions, string(id))
	s.mu.Unlock()
	if id != nil {
		m.Params = mcp.With(m.Params, id, "requestId")
		s.deliver(m, during, true)
	}
}

// deliver chooses the stream. A process does not say which request a message is about; if it is
// likely to be about one, the newest is taken. Among several clients nothing is guessed.
func (s *session) deliver(m mcp.Message, during *call, related bool) bool {
	if during == nil && related && s.process != nil {
		s.mu.Lock()
		open := slices.DeleteFunc(slices.Collect(maps.Values(s.calls)), func(c *call) bool { return c.Method == methodListen })
		s.mu.Unlock()
		if len(open) == 1 || len(open) > 1 && s.out != nil {
			during = slices.MaxFunc(open, func(a, b *call) int { return a.number - b.number })
		}
	}
	return during != nil && during.out(m) || s.out != nil && s.out(m)
}
