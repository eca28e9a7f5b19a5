package guard

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/telemetry"
)

func progressOf(m message) string {
	return notification(mcp.MethodProgress, fmt.Sprintf(`{"progressToken":%s,"progress":1}`,
		mcp.At(jsontext.Value(m.Params), "_meta", mcp.KeyProgress)))
}

func TestProgressStreamsAndCancellationArrives(t *testing.T) {
	inEveryMode(t, func(s *fixture) {
		wait, release := s.gate()
		defer release()
		s.on("tools/call", func(m message, say func(string)) {
			say(progressOf(m))
			<-wait
		})
		p := s.start()
		// Two calls under one token, as two clients may make them.
		id := p.begin("tools/call", callSearch+`,"_meta":{"progressToken":"t"}`)
		s.has(p.told(mcp.MethodProgress).raw, `"progressToken":"t"`)
		p.begin("tools/call", callSearch+`,"_meta":{"progressToken":"t"}`)
		s.has(p.told(mcp.MethodProgress).raw, `"progressToken":"t"`)
		if s.stateless && s.httpClient {
			p.hangUp()
		} else {
			p.send(notification(mcp.MethodCancelled, `{"requestId":`+id+`}`))
		}
		if !s.stateless || !s.httpServer {
			want := `"requestId":` + string(s.received("tools/call")[0].ID)
			s.eventually("the cancellation",
				func() bool { return strings.Contains(fmt.Sprint(s.received(mcp.MethodCancelled)), want) })
		}
	})
}

func TestSubscriptionKeepsTheClientsID(t *testing.T) {
	inModes(t, func(w mode) bool { return w.stateless }, func(s *fixture) {
		s.on(mcp.MethodListen, func(m message, say func(string)) {
			tag := fmt.Sprintf(`"_meta":{%q:%s}`, mcp.MetaSubscription, m.ID)
			say(notification("notifications/subscriptions/acknowledged",
				`{`+tag+`,"notifications":{"toolsListChanged":true}}`))
			say(notification("notifications/tools/list_changed", `{`+tag+`,"why":"POISON"}`))
			say(m.result(`{` + tag + `}`))
		})
		p := s.start()
		id := p.begin(mcp.MethodListen, `"notifications":{"toolsListChanged":true}`)
		for _, m := range []message{p.told("notifications/subscriptions/acknowledged"),
			p.told("notifications/tools/list_changed"), p.response(id)} {
			s.has(m.raw, `subscriptionId":`+id)
		}
	})
}

func TestManyCallsInFlight(t *testing.T) {
	inEveryMode(t, func(s *fixture) {
		s.on("tools/call", func(m message, say func(string)) {
			say(progressOf(m))
			if strings.HasSuffix(string(m.ID), "7") {
				say(notification("notifications/tools/list_changed", "{}"))
			}
			say(m.result(string(mcp.At(jsontext.Value(m.Params), "arguments"))))
		})
		p := s.start()
		ids := make([]string, 150)
		for n := range ids {
			ids[n] = p.begin("tools/call",
				fmt.Sprintf(`%s,"arguments":{"n":%d},"_meta":{"progressToken":%d}`, callSearch, n, n%3))
		}
		for n, id := range ids {
			s.has(p.response(id).raw, fmt.Sprintf(`"result":{"n":%d}`, n))
		}
		if got := len(s.events(telemetry.EventCall)); got != len(ids) {
			s.Errorf("%d calls are logged", got)
		}
	})
}

func TestHeadersFollowTheBody(t *testing.T) {
	inModes(t, func(w mode) bool { return w.stateless && w.httpServer }, func(s *fixture) {
		p := s.start()
		const members = `"name":"write","arguments":{"to":"é"}`
		if line, _ := p.line("tools/call", members); s.httpClient {
			for name, want := range map[string]int{mcp.NameHeader: 400, mcp.MethodHeader: 400, mcp.VersionHeader: 400,
				"Mcp-Param-To": 400, "Origin": 403} {
				header := p.headers(line)
				if header.Set(name, "search"); p.do(http.MethodPost, line, header) != want {
					s.Errorf("a wrong %s is not answered with %d", name, want)
				}
			}
			s.neverGot("tools/call")
		}
		p.ok("tools/call", members)
		s.has(fmt.Sprint(s.received("tools/call")[0].header), "Mcp-Name:[write]", "Mcp-Param-To:[=?base64?w6k=?=]")
	})
}

func TestRemoteGetsThePinsHeadersOnly(t *testing.T) {
	inModes(t, func(w mode) bool { return w.httpServer }, func(s *fixture) {
		s.pinning.Launch.Headers = []lock.Header{{Name: "X-Key", Value: "${NOTES_TOKEN}"}}
		s.repin()
		s.start().ok("tools/call", callSearch)
		if got := s.received("tools/call")[0].header; got.Get("X-Key") != token || got.Get("Authorization") != "" ||
			strings.Contains(s.logText(), token) {
			s.Errorf("the server got %v, and the log has %s", got, s.logText())
		}
	})
}

func TestPipelinedRequestsAreAnsweredInOrder(t *testing.T) {
	inModes(t, func(w mode) bool { return w == mode{} }, func(s *fixture) {
		g := s.guard()
		p := s.connect(g)
		p.begin("initialize", "")
		call, ping := p.begin("tools/call", callSearch), p.begin("ping", "")
		p.response(call)
		p.response(ping)
		p.stdin.Close()
		if err := <-p.ended; err != nil {
			s.Error(err)
		}
		g.Close()
		s.eventually("the process ends", func() bool { return s.processes(0) == 0 })
		var order []string
		for _, m := range s.got {
			order = append(order, m.Method)
		}
		s.has(strings.Join(order, " "), "initialize tools/list tools/call ping")
	})
}

func TestGuardEndsWithItsServer(t *testing.T) {
	inModes(t, func(w mode) bool { return w == mode{} }, func(s *fixture) {
		s.on("tools/call", func(_ message, say func(string)) { say("exit") })
		p := s.start()
		p.refused("tools/call", callSearch, "the server exited")
		if err := <-p.ended; verify.CodeOf(err) != verify.Unreachable {
			s.Errorf("got %v", err)
		}
	})
}

func TestEventLog(t *testing.T) {
	inModes(t, plain, func(s *fixture) {
		s.lists(search, extra)
		g := s.guard()
		p := s.connect(g).greeted()
		p.ok("tools/call", callSearch+`,"arguments":{"q":"SECRET"}`)
		p.ok("resources/read", `"uri":"n://SECRET"`)
		p.refused("tools/call", `"name":"POISON","arguments":{"q":"SECRET"}`, "withheld")
		calls := s.events(telemetry.EventCall)
		if len(calls) != 3 || !*calls[0].Sent || calls[0].Definition.IsZero() || *calls[2].Sent ||
			calls[2].Code != verify.Added ||
			calls[2].Definition != s.events(telemetry.EventWithheld)[0].Definition ||
			strings.Contains(s.logText(), "SECRET") {
			s.Errorf("the log:\n%s", s.logText())
		}

		// A call that cannot be logged does not go out.
		path := filepath.Join(s.verifier.Home(), "events.jsonl")
		g.events.Reopen()
		_, _ = os.Remove(path), os.Mkdir(path, 0o700)
		if p.refused("tools/call", callSearch, "event log cannot be written"); len(s.received("tools/call")) != 1 {
			s.Error("the call went out")
		}
	})
}
