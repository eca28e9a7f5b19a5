package gateway

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
)

// This file carries a server's questions to a client of the other era. A legacy server asks by sending a
// request during the call. A stateless server answers input_required, and the client calls again.

const (
	inputRequired = "input_required"
	// maxRounds bounds how often one call may ask for input, and maxQuestions how much it may ask each time.
	maxRounds, maxQuestions = 32, 32
	// A server that asks for nothing but another round may be waiting for a person. The pause between such rounds
	// doubles up to maxRoundPause, and the call ends after maxWaiting.
	firstRoundPause, maxRoundPause, maxWaiting = 250 * time.Millisecond, 2 * time.Second, 30 * time.Minute

	// suspendedPrefix begins a requestState that is a random handle. It is valid once, and only in this process.
	suspendedPrefix = "assay-call."
	maxSuspended    = 64
	questionKey     = "question"
	// pageKey begins the key of a question that was made from error -32042.
	pageKey = "assay-page-"
)

// questionOf reads a member of inputRequests.
func questionOf(member mcp.Member) mcp.Message {
	asked := mcp.Parse(member.Value)
	return mcp.Message{Method: asked.Text("method"), Params: asked.Get("params")}
}

// sendInRounds serves a legacy client from a stateless server. It sends the client each question as a
// request, and calls the server again with the answers.
func (c *call) sendInRounds() mcp.Message {
	pause, waitingSince := firstRoundPause, time.Now()
	for rounds := 0; rounds < maxRounds; {
		answer := c.send(c.ctx, c.relay)
		result := mcp.Parse(answer.Result)
		if result.Text("resultType") != inputRequired {
			return answer
		}
		requests := result.At("inputRequests")
		if len(requests) > maxQuestions {
			break
		}
		var responses jsontext.Value
		for _, member := range requests {
			question := questionOf(member)
			if !c.client.profile.canAnswer(question) {
				const text = "%s asks for input that needs a capability which the client has not declared"
				return failure(mcp.CodeServerFailed, text, c.server.name)
			}
			response, err := c.ask(c.ctx, question)
			if err != nil {
				return failure(mcp.CodeRefused, "%s asked for input, and %v", c.server.name, err)
			}
			responses = mcp.With(responses, response, member.Key)
		}
		c.serverParams = c.serverParams.With(mcp.KeyState, result.Get(mcp.KeyState)).With(mcp.KeyResponses, responses)
		if len(requests) > 0 {
			rounds, pause, waitingSince = rounds+1, firstRoundPause, time.Now()
			continue
		}
		// A client that has hung up can never get the result.
		if !await.Sleep(c.ctx, pause) || c.HTTP.Context().Err() != nil || time.Since(waitingSince) > maxWaiting {
			const text = "%s was still waiting when the call was cancelled, or after the limit of %s"
			return failure(mcp.CodeServerFailed, text, c.server.name, maxWaiting)
		}
		pause = min(2*pause, maxRoundPause)
	}
	const text = "%s asks for more than the limit of %d rounds of %d questions"
	return failure(mcp.CodeServerFailed, text, c.server.name, maxRounds, maxQuestions)
}

// labelPages applies [server.labelQuestion] to the pages in a server's error -32042.
func (s *server) labelPages(e *mcp.Error) *mcp.Error {
	if pages := mcp.At(e.Data, "elicitations"); pages != nil {
		label := func(page jsontext.Value) jsontext.Value { return s.labelQuestion(mcp.Parse(page)).JSON() }
		e.Data = mcp.With(e.Data, mcp.EditItems(pages, label), "elicitations")
	}
	return e
}

// askToVisit answers a call with an error. Error -32042 says that a person must first visit web pages, and exists only
// in the legacy era. A stateless client gets those pages as questions, and then calls again.
func (r *request) askToVisit(e *mcp.Error) mcp.Message {
	if e.Code != mcp.CodeURLRequired || !r.Stateless {
		return mcp.Message{Error: e}
	}
	var questions mcp.Members
	for _, page := range mcp.Parse(e.Data).Items("elicitations") {
		params, key := mcp.Parse(page), fmt.Sprint(pageKey, len(questions))
		if strings.HasPrefix(params.Text("elicitationId"), loginKey) {
			key = loginKey
		}
		if params.Text("url") != "" && len(questions) < maxQuestions {
			params = params.Only("message", "url").WithText("mode", "url")
			question := mcp.Members{}.WithText("method", mcp.MethodElicit).With("params", params.JSON())
			questions = questions.With(key, question.JSON())
		}
	}
	switch {
	case len(questions) == 0:
		e.Code = mcp.CodeServerFailed
	case !r.client.profile.opensPages():
		e = errorf(mcp.CodeMissingCapability, "the call needs a visit to a web page, which the client cannot open")
		e.Data = []byte(`{"requiredCapabilities":{"elicitation":{"url":{}}}}`)
	default:
		return success(mcp.Members{}.WithText("resultType", inputRequired).With("inputRequests", questions.JSON()))
	}
	return mcp.Message{Error: e}
}

// hasDeclinedPage reports whether a request answers a question from [request.askToVisit] with anything but consent.
func hasDeclinedPage(r *request) bool {
	return slices.ContainsFunc(r.params.At(mcp.KeyResponses), func(m mcp.Member) bool {
		return strings.HasPrefix(m.Key, pageKey) && mcp.Parse(m.Value).Text("action") != "accept"
	})
}

// A bridgedCall serves a stateless client from a legacy server. When the server asks a question, the client
// gets input_required and the call is suspended until the client's next round. The server is called only once.
type bridgedCall struct {
	*call
	// digest is set when the call is suspended. A round that resumes the call must have the same one.
	digest    manifest.Digest
	cancel    context.CancelFunc
	done      chan mcp.Message
	questions chan mcp.Message
	// asked is the question that the client has been given, and expiry ends the wait for its answer.
	asked  mcp.Message
	expiry *time.Timer

	// mu guards round, which is the client's open request or nil, and ended.
	mu    sync.Mutex
	round *request
	ended bool
}

// callDigest is the same for every round of one call.
func callDigest(r *request) manifest.Digest {
	what := r.params.Only(nameKey(callKinds[r.Method]), "arguments").JSON()
	_ = what.Canonicalize(jsontext.CanonicalizeRawInts(false))
	return manifest.Sum(slices.Concat([]byte(r.Method), what))
}

func (c *call) sendToLegacyServer() mcp.Message {
	ctx, cancel := context.WithCancel(c.client.Context)
	b := &bridgedCall{
		call: c, cancel: cancel, round: c.request,
		done: make(chan mcp.Message, 1), questions: make(chan mcp.Message, maxQuestions),
	}
	c.until = ctx
	c.conn.retain()
	go func() {
		answer := c.send(ctx, b.receive)
		c.conn.release()
		b.done <- answer
	}()
	return b.wait(c.request)
}

// receive takes what the server says during the call.
func (b *bridgedCall) receive(m mcp.Message) bool {
	b.mu.Lock()
	r := b.round
	queued := m.IsRequest() && !b.ended && b.client.profile.canAnswer(m) && trySend(b.questions, m)
	b.mu.Unlock()
	if m.IsRequest() || r == nil {
		return queued
	}
	if m.Method == mcp.MethodProgress {
		// Each round has its own token, but the server knows only the first.
		token := r.params.At("_meta").Get(mcp.KeyProgress)
		if token == nil {
			return true
		}
		m.Params = mcp.With(m.Params, token, mcp.KeyProgress)
	}
	return b.conn.relay(m, r.logLevel(), r.Send)
}

func (b *bridgedCall) setRound(r *request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.round = r
}

// wait returns the answer to one round: the server's result, or its next question.
func (b *bridgedCall) wait(r *request) mcp.Message {
	// The server may have answered or asked while no round was open, and been withdrawn since.
	if err := b.conn.guarded.Withdrawal(); err != nil {
		b.end()
		return mcp.Message{Error: guard.ClientError(speaker, err)}
	}
	select {
	case answer := <-b.done:
		b.setRound(nil)
		context.AfterFunc(r.HTTP.Context(), b.end)
		return answer
	case b.asked = <-b.questions:
		return b.suspend()
	case <-r.ctx.Done():
		b.end()
		return failure(mcp.CodeRefused, "the request was cancelled")
	}
}

func (b *bridgedCall) suspend() mcp.Message {
	b.setRound(nil)
	c, state, digest := b.client, suspendedPrefix+rand.Text(), callDigest(b.request)
	question := mcp.Members{}.WithText("method", b.asked.Method).With("params", b.conn.attribute(b.asked))
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.suspended) >= maxSuspended {
		b.end()
		return failure(mcp.CodeRefused, "more than the limit of %d calls wait for input", maxSuspended)
	}
	b.digest, c.suspended[state] = digest, b
	b.expiry = time.AfterFunc(policy.AnswerTime, func() {
		if c.takeSuspended(state, digest) != nil {
			b.end()
		}
	})
	result := mcp.Members{}.WithText("resultType", inputRequired)
	result = result.With("inputRequests", mcp.With(nil, question.JSON(), questionKey))
	return success(result.WithText(mcp.KeyState, state))
}

// end cancels the server's call if it is still open, and answers its open questions with an error.
func (b *bridgedCall) end() {
	b.cancel()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended, b.round = true, nil
	refusal := errorf(mcp.CodeRefused, "the client did not answer")
	if b.asked.ID != nil {
		go b.conn.guarded.Send(mcp.Message{ID: b.asked.ID, Error: refusal})
	}
	for len(b.questions) > 0 {
		question := <-b.questions
		go b.conn.guarded.Send(mcp.Message{ID: question.ID, Error: refusal})
	}
}

func (c *client) takeSuspended(state string, digest manifest.Digest) *bridgedCall {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.suspended[state]
	if b == nil || b.digest != digest {
		return nil
	}
	delete(c.suspended, state)
	b.expiry.Stop()
	return b
}

// resume gives the client's answer to the server, and continues the suspended call.
func resume(r *request, state string) mcp.Message {
	b := r.client.takeSuspended(state, callDigest(r))
	if b == nil {
		return failure(mcp.CodeInvalidParams, "no call waits under this requestState: it has expired, was used, "+
			"or belongs to another call or instance; the server may have acted on the call")
	}
	response := r.params.At(mcp.KeyResponses).Get(questionKey)
	if response.Kind() != '{' {
		return b.suspend()
	}
	b.setRound(r)
	b.conn.guarded.Send(mcp.Message{ID: b.asked.ID, Result: response})
	b.asked = mcp.Message{}
	return b.wait(r)
}
