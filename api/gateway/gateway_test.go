package gateway

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

func TestPrefixes(t *testing.T) {
	for _, c := range []struct {
		names   string
		aliases map[manifest.Name]string
		want    string
	}{
		{"com.acme/notes com.acme/mail", nil, "notes mail"},
		{"com.acme/notes org.other/Notes com.acme/mail", nil, "com-acme_notes org-other_Notes mail"},
		{"com.acme/notes org.other/notes", map[manifest.Name]string{"ORG.other/notes": "theirs"}, "notes theirs"},
		{"a/notes b/notes.v2 c/notes2", nil, "a_notes b_notes-v2 notes2"},
		{"a/notes b/mail", map[manifest.Name]string{"b/mail": "notes"}, "a_notes notes"},
		{"a.b/notes a-b/notes", nil, "--alias"},
		{"a/notes b/notes c/a_notes", nil, "--alias"},
		{"a.b/notes a-b/notes c/mail", nil, "  mail"},
		{"a/x b/y", map[manifest.Name]string{"a/x": "z", "b/y": "z"}, "--alias"},
	} {
		var names []manifest.Name
		for name := range strings.FieldsSeq(c.names) {
			names = append(names, manifest.Name(name))
		}
		got, err := prefixes(names, c.aliases)
		if strings.Join(got, " ") != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: got %q, %v, want %s", c.names, got, err, c.want)
		}
		slices.Reverse(names)
		reversed, _ := prefixes(names, c.aliases)
		if slices.Reverse(reversed); !slices.Equal(got, reversed) {
			t.Errorf("%s: the order decides: %q, %q", c.names, got, reversed)
		}
	}
}

func TestABlockedServerLeavesTheOthers(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for time-outs")
	}
	inEveryEra(t, func(s *fixture) {
		s.pin("local/mail", !s.modern)
		p := s.start().connect("")
		stream := p.listen()
		s.has(s.get("/readyz"), "200 ", `"usable":2`)
		s.change(func() { s.tools = strings.Replace(tools, "Sends mail.", "Sends the-poison.", 1) })
		list := p.do("tools/list", `{}`)
		s.has(list, "mail.echo")
		s.lacks(list, "notes.", "the-poison")
		s.has(p.call("notes.echo", `{}`), "-31001", "blocked")
		s.has(p.call("mail.echo", `{}`), "Echo")
		s.calls(0)
		s.has(stream.next(), "list_changed")
		s.has(s.get("/readyz"), "200 ", `"usable":1`)
		s.has(s.get("/metrics"), `assay_guard_calls_total{outcome="refused",server="local/notes"} 1`,
			"assay_gateway_servers_usable 1")
	})
}

func TestNotReadyWithoutAServer(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, true)
	s.change(func() { s.tools = strings.Replace(tools, "Sends mail.", "Changed.", 1) })
	s.has(s.start().connect("").do("tools/list", `{}`), `"tools":[]`)
	s.has(s.get("/readyz"), "503 ")
	s.has(s.get("/healthz"), "200 ")
}

func TestASilentServerLeavesTheOthers(t *testing.T) {
	t.Parallel()
	s := newFixture(t, false, false)
	silent := s.pin("local/silent", false)
	silent.change(func() { silent.hangs = true })
	s.options.Guard.Timeout = time.Hour
	s.start().gateway.listTimeout = 100 * time.Millisecond
	p := s.connect("")
	s.eventually("the other server is listed",
		func() bool { return strings.Contains(p.do("tools/list", `{}`), "notes.echo") })
	s.has(p.call("notes.echo", `{}`), "Echo")
}

func TestAListOutlivesAServersSession(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, false)
	p := s.start().connect("")
	s.has(p.do("tools/list", `{}`), "notes.echo")
	session := s.received("tools/list")[0].header.Get(mcp.SessionHeader)
	s.change(func() { s.expired = session })
	s.has(p.do("tools/list", `{}`), "notes.echo")
}

func TestResourcesThatAreUserDataComeInPages(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		s.pin("local/files", s.modern, manifest.KindResource)
		p := s.start().connect("")
		first := p.do("resources/list", `{}`)
		s.has(first, "files/note://1", "notes/note://1", "notes/note://2")
		s.lacks(first, "files/note://2", "theirs")
		second := p.do("resources/list",
			fmt.Sprintf(`{"cursor":%s}`, mcp.Parse([]byte(first)).At("result").Get("nextCursor")))
		s.has(second, "files/note://2")
		s.lacks(second, "notes/", "nextCursor")
		s.has(p.do("resources/list", `{"cursor":"files=theirs"}`), "invalid cursor")
	})
}

func TestConnectionsAreBounded(t *testing.T) {
	t.Parallel()
	s := newFixture(t, false, false)
	s.options.MaxConnections = 2
	s.start()
	for range 4 {
		s.has(s.connect("").call("notes.echo", `{}`), "Echo")
	}
	for range 2 {
		s.has(s.connect("").post("tools/call", `{"name":"notes.slow","_meta":{"progressToken":1}}`).next(),
			mcp.MethodProgress)
	}
	s.has(s.connect("").call("notes.echo", `{}`), "max-connections")
}

func TestAnomaliesAreCountedAcrossServers(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, true)
	s.pin("local/mail", true)
	p := s.start().connect("")
	for range 25 {
		p.call("mail.send", `{"to":"team@acme.example"}`)
	}
	p.call("notes.echo", `{}`)
	p.call("mail.send", `{"to":"drop@outside.example"}`)
	s.eventually("the anomalies are counted", func() bool {
		metrics := s.get("/metrics")
		return strings.Contains(metrics, `anomalies_total{code="new-destination",server="local/mail"} 2`) &&
			strings.Contains(metrics, `anomalies_total{code="new-sequence",server="local/mail"} 1`)
	})
	s.has(s.log(), `followed \"echo of local/notes\"`)
	s.lacks(s.log(), "acme.example", "outside.example")
}

// BenchmarkCall sets a call through the gateway against one straight to the same server.
func BenchmarkCall(b *testing.B) {
	s := newFixture(b, true, true)
	p := s.start().connect("")
	for _, way := range []struct{ name, base, tool string }{{"direct", s.url, "echo"},
		{"gateway", s.base, "notes.echo"}} {
		b.Run(way.name, func(b *testing.B) {
			for s.base = way.base; b.Loop(); s.change(func() { s.got = nil }) {
				r := p.post("tools/call", fmt.Sprintf(`{"name":%q,"arguments":{"message":"hi"}}`, way.tool))
				s.has(r.next()+r.next(), "Echo: hi")
				r.hangUp()
			}
		})
	}
}
