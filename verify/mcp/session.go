package mcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	// MaxIdle is how long the session of a client that has left without ending it is kept.
	MaxIdle = 30 * time.Minute
	// MaxBacklog is the number of messages that are kept for a client until its stream takes them.
	MaxBacklog = 64
)

// A Session is what a Streamable HTTP endpoint keeps for one client between its requests.
type Session struct {
	// ID is the value of the [SessionHeader]. It is empty if stateless requests share the session.
	ID string
	// Context ends with the session, and End ends it. The function given to [Sessions.Open] sets both.
	Context context.Context
	End     func()

	backlog chan *Message
	// requests counts the open HTTP requests, and lastUsed is when one last ended, in Unix nanoseconds.
	requests, lastUsed atomic.Int64
}

func (s *Session) session() *Session { return s }

// Queue keeps a message that belongs to no request for the client's stream. It reports false if the
// backlog is full, and never waits.
func (s *Session) Queue(m Message) bool {
	select {
	case s.backlog <- &m:
		return true
	default:
		return false
	}
}

// Release says that an HTTP request no longer uses the session.
func (s *Session) Release() {
	s.lastUsed.Store(time.Now().UnixNano())
	s.requests.Add(-1)
}

// ServeStream answers a DELETE by ending the session. It answers a GET with the queued messages, until
// ctx or the session ends.
func (s *Session) ServeStream(ctx context.Context, x *Exchange) {
	if x.HTTP.Method == http.MethodDelete {
		s.End()
		x.w.WriteHeader(http.StatusNoContent)
		return
	}
	x.KeepAlive()
	for open := x.StartStream(); open; {
		select {
		case m := <-s.backlog:
			open = x.Send(*m)
		case <-s.Context.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}

// Sessions is the table of an endpoint's sessions. C is the endpoint's own type, which embeds a [*Session].
// Each session has an owner, and its id is of no use to any other.
type Sessions[C interface{ session() *Session }] struct {
	// Max bounds all sessions, and MaxPerOwner, if it is not 0, those of one owner.
	Max, MaxPerOwner int

	// mu guards all. It is held while a session is created or ended.
	mu  sync.Mutex
	all map[sessionKey]C
}

type sessionKey struct{ owner, id, shared string }

// Open creates a session. If shared is not empty, all of the owner's requests with that value use one
// session, which has no id. The caller must call [Session.Release] unless there is an error.
func (t *Sessions[C]) Open(owner, shared string, create func(*Session) (C, error)) (C, error) {
	key := sessionKey{owner: owner, shared: shared}
	if shared == "" {
		key.id = rand.Text()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	c, found := t.all[key]
	if !found {
		if !t.makeRoom(owner) {
			return c, reject(http.StatusServiceUnavailable, "there is no room for another session")
		}
		var err error
		if c, err = create(&Session{ID: key.id, backlog: make(chan *Message, MaxBacklog)}); err != nil {
			return c, err
		}
		if t.all == nil {
			t.all = map[sessionKey]C{}
		}
		t.all[key] = c
	}
	c.session().requests.Add(1)
	return c, nil
}

// Find returns the owner's session that a request names, or a [*Rejection]. The caller must call
// [Session.Release] unless there is an error.
func (t *Sessions[C]) Find(owner string, x *Exchange) (none C, err error) {
	id, version := x.HTTP.Header.Get(SessionHeader), x.HTTP.Header.Get(VersionHeader)
	t.mu.Lock()
	defer t.mu.Unlock()
	c, found := t.all[sessionKey{owner: owner, id: id}]
	switch {
	case id == "":
		return none, reject(http.StatusBadRequest, "there is no "+SessionHeader+"; begin with initialize")
	case version != "" && !IsVersion(version):
		return none, reject(http.StatusBadRequest, VersionHeader+" is not a version of MCP")
	case !found || c.session().Context.Err() != nil:
		return none, reject(http.StatusNotFound, "the session has ended; begin again with initialize")
	}
	c.session().requests.Add(1)
	return c, nil
}

// makeRoom reports whether the owner may have another session. If it must, it ends the owner's session
// that has been idle longest. It never ends another owner's.
func (t *Sessions[C]) makeRoom(owner string) bool {
	var idlest *Session
	var idlestKey sessionKey
	owned := 0
	for key, c := range t.all {
		switch s := c.session(); {
		case key.owner != owner:
		case s.Context.Err() != nil:
			delete(t.all, key)
		default:
			owned++
			if s.requests.Load() == 0 && (idlest == nil || s.lastUsed.Load() < idlest.lastUsed.Load()) {
				idlest, idlestKey = s, key
			}
		}
	}
	if owned < cmp.Or(t.MaxPerOwner, t.Max) && len(t.all) < t.Max {
		return true
	}
	if idlest != nil {
		idlest.End()
		delete(t.all, idlestKey)
	}
	return idlest != nil
}

// Expire removes the sessions that have ended, and ends those that have been idle for [MaxIdle].
func (t *Sessions[C]) Expire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, c := range t.all {
		s := c.session()
		if s.Context.Err() != nil || s.requests.Load() == 0 && time.Since(time.Unix(0, s.lastUsed.Load())) > MaxIdle {
			s.End()
			delete(t.all, key)
		}
	}
}

// All returns the sessions.
func (t *Sessions[C]) All() []C {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.all))
}

// Questions has the requests that an endpoint has sent to one client, until the client responds.
// The zero value is empty.
type Questions struct {
	// waiting has a chan Message for each id.
	waiting sync.Map
}

// Ask sends a request with send, and returns the client's result. If ctx ends first, it tells the client
// that the request is cancelled. The text of its error holds nothing that the client wrote.
func (q *Questions) Ask(ctx context.Context, question Message, send func(Message) bool) (jsontext.Value, error) {
	question.ID = Quote("assay-" + rand.Text())
	response := make(chan Message, 1)
	q.waiting.Store(IDKey(question.ID), response)
	defer q.waiting.Delete(IDKey(question.ID))
	if !send(question) {
		return nil, errors.New("the client has hung up")
	}
	select {
	case m := <-response:
		if m.Error != nil {
			return nil, errors.New("the client answered with an error")
		}
		return m.Result, nil
	case <-ctx.Done():
		send(Message{Method: MethodCancelled, Params: With(nil, question.ID, "requestId")})
		return nil, errors.New("the client did not answer")
	}
}

// Answer takes a client's response, and reports whether [Questions.Ask] was waiting for it.
func (q *Questions) Answer(m Message) bool {
	response, ok := q.waiting.LoadAndDelete(IDKey(m.ID))
	if ok {
		response.(chan Message) <- m
	}
	return ok
}
