package guard

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/telemetry"
)

func TestPipelinedCallsGetTheirOwnAnswers(t *testing.T) {
	someWays(t, func(w way) bool { return !w.httpClient && !w.httpServer }, func(s *scene) {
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
	someWays(t, func(w way) bool { return !w.httpClient && !w.httpServer }, func(s *scene) {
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
		s.eventually("the server hears of the cancellation", func() bool { return len(s.received(mcp.MethodCancelled)) == 1 })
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
	someWays(t, func(w way) bool { return w == way{modern: true} }, func(s *scene) {
		s.answers("tools/call", `{"content":["late"]}`)
		g, out := s.guard(), slowClient{make(chan string)}
		in, stdin := io.Pipe()
		defer stdin.Close()
		go func() { _ = g.ServeStdio(s.Context(), in, out) }()
		p := &peer{s: s, stdin: stdin, capabilities: "{}"}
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
