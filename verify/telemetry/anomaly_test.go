package telemetry

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/mcp"
)

func TestDestinations(t *testing.T) {
	for arguments, want := range map[string]string{
		`{"a":"say \"x\" \\","b":"https:\/\/one.example","c":"a\u0040two.example"}`: "one.example two.example",
		`{"d":"fe80::1","host":["no"],"myHost" : "three"}`:                          "fe80::1 three",
		`{"url":"https://User:pw@Files.Example.:8443/a?b=@c"}`:                      "files.example",
		`{"body":"see (http://a.example), then ftp://b.example\\@c.example/"}`:      "a.example b.example",
		`{"to":["Ann <ann@one.example>,bob@TWO.example","ann@one.example"]}`:        "one.example two.example",
		`{"u":"https://a.example/?next=https://b.example"}`:                         "a.example b.example",
		`{"u":"http://[::ffff:10.0.0.1]:80/","ip":"2001:DB8::1"}`:                   "10.0.0.1 2001:db8::1",
		`{"smtpHost":"relay.example:25","name":"host","x":"plain"}`:                 "relay.example",
		`{"nested":{"https://key.example":1}}`:                                      "key.example",
		`{"text":"left-pad@1.3.0 @ann @a.b file:///etc/x main.go a@b", "n":1.5}`:    "",
		``: "",
	} {
		if got := strings.Join(destinations(mcp.Parse([]byte(arguments))), " "); got != want {
			t.Errorf("%s: got %q, want %q", arguments, got, want)
		}
	}
}

// replay returns the codes of the anomalies in so many calls within one minute.
func replay(b *baseline, minute, calls int, call ToolCall) (codes []verify.Code) {
	call.time = time.Unix(int64(minute)*60, 0)
	for range calls {
		for _, e := range b.learn(call) {
			codes = append(codes, e.Code)
		}
	}
	return codes
}

func TestVolumeIsComparedWithTheToolsOwnBaseline(t *testing.T) {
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
		if got := replay(b, i+1, c.calls, ToolCall{Tool: c.tool, Size: c.size}); len(got) != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestASequenceIsNewOnceAndNotAtFirst(t *testing.T) {
	b := newBaseline()
	got := slices.Concat(
		replay(b, 1, learningCalls, ToolCall{Previous: "search", Tool: "read"}),
		replay(b, 2, 1, ToolCall{Previous: "send", Tool: "send"}),
		replay(b, 3, 3, ToolCall{Previous: "read", Tool: "send"}),
		replay(b, 4, 1, ToolCall{Previous: "search", Tool: "read"}))
	if !slices.Equal(got, []verify.Code{anomalySequence}) {
		t.Errorf("got %v", got)
	}
}

func TestABaselineIsBoundedAndKeepsTheRecent(t *testing.T) {
	b := newBaseline()
	visit := func(minute, host int) []verify.Code {
		named := []string{fmt.Sprintf("h%d.example", host)}
		return replay(b, minute, 1, ToolCall{Tool: "fetch", Previous: fmt.Sprint(host), destinations: named})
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
