package mcp

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// maxServerRequests bounds the requests that a server may send on one connection.
const maxServerRequests = 1000

var errClosed = errors.New("the connection is closed")

// A Transport is a connection to one server. Send may be called from many goroutines, while another
// goroutine calls Receive.
type Transport interface {
	// Send delivers m. Over HTTP it lasts until the response to a request has been received.
	Send(ctx context.Context, m Message) error
	// Receive returns the server's next message. After an error there are no more.
	Receive(ctx context.Context) (Message, error)
	// Close ends the session, or the server's process tree.
	Close()
}

// A Client makes calls over a transport. It drops notifications, and responses that no call awaits.
type Client struct {
	transport Transport
	results   map[string]jsontext.Value
	cancel    context.CancelFunc
	done      chan struct{}
	err       error // set before done is closed

	// mu guards lastID and pending.
	mu      sync.Mutex
	lastID  int
	pending map[string]chan Message
}

// NewClient takes over t. It answers a request from the server with the result given for that
// method, or else with "method not found". The caller must call [Client.Close].
func NewClient(t Transport, results map[string]jsontext.Value) *Client {
	ctx, cancel := context.WithCancel(context.Background())
	c := &Client{transport: t, results: results, cancel: cancel, done: make(chan struct{})}
	c.pending = map[string]chan Message{}
	go func() {
		defer close(c.done)
		c.err = c.receive(ctx)
	}()
	return c
}

// Call returns the result of a request. An error response is returned as an [*Error].
func (c *Client) Call(ctx context.Context, method string, params jsontext.Value) (jsontext.Value, error) {
	answer := make(chan Message, 1)
	c.mu.Lock()
	c.lastID++
	id := strconv.Itoa(c.lastID)
	c.pending[id] = answer
	c.mu.Unlock()
	defer c.take(id)

	// Send may wait for the receiving loop, so it must not keep this call from seeing that loop end.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	failed := make(chan error, 1)
	go func() {
		if err := c.transport.Send(ctx, Message{ID: jsontext.Value(id), Method: method, Params: params}); err != nil {
			failed <- err
		}
	}()
	var m Message
	select {
	case m = <-answer:
	case err := <-failed:
		return nil, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-c.done:
		// A server may answer and exit at once.
		if len(answer) == 0 {
			return nil, c.err
		}
		m = <-answer
	}
	if m.Error != nil {
		return nil, m.Error
	}
	if m.flaw != nil {
		// What is signed or compared must be what the server really sends.
		return nil, m.flaw
	}
	return m.Result, nil
}

// Notify sends a notification without parameters.
func (c *Client) Notify(ctx context.Context, method string) error {
	return c.transport.Send(ctx, Message{Method: method})
}

// Close closes the transport and fails the calls in flight.
func (c *Client) Close() {
	c.cancel()
	c.transport.Close()
	<-c.done
}

func (c *Client) take(id string) chan Message {
	c.mu.Lock()
	defer c.mu.Unlock()
	answer := c.pending[id]
	delete(c.pending, id)
	return answer
}

func (c *Client) receive(ctx context.Context) error {
	for requests := 0; ; {
		m, err := c.transport.Receive(ctx)
		switch {
		case err != nil:
			return err
		case m.IsRequest():
			requests++
			if requests > maxServerRequests {
				return fmt.Errorf("the server sent more than %d requests of its own", maxServerRequests)
			}
			c.respond(ctx, m)
		case m.Method == "":
			if answer := c.take(string(m.ID)); answer != nil {
				answer <- m
			}
		}
	}
}

// respond blocks the receiving loop, so that a flood of requests cannot pile up in memory.
func (c *Client) respond(ctx context.Context, request Message) {
	response := Message{ID: request.ID, Result: c.results[request.Method]}
	if response.Result == nil {
		response.Error = &Error{Code: CodeMethodNotFound, Message: "Method not found"}
	}
	// If the server needs this response, the call that waits for it fails with an error of its own.
	_ = c.transport.Send(ctx, response)
}
