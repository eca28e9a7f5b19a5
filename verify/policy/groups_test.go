package policy_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/policy"
)

func TestAConditionThatNeedsUnknownGroupsDenies(t *testing.T) {
	c := call("send", `{"to": "bob"}`)
	c.Principal = policy.Principal{ID: "ann", GroupsError: errors.New("the token leaves them out")}
	for _, condition := range []string{
		`"temps" in groups`, `!("staff" in groups)`, `groups.exists(g, g.startsWith("temp"))`, `size(groups) > 0`,
		`groups != []`, `groups.all(g, g != "staff")`, `groups[?0].hasValue()`, `args.to == "bob" && "temps" in groups`,
	} {
		d := denyWhen(t, condition).Decide(c)
		if d.Action != policy.Deny || !strings.Contains(d.Message(), "the token leaves them out") {
			t.Errorf("%s: got %+v", condition, d)
		}
	}
	p := parse(t, `{rules: [{name: r, tools: [pay], when: '"temps" in groups', action: deny}],
  limits: [{name: l, when: '"temps" in groups', calls: 1, per: 1h}]}`)
	if d := p.Decide(c); d.Action != policy.Allow || len(p.LimitsOn(c)) != 1 {
		t.Errorf("a call that no rule is about: got %+v, and the limits %v", d, p.LimitsOn(c))
	}
	if c.Name = "pay"; !p.Hides(c) {
		t.Error("a list shows a tool that a group is denied")
	}
}
