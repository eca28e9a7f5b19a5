package gateway

import (
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
)

func (s *fixture) busyConnections() (n int) {
	pool := s.gateway.pool
	pool.mu.Lock()
	defer pool.mu.Unlock()
	for _, c := range pool.connections {
		n += min(c.users, 1)
	}
	return n
}

const slowCall = `{"name":"notes.slow","_meta":{"progressToken":1}}`

func TestClientsThatGiveUpFreeTheirConnections(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		s.options.MaxConnections = 1
		s.start()
		for _, capabilities := range []string{`{}`, `{"roots":{}}`, `{"sampling":{}}`} {
			r := s.connectWith("", capabilities).post("tools/call", slowCall)
			s.has(r.next(), mcp.MethodProgress)
			r.hangUp()
			s.eventually("the connection is free", func() bool { return s.busyConnections() == 0 })
		}
		s.has(s.connect("").call("notes.echo", `{}`), "Echo")
	})
}

func TestAnOpenSubscriptionDoesNotKeepAHungServer(t *testing.T) {
	t.Parallel()
	s := newFixture(t, false, false)
	s.options.Guard.Timeout = time.Second
	p := s.start().connect("")
	p.listen("assay://notes/note://1")
	r := p.post("tools/call", slowCall)
	s.has(r.next(), mcp.MethodProgress)
	s.stall("ping")
	r.hangUp()
	s.eventually("only the shared connection is left", func() bool { return s.gateway.pool.size() == 1 })
}

func TestAClientThatGaveUpIsStillToldOfItsLostState(t *testing.T) {
	t.Parallel()
	s := newFixture(t, false, false)
	s.options.MaxConnections = 1
	p := s.start().connect("")
	s.has(p.call("notes.echo", `{}`), "Echo")
	r := p.post("tools/call", slowCall)
	s.has(r.next(), mcp.MethodProgress)
	r.hangUp()
	s.eventually("another takes its place", func() bool {
		return strings.Contains(s.connect("").call("notes.echo", `{}`), "Echo")
	})
	s.has(p.call("notes.echo", `{}`), "has lost whatever it remembered")
}

func TestOnlyOneListWaitsForAServerThatIsStarting(t *testing.T) {
	t.Parallel()
	s := newFixture(t, false, false)
	s.stall("initialize", "server/discover")
	s.options.Guard.Timeout = time.Hour
	s.start().gateway.listTimeout = 10 * time.Millisecond
	s.lacks(s.connect("").do("tools/list", `{}`), "notes.echo")
	// Other capabilities need another connection. A list that waited for it would outlast the test's own limit.
	s.gateway.listTimeout = time.Hour
	s.lacks(s.connectWith("", `{"roots":{}}`).do("tools/list", `{}`), "notes.echo")
}

func TestOnlyOneListWaitsForAServerThatHasGoneSilent(t *testing.T) {
	t.Parallel()
	s := newFixture(t, false, false)
	resume := s.stall("tools/list")
	s.options.Guard.Timeout = time.Hour
	p := s.start().connect("")
	s.gateway.listTimeout = 10 * time.Millisecond
	changes := p.listen()
	s.lacks(p.do("tools/list", `{}`), "notes.echo")
	// A list that waited now would not return before the test's own limit.
	s.gateway.listTimeout = time.Hour
	s.lacks(s.connect("").do("tools/list", `{}`), "notes.echo")
	resume()
	s.has(changes.next(), "tools/list_changed")
	s.has(p.do("tools/list", `{}`), "notes.echo")
}

func TestAPinThatIsSlowToCheckDelaysNoRemoval(t *testing.T) {
	t.Parallel()
	s := newFixture(t, false, false)
	mailServer := newUpstream(s, false)
	p := s.start().connect("")
	s.pinUpstream("local/mail", mailServer)
	mail, _ := lock.Lookup(must(lock.Read(s.lockfile)), "local/mail")
	// With every slot taken, a check waits as it would behind installs that hang.
	for range maxOpening {
		s.gateway.servers.slots <- struct{}{}
	}
	if err := s.gateway.SetPins([]lock.Pin{mail}); err != nil {
		t.Error(err)
	}
	s.has(p.call("notes.echo", `{}`), "unknown tool")
	<-s.gateway.servers.slots
	s.eventually("mail is offered", func() bool { return strings.Contains(p.call("mail.echo", `{}`), "Echo") })
}
