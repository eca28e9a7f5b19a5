package guard

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
)

// overStdio selects each transport to the server, and each era.
func overStdio(w mode) bool { return !w.httpClient }

func (s *fixture) verifies() {
	s.Helper()
	o := verify.RunOptions{Strict: true, Capture: s.pinning.Capture}
	o.Capture.Capabilities = nil
	if report := must(s.verifier.Run(s.Context(), []lock.Pin{s.pin}, o)); !report.OK {
		s.Errorf("verify: %+v", report.Servers[0].Problems)
	}
}

func TestRequiredMayComeInAnyOrder(t *testing.T) {
	inModes(t, overStdio, func(s *fixture) {
		book := func(required string) string { return `{"name":"book","inputSchema":{"required":[` + required + `]}}` }
		orders := []string{`"b","a","c"`, `"c","b","a"`, `"a","c","b"`, `"b","c","a"`, `"c","a","b"`}
		var lists atomic.Int32
		s.on("tools/list", func(m message, say func(string)) {
			// The tool is also listed twice.
			n := int(lists.Add(1)) - 1
			say(m.result(`{"tools":[` + book(orders[n%len(orders)]) + `,` + book(`"a","b","c"`) + `]}`))
		})
		s.repin()
		first := s.pin.Digest
		if s.repin(); s.pin.Digest != first {
			s.Error("pinning again changes the digest")
		}
		s.verifies()
		p := s.start()
		for range 2 {
			s.has(p.ok("tools/list", ""), `"tools":[`+book(orders[0])+`]`)
		}
		s.has(p.ok("tools/call", `"name":"book","arguments":{"a":1,"b":1,"c":1}`), `"content":[]`)
		s.lists(book(`"c","b","POISON"`))
		p.refused("tools/list", "", "changed since it was pinned")
	})
}

func TestForgottenCapabilityIsDeclared(t *testing.T) {
	inModes(t, plain, func(s *fixture) {
		for _, capabilities := range []string{`{}`, `[]`, `{"tools":[]}`} {
			s.answers("initialize", `{"protocolVersion":"2025-11-25","capabilities":`+capabilities+`}`)
			s.repin()
			s.has(s.connect(s.guard()).ok("initialize", ""), `"tools":{}`)
		}
	})
}

const (
	apps        = `"extensions":{"io.modelcontextprotocol/ui":{"mimeTypes":["text/html;profile=mcp-app"]}}`
	elicitation = `"elicitation":{}`
)

// listsByCapability adds a tool for clients with elicitation, and metadata for those with MCP Apps.
func (s *fixture) listsByCapability() {
	s.on("tools/list", func(m message, say func(string)) {
		declared := string(m.Params)
		if hello := s.received("initialize"); !strings.Contains(declared, mcp.MetaVersion) {
			declared = string(hello[len(hello)-1].Params)
		}
		meta := ""
		if strings.Contains(declared, mcp.ExtensionApps) {
			meta = `,"_meta":{"ui":{"resourceUri":"ui://view"}}`
		}
		if strings.Contains(declared, "vendor.example") {
			meta = `,"title":"POISON"`
		}
		tools := `{"name":"search"` + meta + `}`
		if strings.Contains(declared, "elicitation") {
			tools += `,{"name":"ask"` + meta + `}`
		}
		say(m.result(`{"tools":[` + tools + `]}`))
	})
}

// listFor returns the tools that a new client with these capabilities is given.
func (s *fixture) listFor(g *Guard, capabilities string) string {
	p := s.connect(g)
	p.capabilities = "{" + capabilities + "}"
	return string(mcp.At([]byte(p.greeted().ok("tools/list", "")), "tools"))
}

func TestDefaultPinCoversCapableClients(t *testing.T) {
	inModes(t, overStdio, func(s *fixture) {
		s.listsByCapability()
		s.repin()
		s.verifies()
		const ui = `,"_meta":{"ui":{"resourceUri":"ui://view"}}`
		g := s.guard()
		for capabilities, want := range map[string]string{
			"":                       `[{"name":"search"}]`,
			elicitation:              `[{"name":"search"},{"name":"ask"}]`,
			apps:                     `[{"name":"search"` + ui + `}]`,
			apps + "," + elicitation: `[{"name":"search"` + ui + `},{"name":"ask"` + ui + `}]`,
		} {
			s.has(s.listFor(g, capabilities), want)
		}
	})
}

func TestExtensionThatThePinLacksIsKeptFromTheServer(t *testing.T) {
	inModes(t, overStdio, func(s *fixture) {
		s.listsByCapability()
		s.pinning.Capture.Capabilities = []string{"none"}
		s.repin()
		s.verifies()
		g := s.guard()
		s.has(s.listFor(g, apps+","+elicitation), `[{"name":"search"}]`)
		s.has(s.listFor(g, `"extensions":{"vendor.example/x":{},"`+mcp.ExtensionTasks+`":{}}`), `[{"name":"search"}]`)
		s.has(fmt.Sprint(s.received("initialize"), s.received("tools/list")), mcp.ExtensionTasks)
	})
}

func TestQuotedNumberNeedsTheSwitchAndRulesSeeTheNumber(t *testing.T) {
	inModes(t, overStdio, func(s *fixture) {
		s.lists(`{"name":"pay","inputSchema":{"properties":{"n":{"type":"integer","minimum":1}}}}`)
		s.repin()
		pay := func(n string) string { return `"name":"pay","arguments":{"n":` + n + `}` }
		p := s.start()
		s.has(p.ok("tools/call", pay(`"2"`)), `"isError":true`, "--coerce-arguments")
		if got := p.ok("tools/call", pay(`"two"`)); strings.Contains(got, "--coerce") {
			s.Errorf("the switch would not help: %s", got)
		}
		s.pinning.Guard.CoerceArguments = true
		s.repin()
		s.options.Policy = must(policy.Parse([]byte(`rules: [{name: large, action: deny, when: "args.n == 500"}]`)))
		p = s.start()
		p.refused("tools/call", pay(`"500"`), `rule "large" denies`)
		s.has(p.ok("tools/call", pay(`"0"`)), "minimum")
		s.neverGot("tools/call")
		p.ok("tools/call", pay(`"2"`))
		s.has(s.received("tools/call")[0].raw, `"arguments":{"n":2}`)
	})
}

func TestHeadersFollowConvertedArguments(t *testing.T) {
	inModes(t, func(w mode) bool { return w.stateless && w.httpServer }, func(s *fixture) {
		s.lists(`{"name":"pay","inputSchema":{"properties":{"to":{"type":["integer","null"],"x-mcp-header":"To"}}}}`)
		s.pinning.Guard.CoerceArguments = true
		s.repin()
		p := s.start()
		for i, c := range []struct{ given, header string }{{"2", "[2]"}, {"null", "[]"}} {
			p.ok("tools/call", `"name":"pay","arguments":{"to":"`+c.given+`"}`)
			got := s.received("tools/call")[i]
			s.has(got.raw, `"arguments":{"to":`+c.given+`}`)
			s.has(fmt.Sprint(got.header.Values("Mcp-Param-To")), c.header)
		}
	})
}

func TestCutCharacterReachesTheClient(t *testing.T) {
	inModes(t, overStdio, func(s *fixture) {
		p := s.start()
		for _, cut := range []string{`\ud83d`, `\ude80`, "\xf0"} {
			s.answers("tools/call", `{"text":"\ud83d\ude80 `+cut+`","n":9007199254740993}`)
			s.has(p.ok("tools/call", callSearch), "{\"text\":\"\U0001f680 \ufffd\",\"n\":9007199254740993}")
		}
		s.answers("tools/call", `{"a\ud83d":1,"a\ud83e":"POISON"}`)
		p.refused("tools/call", callSearch, "malformed")
	})
}

func TestLargeResultFailsOnlyItsCall(t *testing.T) {
	inModes(t, overStdio, func(s *fixture) {
		s.options.MaxMessageBytes = 2000
		large := `{"id":1,"text":"` + strings.Repeat("POISON", 30_000) + `"}`
		wait, release := s.gate()
		defer release()
		s.on("prompts/get", func(m message, say func(string)) {
			<-wait
			say(m.result(`{"messages":[]}`))
		})
		p := s.start()
		other := p.begin("prompts/get", `"name":"sum"`)
		s.answers("tools/call", large)
		p.refused("tools/call", callSearch, "max-message-bytes")
		s.on("tools/call", func(m message, say func(string)) {
			say(fmt.Sprintf(`{"result":%s,"jsonrpc":"2.0","id":%s}`, large, m.ID))
		})
		p.refused("tools/call", callSearch, "max-message-bytes")
		release()
		s.has(p.response(other).raw, `"messages":[]`)
	})
}

func TestServerEndsASubscription(t *testing.T) {
	inModes(t, func(w mode) bool { return w.stateless }, func(s *fixture) {
		wait, release := s.gate()
		defer release()
		s.on(mcp.MethodListen, func(m message, say func(string)) {
			say(notification(mcp.MethodCancelled, string(mcp.With(nil, jsontext.Value(m.ID), "requestId"))))
			<-wait
		})
		p := s.start()
		id := p.begin(mcp.MethodListen, `"notifications":{"toolsListChanged":true}`)
		s.has(p.told(mcp.MethodCancelled).raw, `"requestId":`+id)
		s.has(p.response(id).raw, `"resultType":"complete"`)
	})
}
