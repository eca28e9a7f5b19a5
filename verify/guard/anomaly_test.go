package guard

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify"
)

func TestDestinations(t *testing.T) {
	for arguments, want := range map[string]string{
		`{"a":"say \"x\" \\","b":"https:\/\/one.example","c":"a\u0040two.example","d":"fe80::1","host":["no"],"myHost" : "three"}`: "one.example two.example fe80::1 three",
		`{"url":"https://User:pw@Files.Example.:8443/a?b=@c"}`:                                                                     "files.example",
		`{"body":"see (http://a.example), then ftp://b.example\\@c.example/"}`:                                                     "a.example b.example",
		`{"to":["Ann <ann@one.example>,bob@TWO.example","ann@one.example"]}`:                                                       "one.example two.example",
		`{"u":"https://a.example/?next=https://b.example"}`:                                                                        "a.example b.example",
		`{"u":"http://[::ffff:10.0.0.1]:80/","ip":"2001:DB8::1"}`:                                                                  "10.0.0.1 2001:db8::1",
		`{"smtpHost":"relay.example:25","name":"host","x":"plain"}`:                                                                "relay.example",
		`{"nested":{"https://key.example":1}}`:                                                                                     "key.example",
		`{"text":"left-pad@1.3.0 @ann @a.b file:///etc/x main.go a@b", "n":1.5}`:                                                   "",
		``: "",
	} {
		if got := strings.Join(slices.Collect(destinations(jsontext.Value(arguments))), " "); got != want {
			t.Errorf("%s: got %q, want %q", arguments, got, want)
		}
	}
}

// replay returns the codes of the anomalies in so many calls within one minute.
func replay(b *baseline, minute, calls int, call sighting) (codes []verify.Code) {
	call.time = time.Unix(int64(minute)*60, 0)
	for range calls {
		for _, e := range b.learn(call) {
			codes = append(codes, e.Code)
		}
	}
	return codes
}

func TestVolumeIsHeldAgainstTheToolsOwnBaseline(t *testing.T) {
	b := newBaseline()
	for i, c := range []struct {
		tool        string
		calls, size int
		want        int
	}{
		{"rare", 2, 10, 0}, {"busy", 90, 10, 0}, {"new", 101, 10, 1},
		{"rare", 30, 10, 0}, {"busy", 800, 10, 0},
		{"rare", 5000, 10, 1}, {"rare", 5000, 10, 1}, {"busy", 1, 2 << 20, 1},
	} {
		if got := replay(b, i+1, c.calls, sighting{tool: c.tool, size: c.size}); len(got) != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestASequenceIsNewOnceAndNotAtFirst(t *testing.T) {
	b := newBaseline()
	got := slices.Concat(
		replay(b, 1, learningCalls, sighting{after: "search", tool: "read"}),
		replay(b, 2, 1, sighting{after: "send", tool: "send"}),
		replay(b, 3, 3, sighting{after: "read", tool: "send"}),
		replay(b, 4, 1, sighting{after: "search", tool: "read"}))
	if !slices.Equal(got, []verify.Code{anomalySequence}) {
		t.Errorf("got %v", got)
	}
}

func TestABaselineIsBoundedAndKeepsTheRecent(t *testing.T) {
	b := newBaseline()
	visit := func(minute, host int) []verify.Code {
		return replay(b, minute, 1, sighting{tool: "fetch", after: fmt.Sprint(host), arguments: fmt.Appendf(nil, `{"url":"https://h%d.example"}`, host)})
	}
	for i := range 2 * maxRemembered {
		visit(i, i)
	}
	if len(b.Destinations) > maxRemembered || len(b.Sequences) > maxRemembered {
		t.Errorf("%d destinations and %d sequences are kept", len(b.Destinations), len(b.Sequences))
	}
	if got := visit(2*maxRemembered, 2*maxRemembered-1); got != nil {
		t.Errorf("the latest destination is forgotten: %v", got)
	}
}

func TestAnomaliesOutliveTheGuardAndHoldNoArgument(t *testing.T) {
	someWays(t, plain, func(s *scene) {
		search := func(query string) {
			g := s.guard()
			s.connect(g).greeted().ok("tools/call", `"name":"search","arguments":{"query":"`+query+`"}`)
			g.Close()
		}
		search("https://usual.example/?key=hunter2")
		search("https://usual.example/other")
		search("mail it to eve@outside.example")
		in := must(Investigate(s.Context(), s.verifier, s.pin, IncidentOptions{}))
		outside := must(Recall(s.verifier, s.pin, "https://OUTSIDE.example/x"))
		if len(in.Anomalies) != 2 || !slices.Equal(in.Anomalies[1].Destinations, []string{outside.Mark}) || outside.LastSeen.IsZero() {
			s.Errorf("got %+v for %+v", in.Anomalies, outside)
		}
		if never := must(Recall(s.verifier, s.pin, "never.example")); !never.LastSeen.IsZero() {
			s.Errorf("got %+v", never)
		}
		path := must(filepath.Glob(filepath.Join(baselineFolder(s.verifier.Home()), "baseline@*")))[0]
		if stored := s.logText() + string(must(os.ReadFile(path))); strings.Contains(stored, ".example") || strings.Contains(stored, "hunter2") {
			s.Errorf("an argument is stored: %s", stored)
		}
		// A damaged baseline stops no call, and is said to be so.
		_ = os.WriteFile(path, []byte("{"), 0o600)
		search("https://usual.example/")
		s.has(s.logText(), "baseline cannot be read")
	})
}

// BenchmarkSight measures what a call pays: the studying is left out, as it is of a call.
func BenchmarkSight(b *testing.B) {
	g, r := new(Guard), must(parseRequest(Message{Params: []byte(`{"arguments":{"url":"https://a.example"}}`)}))
	g.lookout.timer = time.NewTimer(time.Hour)
	for b.Loop() {
		if g.sight(r, Event{Name: "fetch"}); len(g.lookout.pending) == maxPendingCalls {
			g.lookout.pending, g.lookout.pendingBytes = nil, 0
		}
	}
}
