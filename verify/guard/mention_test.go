package guard

import (
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/mcp"
)

func completion(ref, value string) string {
	return `"ref":` + ref + `,"argument":{"name":"path","value":"` + value + `"}`
}

const (
	promptRef   = `{"type":"ref/prompt","name":"sum"}`
	templateRef = `{"type":"ref/resource","uri":"n://open/{path}"}`
)

func (s *scene) takesMentions() {
	s.answers(mcp.MethodSubscribe, `{}`)
	s.answers(mcp.MethodUnsubscribe, `{}`)
	s.answers(mcp.MethodListen, `{}`)
	s.answers(mcp.MethodComplete, `{"completion":{"values":[]}}`)
}

func TestWhatMayNotBeUsedIsNotNamedToTheServer(t *testing.T) {
	everyWay(t, func(s *scene) {
		s.takesMentions()
		for _, rules := range []string{"default: deny", "default: confirm"} {
			p := s.able(s.ruledBy(rules))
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
	everyWay(t, func(s *scene) {
		s.takesMentions()
		p := s.able(s.ruledBy(`default: deny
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
	someWays(t, legacyOnStdio, func(s *scene) {
		notices := make(chan string, 100)
		g := must(New(s.Context(), s.verifier, s.pin, Options{Notice: func(text string) { notices <- text }}))
		s.Cleanup(g.Close)
		p := s.connect(g).greeted()
		refused := func(method, members, command string) {
			s.Helper()
			answer := p.response(p.begin(method, members)).raw
			if !strings.Contains(answer, defaultSpeaker+": ") || strings.Contains(answer, "`") || strings.Contains(answer, "--") {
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
