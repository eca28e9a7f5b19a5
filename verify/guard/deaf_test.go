package guard

import (
	"strings"
	"testing"
	"time"
)

func legacyOnStdio(w way) bool { return w == way{} }

// flood is more than the buffers between the guard and a liar hold.
func flood() string { return `"` + strings.Repeat("x", 12<<20) + `"` }

func TestListTimesOutThoughTheServerDoesNotRead(t *testing.T) {
	someWays(t, legacyOnStdio, func(s *scene) {
		s.options.Timeout = 100 * time.Millisecond
		p := s.start()
		p.begin("ping", `"a":"`+lastRead+`"`)
		p.refused("tools/list", `"_meta":{"a":`+flood()+`}`, "did not list within")
	})
}

func TestClientIsHeardThoughTheServerDoesNotRead(t *testing.T) {
	someWays(t, legacyOnStdio, func(s *scene) {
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
	someWays(t, legacyOnStdio, func(s *scene) {
		s.on("ping", func(m message, say func(string)) {
			say(`{"jsonrpc":"2.0","id":"` + strings.Repeat("x", maxIDBytes) + `","method":"roots/list","params":{"a":"POISON"}}`)
			say(m.result("{}"))
		})
		s.start().ok("ping", "")
		s.has(s.logText(), "overlong id")
	})
}
