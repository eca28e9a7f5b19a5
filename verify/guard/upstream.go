package guard

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
)

// maxPendingSends bounds the guard's own messages that wait for a server to read them.
const maxPendingSends = 64

// An upstream is the transport to the server. It pairs requests with their responses, and checks nothing.
//
// It gives each request an id of its own. So the guard can send its own requests between the client's,
// and a response counts only once, and only if a request is waiting for it.
type upstream struct {
	state   *sessionState
	options *Options
	// Either process is set, or remote and session are.
	process *mcp.Stdio
	remote  *mcp.HTTP
	session *remoteSession
	// receive takes the server's requests and notifications. Over HTTP, during is the call on whose
	// stream the message came.
	receive func(m mcp.Message, during *call)
	// onToken takes each access token of a login before it is sent.
	onToken      func(string)
	pendingSends chan struct{}
	// hasAnswered says that the server has finished starting.
	hasAnswered atomic.Bool

	// mu guards the fields below. It is never held while sending.
	mu     sync.Mutex
	lastID int
	// calls has the unanswered calls by the guard's id, and tokens has them by progress token.
	calls, tokens map[string]*call
}

// A call is a request that waits for the server: the client's own, or a listing that is made for it.
type call struct {
	*request
	number int
	// token is the progress token that the server knows, if any.
	token  jsontext.Value
	answer chan reply
}

// resolve delivers the call's response or error. Only the first one counts.
func (c *call) resolve(answer reply) {
	select {
	case c.answer <- answer:
	default:
	}
}

func newUpstream(state *sessionState, o *Options) *upstream {
	return &upstream{
		state: state, options: o, pendingSends: make(chan struct{}, maxPendingSends),
		calls: map[string]*call{}, tokens: map[string]*call{},
	}
}

func (u *upstream) connect(receive func(mcp.Message, *call)) (err error) {
	u.receive = receive
	t, limit, pin := u.state.started.target, u.options.MaxMessageBytes, u.state.pin
	if t.URL != "" {
		endpoint := mcp.Endpoint{URL: t.URL, Header: t.Header, MaxMessageBytes: limit, Logins: pin.watch.Logins()}
		if person := u.state.person; person != nil {
			endpoint.Logins = person.Logins
		}
		if endpoint.Logins != nil {
			logins := *endpoint.Logins
			logins.OnToken, endpoint.Logins = u.onToken, &logins
		}
		endpoint.Transport, endpoint.Budget = pin.transport(), u.options.Budget
		u.remote, err = mcp.Dial(endpoint)
	} else {
		// A server may write before Start has returned, and an answer to it needs u.process.
		started := make(chan struct{})
		defer close(started)
		var stderr io.Writer
		if u.options.ServerStderr != nil {
			stderr = redactingWriter{u.options.ServerStderr, u.state.started.secrets}
		}
		u.process, err = mcp.Start(mcp.Command{
			Args: t.Command, Dir: t.Dir, Env: t.Env, MaxMessageBytes: limit, Stderr: stderr,
			Sandbox: u.sandbox(), Budget: u.options.Budget,
			OnMessage: func(m mcp.Message, err error) {
				<-started
				if bad, ok := errors.AsType[*mcp.MalformedError](err); ok {
					u.skippedMalformed(bad)
				} else if tooLarge, ok := errors.AsType[*mcp.SizeError](err); ok {
					u.skipped(tooLarge)
				} else {
					u.dispatch(m, nil)
				}
			},
			OnLog: func([]byte) { u.state.events.Dropped("", "the server wrote text to stdout that is not JSON-RPC") },
		})
	}
	if err != nil {
		return u.startFailure(err)
	}
	return nil
}

// closeAtEnd closes the process or the session over HTTP when the session has ended, and then calls closed.
func (u *upstream) closeAtEnd(closed func()) {
	if u.remote != nil {
		context.AfterFunc(u.state.ctx, func() {
			u.remote.Close()
			closed()
		})
		return
	}
	go func() {
		_, err := u.process.Receive(u.state.ctx)
		u.state.end(unreachable(serverFailure(err, u.state.pin.pin)))
		u.process.Close()
		closed()
	}()
}

// roundTrip sends m on behalf of r, and returns the server's unchecked response. If a remote server has forgotten
// the session, roundTrip sets up a new one. It then repeats m only if that can have no effect twice.
func (u *upstream) roundTrip(ctx context.Context, r *request, m mcp.Message, header http.Header) (reply, error) {
	if u.remote == nil || r.stateless() || r.renews || m.Method == mcp.MethodInitialize {
		return u.sendOnce(ctx, r, m, header)
	}
	if err := u.session.ready(ctx, ""); err != nil {
		return reply{}, err
	}
	answer, err := u.sendOnce(ctx, r, m, header)
	if answer.lostSession == "" {
		return answer, err
	}
	if err := u.session.ready(ctx, answer.lostSession); err != nil {
		return reply{}, err
	}
	if listMethods[m.Method] == "" && !emptyMethods[m.Method] {
		return reply{}, errSessionLost
	}
	return u.sendOnce(ctx, r, m, header)
}

func (u *upstream) sendOnce(ctx context.Context, r *request, m mcp.Message, header http.Header) (reply, error) {
	if ctx.Err() != nil {
		return reply{}, context.Cause(ctx)
	}
	c := &call{request: r, answer: make(chan reply, 1)}
	u.register(c, &m)
	defer u.unregister(c)
	var answer reply
	defer u.openCall(r, m)(&answer)
	if u.process != nil {
		if err := u.process.Send(ctx, m); err != nil && ctx.Err() == nil {
			u.state.end(unreachable(serverFailure(err, u.state.pin.pin)))
		}
	}
	// The client's next message keeps waiting during a greeting, and during a listing that is made for a call.
	if m.Method == r.Method && m.Method != mcp.MethodInitialize {
		r.sent()
	}
	if u.remote != nil {
		u.post(ctx, c, m, header)
	}
	select {
	case answer = <-c.answer:
	case <-ctx.Done():
		// A server may answer and then exit at once.
		if len(c.answer) == 0 {
			u.cancel(r, m)
			return reply{}, context.Cause(ctx)
		}
		answer = <-c.answer
	}
	return answer, answer.err
}

// ask is roundTrip for a request whose errors are not passed on in the server's own words.
func (u *upstream) ask(ctx context.Context, r *request, m mcp.Message) (jsontext.Value, error) {
	answer, err := u.roundTrip(ctx, r, m, nil)
	if err == nil && answer.Error != nil {
		return nil, redactError(r, answer, u.state.pin.pin)
	}
	return answer.Result, err
}

func (u *upstream) post(ctx context.Context, c *call, m mcp.Message, header http.Header) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	err := u.remote.Exchange(ctx, m, header, func(m mcp.Message) {
		u.dispatch(m, c)
		if m.Method == mcp.MethodCancelled && len(c.answer) > 0 {
			// The server has ended a subscription, and may leave its stream open.
			hangUp()
		}
	})
	if err == nil || ctx.Err() != nil {
		return
	}
	answer := reply{lostSession: mcp.LostSession(err)}
	switch status, refused := errors.AsType[*mcp.StatusError](err); {
	case u.state.ctx.Err() != nil:
		// The connection can close before the request's context has ended.
		answer = reply{err: context.Cause(u.state.ctx)}
	case refused && status.RPC != nil && !status.NeedsLogin:
		answer.Error, answer.status = status.RPC, relayedStatus(status.Code)
	default:
		answer.err = serverFailure(err, u.state.pin.pin)
	}
	c.resolve(answer)
}

// cancel tells the server that nobody waits for m any more. In the stateless era over HTTP, closing
// the stream has already said that.
func (u *upstream) cancel(r *request, m mcp.Message) {
	if m.Method == mcp.MethodInitialize || u.remote != nil && r.stateless() {
		return
	}
	params := *cmp.Or(r.cancellation.Load(), new(jsontext.Value))
	notice := mcp.Message{Method: mcp.MethodCancelled, Params: mcp.With(params, m.ID, "requestId")}
	if r.ctx.Err() == nil {
		// A listing has timed out, perhaps because the server no longer reads, and the client still waits.
		u.sendLater(notice)
	} else {
		u.send(notice)
	}
}

// send delivers a notification or a response. If it is lost, the request that depends on it fails.
func (u *upstream) send(m mcp.Message) {
	switch {
	case u.state.ctx.Err() != nil:
	case u.process != nil:
		_ = u.process.Send(context.Background(), m)
	default:
		ctx, cancel := context.WithTimeout(u.state.ctx, u.options.Timeout)
		defer cancel()
		_ = u.remote.Exchange(ctx, m, nil, func(mcp.Message) {})
	}
}

// sendLater does not wait, since the server may itself be waiting for the guard to read.
// It drops the message if too many are pending.
func (u *upstream) sendLater(m mcp.Message) {
	select {
	case u.pendingSends <- struct{}{}:
		go func() {
			u.send(m)
			<-u.pendingSends
		}()
	default:
	}
}

// dispatch takes each message from the server.
func (u *upstream) dispatch(m mcp.Message, during *call) {
	if m.Method != "" {
		u.receive(m, during)
		return
	}
	u.mu.Lock()
	c := u.calls[string(m.ID)]
	delete(u.calls, string(m.ID))
	u.mu.Unlock()
	if c == nil {
		u.state.events.Dropped("", "the server sent a response that nothing awaits")
		return
	}
	u.hasAnswered.Store(true)
	if c.until != nil {
		m.HoldUntil(c.until)
	}
	c.resolve(reply{Message: m})
}

// skippedMalformed acts on a message that could not be read, so that nobody goes on waiting for it.
func (u *upstream) skippedMalformed(bad *mcp.MalformedError) {
	reason := "the server sent a malformed message"
	if limit := bad.Limit(); limit != nil {
		reason = limit.Error()
	}
	u.state.events.Dropped("", reason)
	u.failCalls(mcp.Outlines(bad.Data), serverFailure(bad, u.state.pin.pin))
}

// skipped acts on a message that was too large, so that nobody goes on waiting for it.
func (u *upstream) skipped(tooLarge *mcp.SizeError) {
	u.state.events.Dropped("", tooLarge.Error())
	u.failCalls(tooLarge.Outlines, serverFailure(tooLarge, u.state.pin.pin))
	for _, o := range tooLarge.Outlines {
		if o.Method != nil && (o.ID.Kind() == '"' || o.ID.Kind() == '0') {
			u.sendLater(errorReply(u.options.Speaker, o.ID, tooLarge).Message)
		}
	}
}

// failCalls fails the calls that a refused message was meant for, or all calls if that is unknown.
func (u *upstream) failCalls(outlines []mcp.Outline, err error) {
	failed := reply{err: err}
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, o := range outlines {
		if c := u.calls[string(o.ID)]; c != nil && (o.Method == nil || o.Result != nil) {
			c.resolve(failed)
		}
	}
	if len(outlines) == 0 {
		for _, c := range u.calls {
			c.resolve(failed)
		}
	}
}

// register gives m its id. The progress token stays the client's, unless another client is using it.
func (u *upstream) register(c *call, m *mcp.Message) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.lastID++
	c.number = u.lastID
	m.ID = strconv.AppendInt(nil, int64(c.number), 10)
	u.calls[string(m.ID)] = c
	c.token = c.meta[mcp.KeyProgress]
	if c.token == nil || m.Method != c.Method {
		return
	}
	if u.tokens[mcp.IDKey(c.token)] != nil {
		c.token = mcp.Quote(rand.Text())
		m.Params = mcp.With(m.Params, c.token, "_meta", mcp.KeyProgress)
	}
	u.tokens[mcp.IDKey(c.token)] = c
}

func (u *upstream) unregister(c *call) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.calls, strconv.Itoa(c.number))
	if c.token != nil && u.tokens[mcp.IDKey(c.token)] == c {
		delete(u.tokens, mcp.IDKey(c.token))
	}
}

func (u *upstream) openCalls() int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return len(u.calls)
}

func (u *upstream) callByID(id jsontext.Value) *call {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.calls[string(id)]
}

func (u *upstream) callByToken(token jsontext.Value) *call {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.tokens[mcp.IDKey(token)]
}

// newestCall returns the newest open call that is not a subscription, and how many such calls there are.
func (u *upstream) newestCall() (newest *call, count int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, c := range u.calls {
		if c.Method == mcp.MethodListen {
			continue
		}
		count++
		if newest == nil || c.number > newest.number {
			newest = c
		}
	}
	return newest, count
}
