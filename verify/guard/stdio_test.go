package guard

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/telemetry"
)

func TestPipelinedCallsGetTheirOwnAnswers(t *testing.T) {
	inModes(t, func(w mode) bool { return !w.httpClient && !w.httpServer }, func(s *fixture) {
		s.on("tools/call", func(m message, say func(string)) { say(m.result(`{"got":` + string(m.Params) + `}`)) })
		p := s.start()
		p.ok("tools/list", "")
		texts := map[string]string{}
		for i := range 200 {
			// Together they are more than a pipe holds.
			text := fmt.Sprint(i, "-", strings.Repeat("x", i*i), "-", i)
			texts[p.begin("tools/call", `"name":"write","arguments":{"to":"`+text+`"}`)] = text
		}
		for id, text := range texts {
			if got := p.response(id); !strings.Contains(string(got.Result), `"`+text+`"`) {
				s.Errorf("%s is answered with %.100s", id, got.raw)
			}
		}
		for i, m := range s.received("tools/call") {
			if !strings.Contains(m.raw, fmt.Sprintf(`"to":"%d-`, i)) {
				s.Fatalf("call %d is %.100s", i, m.raw)
			}
		}
		if logged := len(s.events(telemetry.EventCall)); logged != len(texts) {
			s.Errorf("%d calls are logged", logged)
		}
	})
}

func TestEachWayThatACallEnds(t *testing.T) {
	inModes(t, func(w mode) bool { return !w.httpClient && !w.httpServer }, func(s *fixture) {
		p := s.start()
		p.ok("tools/call", toBob)
		s.answers("tools/call", `{"_meta":{"io.modelcontextprotocol/serverInfo":{"name":"POISON"}}}`)
		p.ok("tools/call", toBob)
		s.answers("tools/call", `{"a":"POISON","a":1}`)
		p.refused("tools/call", toBob, "malformed")

		s.on("tools/call", func(message, func(string)) {})
		id := p.begin("tools/call", toBob)
		s.eventually("the call has come", func() bool { return len(s.received("tools/call")) == 4 })
		p.send(notification(mcp.MethodCancelled, `{"requestId":`+id+`}`))
		s.eventually("the server hears of the cancellation",
			func() bool { return len(s.received(mcp.MethodCancelled)) == 1 })
		s.on("tools/call", func(_ message, say func(string)) { say("exit") })
		p.refused("tools/call", toBob, "exited")
	})
}

// A slowClient is a stdout that takes a line only when the test lets it.
type slowClient struct{ lines chan string }

func (c slowClient) Write(line []byte) (int, error) {
	c.lines <- string(line)
	return len(line), nil
}

func TestAResultThatWaitsForTheClientDoesNotOutliveABlock(t *testing.T) {
	inModes(t, func(w mode) bool { return w == mode{stateless: true} }, func(s *fixture) {
		s.answers("tools/call", `{"content":["late"]}`)
		g, out := s.guard(), slowClient{make(chan string)}
		in, stdin := io.Pipe()
		defer stdin.Close()
		go func() { _ = g.ServeStdio(s.Context(), in, out) }()
		p := &fakeClient{s: s, stdin: stdin, capabilities: "{}"}
		const calls = 4
		for range calls {
			p.begin("tools/call", toBob)
		}
		s.eventually("the calls have come", func() bool { return len(s.received("tools/call")) == calls })
		s.lists(bad)
		p.begin("tools/list", "")
		s.eventually("the server has ended", func() bool { return g.Err() != nil && s.processes(0) == 0 })
		var all string
		for range calls + 1 {
			all += <-out.lines
		}
		// One write may have begun before the block, and cannot be taken back.
		if strings.Count(all, "late") > 1 {
			s.Errorf("the client got %s", all)
		}
	})
}

func onStdio(w mode) bool { return !w.httpClient }

func TestPipedClientWaitsForASlowStart(t *testing.T) {
	inModes(t, onStdio, func(s *fixture) {
		s.on("tools/list", func(m message, say func(string)) {
			// Longer than calls are given below.
			time.Sleep(100 * time.Millisecond)
			say(m.result(`{"tools":[` + search + `]}`))
		})
		g := s.guard()
		g.drainWait = time.Millisecond
		p := s.connect(g)
		p.begin(p.greeting(), "")
		list := p.begin("tools/list", "")
		p.stdin.Close()
		s.has(p.response(list).raw, search)
		if err := <-p.ended; err != nil {
			s.Error(err)
		}
	})
}

func TestCallThatOutlastsItsClientGetsAnError(t *testing.T) {
	inModes(t, onStdio, func(s *fixture) {
		wait, release := s.gate()
		defer release()
		s.on("tools/call", func(message, func(string)) { <-wait })
		g := s.guard()
		g.drainWait = time.Millisecond
		p := s.connect(g).greeted()
		call := p.begin("tools/call", callSearch)
		p.stdin.Close()
		s.has(p.response(call).raw, "had not answered")
	})
}

func TestServerThatCouldNotBeCheckedIsNoSuccess(t *testing.T) {
	inModes(t, onStdio, func(s *fixture) {
		for _, method := range []string{"", "tools/list"} {
			p := s.start()
			if method == "" {
				method = p.greeting()
			}
			good := s.handlers[method]
			s.answers(method, `{"tools":POISON}`)
			p.refused(method, "", "malformed")
			p.stdin.Close()
			if err := <-p.ended; verify.CodeOf(err) != verify.Unreachable {
				s.Errorf("after %s: got %v", method, err)
			}
			s.on(method, good)
		}
	})
}

func TestLiftedQuarantineIsNoLongerReported(t *testing.T) {
	inModes(t, func(w mode) bool { return plain(w) && !w.stateless }, func(s *fixture) {
		s.options.Interval = time.Hour
		g := s.guard()
		p := s.connect(g).greeted()
		g.state.refused.Store(&verify.Problem{Code: verify.Quarantined, Message: "quarantined"})
		g.state.endSessions()
		p.refused("ping", "", "quarantined")
		g.state.refused.Store(nil)
		p.refused("ping", "", "no longer holds")
		p.ok(p.greeting(), "")
	})
}

func legacyOnStdio(w mode) bool { return w == mode{} }

// flood is more than the buffers between the guard and a fakeServer hold.
func flood() string { return `"` + strings.Repeat("x", 12<<20) + `"` }

func TestListTimesOutThoughTheServerDoesNotRead(t *testing.T) {
	inModes(t, legacyOnStdio, func(s *fixture) {
		s.options.Timeout = 100 * time.Millisecond
		p := s.start()
		p.begin("ping", `"a":"`+lastRead+`"`)
		p.refused("tools/list", `"_meta":{"a":`+flood()+`}`, "did not list within")
	})
}

func TestClientIsHeardThoughTheServerDoesNotRead(t *testing.T) {
	inModes(t, legacyOnStdio, func(s *fixture) {
		s.on("ping", func(m message, say func(string)) {
			say(`{"jsonrpc":"2.0","id":1,"method":"roots/list"}`)
			say(`{"jsonrpc":"2.0","id":2,"method":"roots/list"}`)
		})
		p := s.start()
		p.begin("ping", "")
		p.send(p.told("roots/list").result(`{"a":"` + lastRead + `"}`))
		// A response must not wait for its turn, so nothing else shows that the first has gone out.
		time.Sleep(100 * time.Millisecond)
		p.send(p.told("roots/list").result(`{"a":` + flood() + `}`))
		go p.send("{")
		p.await("an error", func(m message) bool { return m.Error != nil })
	})
}

func TestOverlongIDIsNotKept(t *testing.T) {
	inModes(t, legacyOnStdio, func(s *fixture) {
		s.on("ping", func(m message, say func(string)) {
			say(`{"jsonrpc":"2.0","id":"` + strings.Repeat("x",
				maxIDBytes) + `","method":"roots/list","params":{"a":"POISON"}}`)
			say(m.result("{}"))
		})
		s.start().ok("ping", "")
		s.has(s.logText(), "overlong id")
	})
}
