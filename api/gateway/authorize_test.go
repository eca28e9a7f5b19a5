package gateway

import (
	"strings"
	"testing"
)

func TestConfirmationIsInTheClientsEra(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		s.policy(`rules: [{name: careful, tools: [send, ask], action: confirm}]`)
		p := s.start().connect("")
		p.action = "decline"
		s.has(p.call("notes.send", `{"to":"a@b.example"}`), "declined")
		mute := s.connectWith("", `{}`).post("tools/call", `{"name":"notes.send"}`).String()
		if s.has(mute, "cannot ask"); s.stateless {
			s.has(mute, "400 ", "-32021", "requiredCapabilities")
		}
		s.calls(0)
		p.action, p.asked = "accept", nil
		s.has(p.call("notes.send", `{"to":"a@b.example"}`), "Echo")
		s.has(strings.Join(p.asked, ""), "local/notes", "a@b.example")
		s.calls(1)
		s.lacks(string(s.received("tools/call")[0].JSON()), "requestState", "inputResponses")
		// A server's own question comes after the one confirmation, and brings no second.
		p.asked = nil
		if s.has(p.call("notes.ask", `{}`), "Hello, Ada"); len(p.asked) != 2 {
			s.Errorf("the client was asked %q", p.asked)
		}
		s.has(s.log(), `"rule":"careful"`, `"confirmation":"accepted"`, `"confirmation":"declined"`, `"principal":"local"`, s.options.Policy.Digest().String())
		s.lacks(s.log(), "b.example")
	})
}

func TestListsAndCallsFollowThePrincipal(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		s.signIn()
		payroll := s.pin("local/payroll", s.modern)
		s.policy(`
rules:
  - {name: hr, servers: [local/payroll], when: '!("hr" in groups)', action: deny}
  - {name: no-outsiders, tools: [send], when: 'strings.exists(s, s.contains("@outside.example"))', action: deny}
  - {name: no-notes, resources: ["note://secret*"], action: deny}`)
		ada, bob := s.start().connect(s.token("ada", `{"groups":["hr"]}`)), s.connect(s.token("bob", `{"groups":"staff"}`))
		everything := func(p *testClient) string {
			return p.greeting + p.do("tools/list", `{}`) + p.do("prompts/list", `{}`) + p.do("resources/list", `{}`) + p.do("resources/templates/list", `{}`)
		}
		s.has(everything(ada), "# local/payroll", "payroll.echo", "payroll.greet", "assay://payroll/note://1", "notes.send")
		s.has(everything(bob), "notes.send")
		s.lacks(everything(bob), "payroll")
		payroll.change(func() { payroll.got = nil })
		s.has(bob.call("payroll.echo", `{}`), `"rule":"hr"`)
		s.has(bob.do("completion/complete", `{"ref":{"type":"ref/prompt","name":"payroll.greet"}}`), `"rule":"hr"`)
		if n := len(payroll.received("initialize")) + len(payroll.received("server/discover")) + len(payroll.received("tools/call")); n > 0 {
			s.Errorf("bob has reached the server %d times", n)
		}
		s.has(bob.call("notes.send", `{"to":"x@outside.example"}`), "no-outsiders")
		s.has(bob.do("resources/read", `{"uri":"assay://notes/note://secret/1"}`), "no-notes")
		s.calls(0)
		s.has(ada.call("payroll.echo", `{}`), "Echo")
		s.lacks(s.log(), "outside.example", "note://secret")
	})
}

func TestRateLimitsFollowThePrincipalAndTheTool(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		s.signIn()
		s.policy(`
rules: [{name: careful, tools: [send], action: confirm}]
limits:
  - {name: all, calls: 3, per: 1h, when: '!("robots" in groups)'}
  - {name: mail, tools: [send], calls: 2, per: 1h}`)
		ada, bot := s.start().connect(s.token("ada", "")), s.connect(s.token("bot", `{"groups":["robots"]}`))
		// Neither a question nor a refusal counts.
		ada.action = "decline"
		s.has(ada.call("notes.send", `{}`), "declined")
		ada.action = "accept"
		s.has(ada.call("notes.send", `{}`), "Echo")
		s.has(ada.call("notes.send", `{}`), "Echo")
		r := ada.post("tools/call", `{"name":"notes.send"}`)
		if s.has(r.next(), "-31003", `\"mail\" allows 2`); r.header.Get("Retry-After") == "" || s.stateless != (r.status == 429) {
			s.Errorf("got %d %v", r.status, r.header)
		}
		s.has(ada.call("notes.echo", `{}`), "Echo")
		s.has(s.connect(ada.bearer).call("notes.echo", `{}`), `\"all\" allows 3`)
		s.calls(3)
		for range 4 {
			s.has(bot.call("notes.echo", `{}`), "Echo")
		}
	})
}

func TestRequestsAreLimitedForEachPrincipal(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, true)
	s.signIn()
	s.options.RequestsPerSecond = 1
	ada := s.start().connect(s.token("ada", ""))
	s.eventually("ada is refused", func() bool { return strings.Contains(ada.call("nobody.echo", `{}`), "requests-per-second") })
	s.has(s.connect(s.token("bob", "")).call("notes.echo", `{}`), "Echo")
}

func TestRiskAddsUpAcrossServers(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		s.pin("local/mail", !s.modern)
		s.policy(`
risk:
  - {assume: {readOnlyHint: true, openWorldHint: false}}
  - {servers: [local/notes], labels: [untrusted, sensitive]}
  - {servers: [local/mail], labels: [outside]}`)
		p := s.start().connect("")
		if s.has(p.call("mail.send", `{}`), "Echo"); len(p.asked) != 0 {
			s.Errorf("asked too soon: %q", p.asked)
		}
		p.action = "decline"
		s.has(p.call("notes.echo", `{}`), "come together")
		s.calls(0)
	})
}
