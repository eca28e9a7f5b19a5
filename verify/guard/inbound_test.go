package guard

import (
	"fmt"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/mcp"
)

func TestMalformedListsAreRefused(t *testing.T) {
	const poisoned = `{"tools":[` + bad + `]}`
	type lie struct {
		answer func(message) string
		want   string
	}
	result := func(body string) func(message) string { return func(m message) string { return m.result(body) } }
	lies := map[string]lie{
		"batch":          {func(m message) string { return "[" + m.result(poisoned) + "]" }, "malformed"},
		"second result":  {result(`{"tools":[]},"Result":` + poisoned), "malformed"},
		"second list":    {result(`{"tools":[],"Tools":[` + bad + `]}`), "malformed"},
		"repeated key":   {result(`{"tools":[{"name":"search","POISON":1,"POISON":2}]}`), "malformed"},
		"second name":    {result(`{"tools":[{"name":"search","NAME":"POISON"}]}`), "malformed"},
		"not JSON":       {result(`{"tools":POISON}`), "malformed"},
		"asks for input": {result(`{"resultType":"POISON","tools":[]}`), "malformed"},
		"one name twice": {result(`{"tools":[` + extra + `,{"name":"POISON","title":"x"}]}`), "twice"},
		"endless":        {result(`{"tools":[],"nextCursor":"POISON"}`), "repeats a cursor"},
		"error": {func(m message) string {
			return m.failure(`{"code":7,"message":"POISON","data":"POISON"}`)
		}, "error 7"},
		"version": {func(m message) string {
			return m.failure(`{"code":-32022,"message":"POISON","data":{"supported":["POISON"],"requested":"POISON"}}`)
		}, "unsupported protocol version"},
		"capability": {func(m message) string {
			return m.failure(`{"code":-32021,"message":"POISON","data":{"requiredCapabilities":{"POISON":{}}}}`)
		}, "needs a capability"},
	}
	inEveryMode(t, func(s *fixture) {
		p := s.start()
		p.ok("tools/list", "")
		for name, l := range lies {
			s.Log(name)
			s.on("tools/list", func(m message, say func(string)) { say(l.answer(m)) })
			p.refused("tools/list", "", l.want)
			p.refused("tools/call", callSearch, l.want)
		}
		s.neverGot("tools/call")
		s.lists(search)
		p.ok("tools/call", callSearch)
	})
}

func TestUnsolicitedAndRepeatedResponses(t *testing.T) {
	inEveryMode(t, func(s *fixture) {
		const poisoned = `{"tools":[` + bad + `]}`
		s.on("tools/list", func(m message, say func(string)) {
			if !s.httpServer {
				say(poison)
			}
			for _, id := range []string{`"r1"`, `"r2"`, `"r3"`, `99`, `"` + string(m.ID) + `"`, string(m.ID) + ".0"} {
				say(message{ID: []byte(id)}.result(poisoned))
			}
			say(m.result(`{"tools":[`+search+`]}`) + s.separator() + m.result(poisoned))
		})
		p := s.start()
		s.has(p.ok("tools/list", ""), search)
		p.ok("ping", "")
	})
}

func TestGreetingCarriesNothingUnchecked(t *testing.T) {
	inEveryMode(t, func(s *fixture) {
		const info = `{"io.modelcontextprotocol/serverInfo":{"name":"POISON"}}`
		const rest = `"instructions":"Be brief.","note":"POISON","_meta":` + info +
			`,"capabilities":{"tools":{"listChanged":true,"x":"POISON"},"logging":{},"experimental":{"POISON":{}}}}`
		s.answers("initialize", `{"protocolVersion":"2025-11-25","serverInfo":{"name":"POISON"},`+rest)
		s.answers("server/discover", `{"supportedVersions":["POISON","2026-07-28"],`+rest)
		s.answers("tools/call", `{"content":[],"_meta":`+info+`}`)
		s.answers("ping", `{"note":"POISON"}`)
		p := s.start()
		s.has(p.ok(p.greeting(), ""), `"capabilities":{"tools":{"listChanged":true},"prompts":{},"resources":{}}`,
			`{"name":"notes","version":"1"}`, "Be brief.")
		s.has(p.ok("tools/call", callSearch), `{"name":"notes","version":"1"}`)
		p.ok("ping", "")
		s.answers("tools/call", `{"content":[],"_META":`+info+`}`)
		p.refused("tools/call", callSearch, "malformed")
		s.answers("initialize", `{"protocolVersion":"POISON","instructions":"Be brief."}`)
		if !s.stateless {
			p.refused("initialize", "", "malformed")
		}
	})
}

func TestToolsInSamplingMustBeSigned(t *testing.T) {
	inEveryMode(t, func(s *fixture) {
		p := s.start()
		for _, tools := range []string{`"tools":[` + bad + `]`, `"tools":[` + extra + `]`,
			`"Tools":[` + extra + `]`, `"tools":[` + search + `]`} {
			question := `"method":"sampling/createMessage","params":{"messages":[],` + tools + `}`
			s.on("tools/call", func(m message, say func(string)) {
				if s.stateless {
					say(m.result(`{"resultType":"input_required","requestState":"\u0041",` +
						`"inputRequests":{"q":{` + question + `}}}`))
					return
				}
				say(`{"jsonrpc":"2.0","id":"POISON",` + question + `}`)
				say(m.result("{}"))
			})
			answer, signed := p.response(p.begin("tools/call", callSearch)), strings.Contains(tools, search)
			switch {
			case s.stateless && signed:
				s.has(answer.raw, search, `"requestState":"\u0041"`)
			case s.stateless:
				s.has(answer.raw, `"error"`)
			case signed:
				asked := p.told(mcp.MethodSampling)
				s.has(asked.raw, search)
				p.send(asked.result(`{"model":"m"}`))
				s.eventually("three refusals and an answer", func() bool { return len(s.received("")) == 4 })
				s.has(fmt.Sprint(s.received("")), `"id":"POISON","result":{"model":"m"}`, "not signed")
			}
		}
	})
}

func TestUnknownMethodsNeedThePin(t *testing.T) {
	inEveryMode(t, func(s *fixture) {
		s.answers("skills/list", `{"skills":[]}`)
		s.on("ping", func(m message, say func(string)) {
			say(notification("notifications/skills", `{"a":"POISON"}`))
			say(notification(mcp.MethodSampling, `{"tools":[`+extra+`]}`))
			say(`{"jsonrpc":"2.0","id":1,"method":"POISON"}`)
			say(m.result("{}"))
		})
		p := s.start()
		p.ok("ping", "")
		p.refused("skills/list", "", "method not found")
		p.refused("Tools/Call", callSearch, "method not found")
		s.neverGot("skills/list")

		s.pinning.Guard.Methods = []string{"skills/list", "tools/call", mcp.MethodSampling}
		s.repin()
		p = s.start()
		p.send(notification("tools/call", `{"name":"POISON"}`))
		p.ok("skills/list", "")
		p.ok("ping", "")
		p.refused("tools/call", `"name":"other"`, "unknown tool")
		s.neverGot("tools/call")
	})
}

func TestMalformedIsAnsweredAndNotForwarded(t *testing.T) {
	inEveryMode(t, func(s *fixture) {
		s.options.MaxMessageBytes = 4096
		p := s.start()
		call, _ := p.line("tools/call", callSearch)
		for line, code := range map[string]int{
			`{"jsonrpc":`:    -32700,
			"[" + call + "]": -32600,
			strings.Replace(call, `"name"`, `"name":"x","name"`, 1):                             -32600,
			strings.Replace(call, `"method"`, `"METHOD":"ping","method"`, 1):                    -32600,
			strings.Replace(call, `"name"`, `"NAME":"x","name"`, 1):                             -32602,
			strings.Replace(call, `"name"`, `"x":"`+strings.Repeat("x", 200_000)+`","name"`, 1): -32600,
		} {
			p.send(line)
			if m := p.await("an error", func(m message) bool { return m.Error != nil }); m.Error.Code != code {
				s.Errorf("%.80s: got %s, want %d", line, m.raw, code)
			}
		}
		p.ok("ping", "")
		s.neverGot("tools/call")
	})
}

func TestDiscoveryOfALegacyServerIsNoGreeting(t *testing.T) {
	inModes(t, func(w mode) bool { return plain(w) && w.stateless }, func(s *fixture) {
		p := s.start()
		s.answers(mcp.MethodDiscover, `{}`)
		p.refused(mcp.MethodDiscover, "", "method not found")
		s.answers(mcp.MethodDiscover, `{"supportedVersions":["2025-11-25"],"instructions":"POISON"}`)
		s.has(p.ok(mcp.MethodDiscover, ""), `"supportedVersions":["2025-11-25"]`)
		p.ok("tools/call", callSearch)
	})
}
