package gateway

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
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
		s.has(s.log(), `"rule":"careful"`, `"confirmation":"accepted"`, `"confirmation":"declined"`,
			`"principal":"local"`, s.options.Policy.Digest().String())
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
		ada, bob := s.start().connect(s.token("ada", `{"groups":["hr"]}`)),
			s.connect(s.token("bob", `{"groups":"staff"}`))
		everything := func(p *testClient) string {
			return p.greeting + p.do("tools/list", `{}`) + p.do("prompts/list", `{}`) +
				p.do("resources/list", `{}`) + p.do("resources/templates/list", `{}`)
		}
		s.has(everything(ada), "# local/payroll", "payroll.echo", "payroll.greet", "assay://payroll/note://1",
			"notes.send")
		s.has(everything(bob), "notes.send")
		s.lacks(everything(bob), "payroll")
		payroll.change(func() { payroll.got = nil })
		s.has(bob.call("payroll.echo", `{}`), `"rule":"hr"`)
		s.has(bob.do("completion/complete", `{"ref":{"type":"ref/prompt","name":"payroll.greet"}}`), `"rule":"hr"`)
		if n := len(payroll.received("initialize")) + len(payroll.received("server/discover")) +
			len(payroll.received("tools/call")); n > 0 {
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
		if s.has(r.next(), "-31003", `\"mail\" allows 2`); r.header.Get("Retry-After") == "" ||
			s.stateless != (r.status == 429) {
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
	s.eventually("ada is refused",
		func() bool { return strings.Contains(ada.call("nobody.echo", `{}`), "requests-per-second") })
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

// notices returns what the operator has been told so far.
func (s *fixture) notices() func() string {
	var mu sync.Mutex
	var all strings.Builder
	s.options.Guard.Notice = func(text string) {
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintln(&all, text)
	}
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return all.String()
	}
}

func TestRefusalsNameNothingOfThisMachine(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		notices, gone := s.notices(), s.pin("local/gone", s.modern)
		gone.close()
		p := s.start().connect("")
		refused := func(tool, arguments string, wants ...string) {
			s.Helper()
			answer := p.call(tool, arguments)
			s.has(answer, wants...)
			s.lacks(answer, filepath.Base(s.lockfile), "`assay ")
		}
		refused("gone.echo", `{}`, "-31002", "cannot be reached")
		refused("notes.send", `{"bcc":"eve"}`, "not declared")
		s.change(func() { s.tools = strings.Replace(tools, "[", `[{"name":"extra","inputSchema":{}},`, 1) })
		p.do("tools/list", `{}`)
		refused("notes.extra", `{}`, "withheld (added)")
		s.change(func() { s.tools = strings.Replace(tools, "Sends mail.", "Changed.", 1) })
		p.do("tools/list", `{}`)
		refused("notes.echo", `{}`, "-31001", "blocked")
		p = s.start().connect("")
		refused("notes.echo", `{}`, "-31001", "blocked")
		s.calls(0)
		s.has(notices(), "assay verify local/gone", "assay incident local/notes", filepath.Base(s.lockfile))
	})
}

func TestACallThatCannotBeLoggedIsRefusedWithoutThePath(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"", "default: allow"} {
		s := newFixture(t, true, true)
		if policy != "" {
			s.policy(policy)
		}
		notices, folder := s.notices(), filepath.Join(t.TempDir(), "secret-folder")
		s.options.Guard.EventLog, s.options.Guard.EventLogBytes = filepath.Join(folder, "events.jsonl"), 1
		p := s.start().connect("")
		if err := os.Rename(folder, folder+"-moved"); err != nil {
			t.Skip("an open file's folder cannot be moved here")
		}
		if err := os.WriteFile(folder, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		answer := p.call("notes.echo", `{}`)
		s.has(answer, "-31001")
		s.lacks(answer, "secret-folder")
		s.has(notices(), "secret-folder")
		s.calls(0)
	}
}

func TestANameIsNotAnotherPrincipals(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, true)
	s.signIn()
	s.policy(`{default: deny, rules: [{name: two, ` +
		`when: 'principal in ["kim@acme.example", "subject:root"]', action: confirm}]}`)
	kim := s.start().connect(s.token("kim", `{"email":"KIM@acme.example"}`))
	for _, email := range []string{`\u212aim@acme.example`, `k\u0130m@acme.example`, "Subject:root"} {
		s.has(s.connect(s.token("eve", `{"email":"`+email+`"}`)).call("notes.send", `{}`), `"rule":"default"`)
	}
	state := mcp.Parse([]byte(kim.post("tools/call", `{"name":"notes.send"}`).next())).At("result").Get("requestState")
	retry := fmt.Sprintf(`{"name":"notes.send","requestState":%s,`+
		`"inputResponses":{"assay-confirm":{"action":"accept"}}}`, state)
	s.has(s.connect(s.token("namesake", `{"email":"kim@acme.example"}`)).do("tools/call", retry), "another principal")
	s.calls(0)
	s.has(kim.do("tools/call", retry), "Echo")
}

func TestRulesHoldForTheNamesThatClientsSee(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, true)
	notices := s.notices()
	s.options.Aliases = map[manifest.Name]string{"local/notes": "ours"}
	s.policy(`rules: [{name: r, tools: [ours.send, ecoh], resources: ["file:///hr/*"], action: deny}]`)
	p := s.start().connect("")
	s.has(p.call("ours.send", `{}`), `"rule":"r"`)
	s.has(p.do("resources/read", `{"uri":"assay://ours/file:///docs/../hr/pay"}`), `"rule":"r"`)
	s.calls(0)
	s.has(notices(), `line 1: "ecoh" matches no pinned tool`)
	s.lacks(notices(), "ours.send")
	s.has(p.send(http.MethodPost, `{"jsonrpc":"2.0","method":"tools/call","params":{"name":"ours.echo"}}`).String(),
		"202 ")
	s.calls(0)
}

func TestWhatMayNotBeReadIsNotWatched(t *testing.T) {
	t.Parallel()
	s := newFixture(t, false, false)
	s.policy(`rules:
  - {name: part, resources: ["note://1/secret"], action: deny}
  - {name: out, when: 'strings.exists(s, s.contains("outside"))', action: deny}`)
	p := s.start().connect("")
	s.has(p.do("resources/subscribe", `{"uri":"assay://notes/note://outside"}`), `"rule":"out"`)
	s.has(p.do("resources/subscribe", `{"uri":"assay://notes/`+strings.Repeat("a", maxURIBytes)+`"}`), "longer than")
	if got := s.received("resources/subscribe"); len(got) > 0 {
		t.Errorf("the server got %d subscriptions", len(got))
	}
	stream := p.listen("assay://notes/note://1")
	s.channel(s.streams, s.received("resources/subscribe")[0].header.Get(mcp.SessionHeader))
	for _, part := range []string{"secret", "public"} {
		s.announce(`"method":"notifications/resources/updated","params":{"uri":"note://1/` + part + `"}`)
	}
	s.has(stream.next(), "note://1/public")
}

func TestRefusalsAreInTheGatewaysName(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		s.policy(`{rules: [{name: no-mail, tools: [send], action: deny}], limits: [{name: once, calls: 1, per: 1h}]}`)
		p := s.start().connect("")
		s.has(p.call("notes.echo", `{}`), "Echo")
		for tool, want := range map[string]string{"send": "no-mail", "echo": "too many calls", "gone": "unknown tool"} {
			got := p.call("notes."+tool, `{}`)
			s.has(got, `"message":"assay gateway: `, want)
			s.lacks(got, "assay guard", "assay gateway: assay")
		}
	})
}
