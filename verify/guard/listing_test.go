package guard

import (
	"fmt"
	"testing"
	"time"

	"github.com/assay-mcp/assay/verify/telemetry"
)

func TestCallDoesNotOvertakeTheListBeforeIt(t *testing.T) {
	everyWay(t, func(s *scene) {
		p := s.start()
		p.ok("tools/list", "")
		wait, release := s.gate()
		s.on("tools/list", func(m message, say func(string)) {
			<-wait
			say(m.result(`{"tools":[` + bad + `]}`))
		})
		p.begin("tools/list", "")
		s.eventually("the second list", func() bool { return len(s.received("tools/list")) == 2 })
		// Room for a call that would not wait.
		time.AfterFunc(100*time.Millisecond, release)
		p.refused("tools/call", callSearch, changed)
		s.neverGot("tools/call")
	})
}

func TestFailedListDoesNotFreeAWithheldResource(t *testing.T) {
	someWays(t, plain, func(s *scene) {
		s.answers("resources/list", `{"resources":[{"uri":"n://b","name":"POISON"}]}`)
		p := s.start()
		p.ok("resources/list", "")
		s.answers("resources/list", `{}`)
		p.refused("resources/list", "", "malformed")
		p.refused("resources/read", `"uri":"n://b"`, "withheld (added)")
		s.neverGot("resources/read")
	})
}

func TestMadeUpToolsDoNotFloodTheLog(t *testing.T) {
	someWays(t, func(w way) bool { return plain(w) && w.modern }, func(s *scene) {
		tools := []string{search}
		for n := range telemetry.MaxReported + 100 {
			tools = append(tools, fmt.Sprintf(`{"name":"t%d"}`, n))
		}
		s.lists(tools...)
		s.start().ok("tools/call", callSearch)
		if withheld, calls := len(s.events(telemetry.EventWithheld)), len(s.events(telemetry.EventCall)); withheld != telemetry.MaxReported || calls != 1 {
			s.Errorf("%d withheld tools and %d calls are logged", withheld, calls)
		}
		s.has(fmt.Sprint(s.events(telemetry.EventDropped)), "no more of that is logged")
	})
}
