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
	s.policy(`{default: deny, rules: [{name: two, when: 'principal in ["kim@acme.example", "subject:root"]', action: confirm}]}`)
	kim := s.start().connect(s.token("kim", `{"email":"KIM@acme.example"}`))
	for _, email := range []string{`\u212aim@acme.example`, `k\u0130m@acme.example`, "Subject:root"} {
		s.has(s.connect(s.token("eve", `{"email":"`+email+`"}`)).call("notes.send", `{}`), `"rule":"default"`)
	}
	state := mcp.Parse([]byte(kim.post("tools/call", `{"name":"notes.send"}`).next())).At("result").Get("requestState")
	retry := fmt.Sprintf(`{"name":"notes.send","requestState":%s,"inputResponses":{"assay-confirm":{"action":"accept"}}}`, state)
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
	s.has(p.send(http.MethodPost, `{"jsonrpc":"2.0","method":"tools/call","params":{"name":"ours.echo"}}`).String(), "202 ")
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
