package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/policy"
)

const (
	// maxBacklog is what is kept for a client until its stream takes it.
	maxBacklog = 64
	// maxInFlight bounds a client's open requests.
	maxInFlight = 1024
	askWait     = policy.AnswerTime
)

// A client is a session of the legacy era, or all the stateless requests of one principal that
// have one profile. Either way it never spans principals.
type client struct {
	// id is the session's, and empty in the stateless era.
	id      string
	subject string
	profile profile
	// principal is that of the latest request, and says which servers' changes the client hears of.
	principal atomic.Pointer[principal]
	ctx       context.Context
	end       context.CancelFunc
	backlog   chan guard.Message

	// The table's lock guards these.
	busy int
	used time.Time

	mu sync.Mutex
	// previous is the last tool that it called, and of which server.
	previous   string
	previousOf *server
	// These are for a session.
	level      string
	requests   map[string]context.CancelFunc
	questions  map[string]chan guard.Message
	subscribed map[string]func()
	// These are for stateless requests.
	listeners map[*listener]bool
	parked    map[string]*parked
}

// deliver sends what belongs to no request. It never waits for the client.
func (c *client) deliver(m guard.Message) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.profile.modern() {
		return (m.Method != methodUpdated || concerns(m, slices.Collect(maps.Keys(c.subscribed)))) && offer(c.backlog, m)
	}
	for l := range c.listeners {
		if l.wants(m) {
			offer(l.messages, m)
		}
	}
	return true
}

func offer(queue chan<- guard.Message, m guard.Message) bool {
	select {
	case queue <- m:
		return true
	default:
		return false
	}
}

func (c *client) logLevel() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.level
}

// noteTool remembers a tool that is called, and names the one before it as that server's guard would.
func (c *client) noteTool(at *server, name string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	previous := c.previous
	if c.previousOf != nil && c.previousOf != at {
		previous += " of " + string(c.previousOf.name)
	}
	c.previous, c.previousOf = name, at
	return previous
}

// track lets a session's client cancel a request, until the function that it returns is called.
func (c *client) track(id string, cancel context.CancelFunc) (done func(), ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.requests[id] != nil {
		return nil, false
	}
	c.requests[id] = cancel
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.requests, id)
	}, true
}

func (c *client) cancel(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.requests[id]; cancel != nil {
		cancel()
	}
}

// ask puts a question of the gateway's own to a session's client, on the stream of its request.
func (r *request) ask(ctx context.Context, question guard.Message) (object, error) {
	c, id, answer := r.client, rand.Text(), make(chan guard.Message, 1)
	c.mu.Lock()
	c.questions[id] = answer
	c.mu.Unlock()
	defer c.answered(id, guard.Message{})
	if question.ID = quote(id); !r.Send(question) {
		return nil, errors.New("the client has hung up")
	}
	ctx, cancel := context.WithTimeout(ctx, askWait)
	defer cancel()
	select {
	case m := <-answer:
		if m.Error != nil {
			return nil, errors.New("the client answered with an error")
		}
		return parse(m.Result), nil
	case <-ctx.Done():
		r.Send(guard.Message{Method: methodCancelled, Params: object{}.with("requestId", question.ID).json()})
		return nil, errors.New("the client did not answer")
	}
}

// answered reports whether a question was waiting for this response.
func (c *client) answered(id string, m guard.Message) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	answer := c.questions[id]
	delete(c.questions, id)
	return answer != nil && offer(answer, m)
}
