package guard

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/wire"
	"github.com/assay-mcp/assay/verify/policy"
)

// maxSpent bounds the confirmations that are used within one [policy.AnswerTime].
const maxSpent = 10_000

// A gate holds what decisions on calls share. The zero value is ready.
type gate struct {
	// schemas has a func() (*policy.Schema, error) for each signed tool that was called, by its digest.
	schemas sync.Map
	// seen is a [policy.Risk]. It is the process's, so that connecting again forgets nothing.
	seen atomic.Uint32

	keying    sync.Once
	confirmer *policy.Confirmer
	keyErr    error
}

// A detailed failure tells the client more than the log, which holds nothing of the arguments.
type detailed struct {
	*failure
	logged string
	// forModel marks what the protocol has a tool report in a result, so that a model can try again.
	forModel bool
}

func (d detailed) Unwrap() error { return d.failure }

// answerFor is [replyTo] for a request that a session has taken up.
func (s *session) answerFor(r *request, err error) reply {
	told := err
	if r.embedded != nil {
		told = s.discreet(err)
	}
	answer := replyTo(r.ID, told)
	if d, ok := errors.AsType[detailed](err); !ok || !d.forModel {
		return answer
	}
	text := wire.With(jsontext.Value(`{"type":"text"}`), wire.Quote(answer.Error.Message), "text")
	return reply{Message: wire.Message{Result: s.result(r,
		wire.Member{Key: "content", Value: wire.Array([]jsontext.Value{text})}, wire.Member{Key: "isError", Value: []byte("true")})}}
}

func reasonData(code string) jsontext.Value { return wire.With(nil, wire.Quote(code), "code") }

// checkArguments holds a call against the tool's signed schema, which the first call compiles.
func (g *Guard) checkArguments(r *request, tool manifest.Definition) error {
	compiled, ok := g.gate.schemas.Load(tool.Digest)
	if !ok {
		compiled, _ = g.gate.schemas.LoadOrStore(tool.Digest, sync.OnceValues(func() (*policy.Schema, error) { return policy.CompileSchema(tool) }))
	}
	schema, err := compiled.(func() (*policy.Schema, error))()
	if err != nil {
		text := fmt.Sprintf("the tool's signed schema cannot be compiled, so no call can be checked: %v; ask its publisher to mend it", err)
		return &failure{code: codeRefused, text: text, data: reasonData("bad-schema")}
	}
	if err = schema.Check(r.params["arguments"], g.pin.Guard.AllowUndeclared); err == nil {
		return nil
	}
	const logged = "the arguments do not fit the signed schema"
	f := &failure{code: wire.CodeInvalidParams, text: logged + ": " + err.Error()}
	if !g.pin.Guard.AllowUndeclared && schema.Check(r.params["arguments"], true) == nil {
		f.advice = fmt.Sprintf("leave it out, or have the user run `%s --allow-undeclared`", command("pin", g.pin))
	}
	return detailed{failure: f, logged: logged, forModel: true}
}

// useByPolicy is [session.use] for a guard that has a policy.
func (s *session) useByPolicy(r *request, kind manifest.Kind) (reply, error) {
	definition, header, err := s.vetCall(r, kind)
	name := r.params["name"]
	if kind == manifest.KindResource {
		name = r.params["uri"]
	}
	if err == nil && name.Kind() != '"' {
		err = failf(wire.CodeInvalidParams, "the %s must be named by a string", kind)
	}
	if err != nil {
		return reply{}, s.letOut(r, definition, err)
	}
	c := policy.Call{Server: s.pin.Name, Kind: kind, Name: wire.String(name), Definition: definition, Arguments: r.params["arguments"], Principal: s.options.Principal}
	round, err := s.confirm(r, c, s.decide(c))
	d := round.Decision
	switch err = cmp.Or(s.RecordDecision(c, d), err); {
	case err != nil:
	case d.Action == policy.Confirm:
		return reply{Message: wire.Message{Result: wire.With(round.Result, s.info(), "_meta", wire.MetaServerInfo)}}, nil
	case d.Action != policy.Allow:
		err = denial(r, d)
	case d.Confirmation == policy.Accepted:
		s.gate.seen.Or(uint32(d.Risk))
		// A person takes minutes, in which the server may have changed.
		var now manifest.Definition
		if now, err = s.lookUp(r, kind); err == nil && kind != manifest.KindResource && now.Digest != definition.Digest {
			err = failf(codeRefused, "the definition has changed since the call was confirmed; call again")
		}
	}
	if err := s.letOut(r, definition, err); err != nil {
		return reply{}, err
	}
	r.Params = round.Params
	answer, err := s.relay(r, header)
	if err == nil && r.modern() && d.Confirmation == policy.Accepted {
		answer.Result, err = s.gate.confirmer.Wrap(c, answer.Result, time.Now())
	}
	return answer, err
}

// decide counts a call's labels in the step that allows it, or calls at one time would not see each other.
func (g *Guard) decide(c policy.Call) policy.Decision {
	for {
		seen := g.gate.seen.Load()
		c.Seen = policy.Risk(seen)
		if d := g.options.Policy.Decide(c); d.Action != policy.Allow || g.gate.seen.CompareAndSwap(seen, seen|uint32(d.Risk)) {
			return d
		}
	}
}

// confirm asks the person, if the decision wants that, in the way of the request's era.
func (s *session) confirm(r *request, c policy.Call, d policy.Decision) (policy.Round, error) {
	if !r.modern() {
		if d.Action == policy.Confirm {
			d = s.elicit(r, c, d)
		}
		return policy.Round{Decision: d, Params: r.Params}, nil
	}
	j := &s.gate
	// The key never leaves the process, so no other guard takes its states, and none need know what it has spent.
	j.keying.Do(func() {
		j.confirmer, j.keyErr = policy.NewConfirmer([]byte(rand.Text()+rand.Text()), policy.NewMemoryStore(maxSpent))
	})
	if j.keyErr != nil {
		return policy.Round{}, j.keyErr
	}
	return j.confirmer.Round(r.ctx, c, d, r.Params, time.Now()), nil
}

func denial(r *request, d policy.Decision) error {
	f := &failure{code: codeRefused, text: d.Message(), data: wire.With(reasonData("denied"), wire.Quote(d.Rule), "rule")}
	if d.Confirmation == policy.Unsupported && r.modern() {
		f.code, f.data = wire.CodeMissingCapability, jsontext.Value(policy.RequiredCapabilities)
	}
	return detailed{failure: f, logged: d.Reason}
}

// loggedReason returns the words for a refusal that the log may hold.
func loggedReason(err error) string {
	if d, ok := errors.AsType[detailed](err); ok {
		return d.logged
	}
	return err.Error()
}
