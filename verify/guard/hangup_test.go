package guard

import (
	"testing"
	"time"

	"github.com/assay-mcp/assay/verify"
)

func onStdio(w way) bool { return !w.httpClient }

func TestSlowStartIsNotHeldAgainstAPipedClient(t *testing.T) {
	someWays(t, onStdio, func(s *scene) {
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
	someWays(t, onStdio, func(s *scene) {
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
	someWays(t, onStdio, func(s *scene) {
		for _, method := range []string{"", "tools/list"} {
			p := s.start()
			if method == "" {
				method = p.greeting()
			}
			good := s.handlers[method]
			s.answers(method, `{"tools":POISON}`)
			p.refused(method, "", "malformed")
			p.stdin.Close()
			if err := <-p.ended; codeOf(err) != verify.Unreachable {
				s.Errorf("after %s: got %v", method, err)
			}
			s.on(method, good)
		}
	})
}

func TestLiftedQuarantineIsNotReportedAsStanding(t *testing.T) {
	someWays(t, func(w way) bool { return plain(w) && !w.modern }, func(s *scene) {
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
