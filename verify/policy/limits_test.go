package policy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
)

func TestEveryLimitThatMatchesApplies(t *testing.T) {
	p, err := Parse([]byte(`
limits:
  - {name: all, calls: 100, per: 1m}
  - {name: mail, tools: ["send*"], calls: 5, per: 24h}
  - {name: big, tools: [send], when: args.size > 10, calls: 1, per: 1h}`))
	if err != nil {
		t.Fatal(err)
	}
	for call, want := range map[string]string{
		`read {}`:         "[{all 100 1m0s}]",
		`send {"size":1}`: "[{all 100 1m0s} {mail 5 24h0m0s}]",
		`send {}`:         "[{all 100 1m0s} {mail 5 24h0m0s} {big 1 1h0m0s}]",
	} {
		name, arguments, _ := strings.Cut(call, " ")
		c := Call{Kind: manifest.KindTool, Name: name, Arguments: []byte(arguments)}
		if got := fmt.Sprint(p.LimitsOn(c)); got != want || p.Observing().LimitsOn(c) != nil {
			t.Errorf("%s: got %s, want %s", call, got, want)
		}
	}
}

func TestAMistakeInALimitIsRefusedByLine(t *testing.T) {
	for limit, want := range map[string]string{
		`{name: b, calls: 0, per: 1m}`:            "positive",
		`{name: b, calls: 1, per: 60}`:            "such as 1m",
		`{name: b, calls: 1}`:                     "needs per",
		`{name: b, call: 1, per: 1m}`:             `did you mean "calls"`,
		`{name: a, calls: 1, per: 1m}`:            "is taken",
		`{name: b, calls: 1, per: 1m, when: ""}`:  "single value",
		`{name: b, calls: 1, per: 1m, when: "("}`: "",
	} {
		_, err := Parse([]byte("limits:\n- {name: a, calls: 1, per: 1m}\n- " + limit))
		if err == nil || !strings.HasPrefix(err.Error(), "line 3") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", limit, err)
		}
	}
}
