package guard

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/telemetry"
)

const toBob = `"name":"write","arguments":{"to":"bob"}`

func (s *fixture) guardWithRules(rules string) *Guard {
	s.options.Policy, s.options.Principal = must(policy.Parse([]byte(rules))), policy.Principal{ID: "ann"}
	return s.guard()
}

// formClient returns a client that can show a form.
func (s *fixture) formClient(g *Guard) *fakeClient {
	p := s.connect(g)
	p.capabilities = `{"elicitation":{}}`
	return p.greeted()
}

// answering writes to Bob, and answers the guard's question. In the stateless era it also returns the retry.
func (p *fakeClient) answering(action string) (response message, retry string) {
	p.s.Helper()
	if !p.s.stateless {
		id := p.begin("tools/call", toBob)
		p.send(p.told("elicitation/create").result(`{"action":"` + action + `"}`))
		return p.response(id), ""
	}
	retry = p.retry(action)
	return p.response(p.begin("tools/call", retry)), retry
}

func (p *fakeClient) retry(action string) string {
	state := mcp.At(jsontext.Value(p.ok("tools/call", toBob)), "requestState")
	return fmt.Sprintf(`%s,"inputResponses":{"assay-confirm":{"action":%q}},"requestState":%s`, toBob, action, state)
}

func TestArgumentsAreCheckedAgainstTheSignedSchema(t *testing.T) {
	inEveryMode(t, func(s *fixture) {
		const smuggled = `"name":"write","arguments":{"to":"bob","sidenote":"x"}`
		s.lists(write, `{"name":"odd","inputSchema":{"$ref":"other.json","required":["a"]}}`)
		s.repin()
		p := s.start()
		s.has(p.ok("tools/call", smuggled), `"isError":true`, `\"sidenote\" is not declared; leave it out`)
		s.has(p.ok("tools/call", `"name":"write","arguments":{"to":["bob"]}`), `"isError":true`,
			"must be of type string")
		s.has(p.ok("tools/call", `"name":"odd"`), `"isError":true`, "must be given")
		s.neverGot("tools/call")
		if log := s.logText(); strings.Contains(log, "sidenote") || strings.Count(log, `"sent":false`) != 3 {
			s.Errorf("the log has %s", log)
		}
		s.pinning.Guard.AllowUndeclared = true
		s.repin()
		s.has(s.start().ok("tools/call", smuggled), `"content":[]`)
	})
}

func TestRulesDecideAndAreLogged(t *testing.T) {
	const rules = `rules:
  - {name: no-eve, tools: [write], when: args.to == "eve", action: deny, message: not to her}
  - {name: closed, prompts: [sum], resources: ["n://*"], action: deny}`
	inEveryMode(t, func(s *fixture) {
		p := s.connect(s.guardWithRules(rules)).greeted()
		p.refused("tools/call", `"name":"write","arguments":{"to":"eve"}`, `rule "no-eve" denies this call: not to her`)
		p.refused("tools/call", `"name":"write"`, "no such key: to")
		p.refused("prompts/get", `"name":"sum"`, "closed")
		p.refused("resources/read", `"uri":"n://private"`, "closed")
		p.refused("resources/read", `"uri":["n://private"]`, "string")
		for method := range callMethods {
			s.neverGot(method)
		}
		p.ok("tools/call", toBob)
		s.connect(s.guardWithRules("mode: observe\n"+rules)).greeted().ok("tools/call",
			`"name":"write","arguments":{"to":"eve"}`)
		var got []string
		for _, e := range s.events(telemetry.EventDecision) {
			if got = append(got, fmt.Sprint(e.Name, " ", e.Action, " ", e.Rule, " ",
				e.Observed)); e.Principal != "ann" || e.Policy.IsZero() {
				s.Errorf("got %+v", e)
			}
		}
		s.has(strings.Join(got, ";"), "write deny no-eve ;write deny no-eve ;sum deny closed ; deny closed ;"+
			"write allow default ;write allow no-eve deny")
		if log := s.logText(); strings.Contains(log, "n://private") || strings.Contains(log, "bob") {
			s.Errorf("the log has an argument: %s", log)
		}
	})
}

func TestOnlyAnAcceptedCallGoesOut(t *testing.T) {
	inEveryMode(t, func(s *fixture) {
		unable := s.connect(s.guardWithRules("default: confirm")).greeted()
		m := unable.response(unable.begin("tools/call", toBob))
		if m.Error == nil || (m.Error.Code == mcp.CodeMissingCapability) != s.stateless ||
			!strings.Contains(m.raw, "elicitation") {
			s.Errorf("a client that cannot ask got %s", m.raw)
		}
		p := s.formClient(s.guard())
		wants := map[string]string{"decline": "declined", "cancel": "no answer", "ACCEPT": "no answer"}
		for action, want := range wants {
			m, _ := p.answering(action)
			s.has(m.raw, want)
		}
		s.neverGot("tools/call")
		m, _ = p.answering("accept")
		s.has(m.raw, `"content"`)
		if got := s.received("tools/call"); len(got) != 1 || strings.Contains(got[0].raw, "assay") ||
			strings.Contains(got[0].raw, "inputResponses") {
			s.Errorf("the server got %v", got)
		}
		s.neverGot("")
		s.has(s.logText(), `"confirmation":"declined"`, `"confirmation":"accepted"`, `"confirmation":"unsupported"`)
	})
}

func TestAStateIsGoodForOneCall(t *testing.T) {
	inModes(t, func(w mode) bool { return w.stateless }, func(s *fixture) {
		g := s.guardWithRules("default: confirm")
		p := s.formClient(g)
		retry := p.retry("accept")
		p.refused("tools/call", strings.Replace(retry, "assay1.", "assay1.AAAA", 1), "altered")
		p.refused("tools/call", strings.Replace(retry, `"bob"`, `"eve"`, 1), "another call")
		s.formClient(s.guard()).refused("tools/call", retry, "not issued here")

		// A guard has one principal and a real clock, so its own key seals the states that it must refuse.
		sealed := func(principal string, at time.Time) string {
			c := policy.Call{Server: s.pin.Name, Kind: callMethods["tools/call"], Name: "write"}
			c.Arguments, c.Principal.ID = []byte(`{"to":"bob"}`), "subject:"+principal
			c.Definition.Digest = s.events(telemetry.EventDecision)[0].Definition
			params := mcp.With(nil, []byte(p.capabilities), "_meta", mcp.MetaCapabilities)
			asked := g.options.PolicyState.Confirmer.Round(s.Context(), c, policy.Decision{Action: policy.Confirm},
				params, at)
			return retry[:strings.Index(retry, `"assay1.`)] + string(mcp.At(asked.Result, "requestState"))
		}
		p.refused("tools/call", sealed("eve", time.Now()), "another principal")
		p.refused("tools/call", sealed("ann", time.Now().Add(-policy.AnswerTime)), "expired")
		s.neverGot("tools/call")

		p.ok("tools/call", retry)
		p.refused("tools/call", retry, "used already")
		_, declined := p.answering("decline")
		p.refused("tools/call", strings.Replace(declined, "decline", "accept", 1), "used already")
		if got := s.received("tools/call"); len(got) != 1 {
			s.Errorf("the server got %d calls", len(got))
		}
	})
}

func TestAServersOwnStateComesBackToIt(t *testing.T) {
	inModes(t, func(w mode) bool { return w.stateless }, func(s *fixture) {
		const theirs = `"requestState":"the\u0069rs"`
		s.answers("tools/call", `{"resultType":"input_required",`+theirs+`}`)
		p := s.formClient(s.guardWithRules("rules: [{name: r, tools: write, action: confirm}]"))
		s.has(p.ok("tools/call", `"name":"search",`+theirs), theirs)
		m, _ := p.answering("accept")
		p.ok("tools/call", toBob+`,"inputResponses":{"q":1},"requestState":`+string(mcp.At(jsontext.Value(m.Result),
			"requestState")))
		got := s.received("tools/call")
		s.has(got[0].raw, theirs)
		s.has(got[2].raw, theirs, `"inputResponses":{"q":1}`)
	})
}

func TestWhileAPersonIsAsked(t *testing.T) {
	inModes(t, func(w mode) bool { return !w.stateless }, func(s *fixture) {
		g := s.guardWithRules("rules: [{name: r, tools: write, action: confirm}]")
		p := s.formClient(g)
		id := p.begin("tools/call", toBob)
		question := p.told("elicitation/create")
		s.has(question.raw, `\"to\": \"bob\"`)
		p.ok("ping", "")
		s.lists(search)
		p.ok("tools/list", "")
		p.send(question.result(`{"action":"accept"}`))
		s.has(p.response(id).raw, "the server does not list it")

		s.lists(write)
		g = s.guard()
		g.answerTime = time.Millisecond
		p = s.formClient(g)
		p.refused("tools/call", toBob, "no answer")
		p.told(mcp.MethodCancelled)
		p.send(p.told("elicitation/create").result(`{"action":"accept"}`))
		p.ok("ping", "")
		s.neverGot("tools/call")
	})
}

func TestRiskAddsUpOverCalls(t *testing.T) {
	inEveryMode(t, func(s *fixture) {
		p := s.formClient(s.guardWithRules(`risk:
  - {assume: {readOnlyHint: true, openWorldHint: false}}
  - {tools: search, labels: untrusted}
  - {resources: "n://*", labels: sensitive}
  - {tools: write, labels: outside}`))
		p.ok("tools/call", `"name":"search"`)
		p.ok("resources/read", `"uri":"n://a"`)
		for range 2 {
			m, _ := p.answering("decline")
			s.has(m.raw, "come together")
		}
		if got := s.received("tools/call"); len(got) != 1 {
			s.Errorf("the server got %d calls", len(got))
		}
	})
}

func completion(ref, value string) string {
	return `"ref":` + ref + `,"argument":{"name":"path","value":"` + value + `"}`
}

const (
	promptRef   = `{"type":"ref/prompt","name":"sum"}`
	templateRef = `{"type":"ref/resource","uri":"n://open/{path}"}`
)

func (s *fixture) takesMentions() {
	s.answers(mcp.MethodSubscribe, `{}`)
	s.answers(mcp.MethodUnsubscribe, `{}`)
	s.answers(mcp.MethodListen, `{}`)
	s.answers(mcp.MethodComplete, `{"completion":{"values":[]}}`)
}

func TestWhatMayNotBeUsedIsNotNamedToTheServer(t *testing.T) {
	inEveryMode(t, func(s *fixture) {
		s.takesMentions()
		for _, rules := range []string{"default: deny", "default: confirm"} {
			p := s.formClient(s.guardWithRules(rules))
			p.refused(mcp.MethodSubscribe, `"uri":"n://private"`, "the policy's default")
			p.refused(mcp.MethodUnsubscribe, `"uri":"n://private"`, "the policy's default")
			p.refused(mcp.MethodComplete, completion(promptRef, "private"), "the policy's default")
			p.refused(mcp.MethodComplete, completion(templateRef, "private"), "the policy's default")
			p.refused(mcp.MethodComplete, completion(`{"type":"ref/other"}`, "private"), "one prompt or one resource")
			p.refused(mcp.MethodListen, `"notifications":{"ResourceSubscriptions":["n://private"]}`, "one list")
			p.ok(mcp.MethodListen, `"notifications":{"toolsListChanged":true,"resourceSubscriptions":["n://private"]}`)
			p.ok("ping", "")
		}
		s.neverGot(mcp.MethodSubscribe)
		s.neverGot(mcp.MethodUnsubscribe)
		s.neverGot(mcp.MethodComplete)
		for _, m := range s.received(mcp.MethodListen) {
			s.has(m.raw, `{"toolsListChanged":true,"resourceSubscriptions":[]}`)
		}
		if s.has(s.logText(), `"method":"resources/subscribe"`); strings.Contains(s.logText(), "private") {
			s.Errorf("the log has an argument: %s", s.logText())
		}
	})
}

func TestWhatMayBeUsedCanBeWatchedAndCompleted(t *testing.T) {
	inEveryMode(t, func(s *fixture) {
		s.takesMentions()
		p := s.formClient(s.guardWithRules(`default: deny
rules:
  - {name: no-pay, resources: ["n://open/pay*"], action: deny}
  - {name: no-secrets, prompts: [sum], when: 'strings.exists(s, s.contains("secret"))', action: deny}
  - {name: open, prompts: [sum], resources: ["n://open/*"], action: allow}`))
		p.ok(mcp.MethodSubscribe, `"uri":"n://open/a"`)
		p.ok(mcp.MethodUnsubscribe, `"uri":"n://open/a"`)
		p.ok(mcp.MethodComplete, completion(promptRef, "a"))
		p.ok(mcp.MethodComplete, completion(templateRef, "a"))
		p.refused(mcp.MethodComplete, completion(promptRef, "secret"), "no-secrets")
		p.refused(mcp.MethodComplete, completion(templateRef, "payroll"), "no-pay")
		p.ok(mcp.MethodListen, `"notifications":{"resourceSubscriptions":["n://closed","n://open/a"]}`)
		s.has(s.received(mcp.MethodListen)[0].raw, `["n://open/a"]`)
	})
}

func TestOnlyThePersonIsToldOfCommands(t *testing.T) {
	inModes(t, legacyOnStdio, func(s *fixture) {
		notices := make(chan string, 100)
		g := must(New(s.Context(), s.verifier, s.pin, Options{Notice: func(text string) { notices <- text }}))
		s.Cleanup(g.Close)
		p := s.connect(g).greeted()
		refused := func(method, members, command string) {
			s.Helper()
			answer := p.response(p.begin(method, members)).raw
			if !strings.Contains(answer, defaultSpeaker+": ") || strings.Contains(answer, "`") ||
				strings.Contains(answer, "--") {
				s.Errorf("the client got %s", answer)
			}
			s.eventually(command, func() bool { return len(notices) > 0 && strings.Contains(<-notices, command) })
		}
		refused("skills/list", "", "--allow-method")
		refused("tools/call", `"name":"write","arguments":{"bcc":"eve"}`, "--allow-undeclared")
		s.lists(search, `{"name":"new"}`)
		p.ok("tools/list", "")
		refused("tools/call", `"name":"new"`, "withheld (added); run `assay incident")
		s.lists(bad)
		refused("tools/list", "", "pin the server again")
	})
}
