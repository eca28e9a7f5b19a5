package gateway

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
)

const (
	// parkedPrefix begins a requestState that is only a random handle, good once and in this process.
	parkedPrefix = "assay-call."
	maxParked    = 64
	questionKey  = "question"
)

// A parked call serves a stateless client from a server of the legacy era. When the server asks
// something, the client is answered with input_required while the server's call stays open, and
// the client's next round takes it up again. The call goes out only once.
type parked struct {
	*call
	purpose   manifest.Digest
	cancel    context.CancelFunc
	done      chan guard.Message
	questions chan guard.Message
	// asked is the question that the client has, and expiry ends the wait for its answer.
	asked  guard.Message
	expiry *time.Timer

	mu sync.Mutex
	// round is the request that waits, if one does.
	round *request
	over  bool
}

// purposeOf is the same for every round of one call.
func purposeOf(r *request, kind manifest.Kind) manifest.Digest {
	what := r.params.only(nameKey(kind), "arguments").json()
	_ = what.Canonicalize(jsontext.CanonicalizeRawInts(false))
	return manifest.Sum(slices.Concat([]byte(r.Method), what))
}

func (c *call) park() guard.Message {
	p := &parked{call: c, done: make(chan guard.Message, 1), questions: make(chan guard.Message, maxQuestions), round: c.request}
	ctx, cancel := context.WithCancel(c.link.ctx)
	p.cancel = cancel
	c.link.hold()
	go func() {
		defer c.link.release()
		p.done <- c.send(ctx, p.receive)
	}()
	return p.wait(c.request)
}

func (p *parked) receive(m guard.Message) bool {
	p.mu.Lock()
	r, queued := p.round, m.IsRequest() && !p.over && p.client.profile.takes(m) && offer(p.questions, m)
	p.mu.Unlock()
	if m.IsRequest() || r == nil {
		return queued
	}
	if m.Method == methodProgress {
		// Each round has a token of its own, and the server knows the first.
		token := r.params.at("_meta").get(keyProgress)
		if token == nil {
			return true
		}
		m.Params = parse(m.Params).with(keyProgress, token).json()
	}
	return p.link.relay(m, r.logLevel(), r.Send)
}

func (p *parked) attend(r *request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.round = r
}

func (p *parked) wait(r *request) guard.Message {
	// The server may have answered or asked while no round was open, and been withdrawn since.
	if err := p.link.conn.Withdrawal(); err != nil {
		p.end()
		return guard.Message{Error: guard.ClientError(err)}
	}
	select {
	case answer := <-p.done:
		p.end()
		return answer
	case p.asked = <-p.questions:
		return p.suspend()
	case <-r.ctx.Done():
		p.end()
		return failure(codeRefused, "the request was cancelled")
	}
}

func (p *parked) suspend() guard.Message {
	p.attend(nil)
	c, state := p.client, parkedPrefix+rand.Text()
	question := p.link.attribute(p.asked)
	asked := object{}.withText("method", question.Method).with("params", question.Params)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.parked) >= maxParked {
		p.end()
		return failure(codeRefused, "more than the limit of %d calls wait for input", maxParked)
	}
	purpose := purposeOf(p.request, p.kind)
	p.purpose, c.parked[state] = purpose, p
	p.expiry = time.AfterFunc(askWait, func() {
		if c.unpark(state, purpose) != nil {
			p.end()
		}
	})
	return success(object{}.withText("resultType", inputRequired).
		with("inputRequests", object{}.with(questionKey, asked.json()).json()).withText("requestState", state))
}

// end cancels the server's call if that is still open, and leaves none of its questions waiting.
func (p *parked) end() {
	p.cancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.over, p.round = true, nil
	for question := p.asked; question.ID != nil || len(p.questions) > 0; question.ID = nil {
		if question.ID == nil {
			question = <-p.questions
		}
		go p.link.conn.Send(guard.Message{ID: question.ID, Error: failure(codeRefused, "the client did not answer").Error})
	}
}

func (c *client) unpark(state string, purpose manifest.Digest) *parked {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.parked[state]
	if p == nil || p.purpose != purpose {
		return nil
	}
	delete(c.parked, state)
	p.expiry.Stop()
	return p
}

func resume(r *request, kind manifest.Kind, state string) guard.Message {
	p := r.client.unpark(state, purposeOf(r, kind))
	if p == nil {
		return failure(codeInvalidParams, "no call waits under this requestState: it has expired, was used, or is of another call or instance; the server may have acted on the call")
	}
	response := r.params.at("inputResponses").get(questionKey)
	if response.Kind() != '{' {
		return p.suspend()
	}
	p.attend(r)
	p.link.conn.Send(guard.Message{ID: p.asked.ID, Result: response})
	p.asked = guard.Message{}
	return p.wait(r)
}
