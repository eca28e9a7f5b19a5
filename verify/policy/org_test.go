package policy_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/policy"
)

func parseOrg(t *testing.T, text string) policy.Set {
	t.Helper()
	_, set, err := policy.ParseOrg([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func member(groups ...string) policy.Principal {
	return policy.Principal{ID: "ann", Groups: groups, Verified: true}
}

func TestAUsersPolicyOnlyTightensTheOrganisations(t *testing.T) {
	org := parseOrg(t, `calls:
  rules:
    - {name: no-deletes, tools: [delete], action: deny}
    - {name: ask, tools: [send], action: confirm}`)
	lenient, strict := parse(t, "rules: [{name: all, action: allow}]"), parse(t, "default: deny")
	for _, c := range []struct {
		user       *policy.Policy
		tool, want string
	}{
		{lenient, "delete", "deny no-deletes"}, {lenient, "send", "confirm ask"}, {lenient, "read", "allow all"},
		{strict, "delete", "deny no-deletes"}, {strict, "send", "deny default"},
		{strict.Observing(), "delete", "deny no-deletes"}, {strict.Observing(), "send", "confirm ask"},
	} {
		if d := org.With(c.user).Decide(call(c.tool, "")); string(d.Action)+" "+d.Rule != c.want {
			t.Errorf("%s: got %+v, want %s", c.tool, d, c.want)
		}
	}
}

func TestAnObservedRuleStopsNothingAndLiftsNothing(t *testing.T) {
	set := parseOrg(t, `calls:
  rules:
    - {name: trial, tools: [export], action: deny, mode: observe}
    - {name: exception, tools: [delete], action: allow, mode: observe}
    - {name: no-deletes, tools: [delete], action: deny}`)
	export, remove := call("export", ""), call("delete", "")
	if d := set.Decide(export); d.Action != policy.Allow || d.Observed != policy.Deny || d.Rule != "trial" {
		t.Errorf("got %+v", d)
	}
	if d := set.Decide(remove); d.Action != policy.Deny || set.Hides(export) || !set.Hides(remove) {
		t.Errorf("got %+v; export is hidden: %t, delete is hidden: %t", d, set.Hides(export), set.Hides(remove))
	}
}

func TestAccessOpensAServerToItsGroupsAlone(t *testing.T) {
	set := parseOrg(t, `access:
  - {groups: [finance], servers: [com.acme/mail]}
  - {groups: [support], servers: [com.acme/mail], tools: ["get_*"]}`)
	otherRegistry, unlisted := member("finance"), member("finance")
	otherRegistry.Registry, unlisted.GroupsError = "other.example", errors.New("left out")
	for name, c := range map[string]struct {
		who              policy.Principal
		get, send, close bool
	}{
		"the server's group":     {member("x", "finance"), true, true, false},
		"the tools' group":       {member("support"), true, false, false},
		"another group":          {member("Finance"), false, false, true},
		"not signed in":          {policy.Principal{ID: "ann", Groups: []string{"finance"}}, false, false, true},
		"signed in elsewhere":    {otherRegistry, false, false, true},
		"groups that are absent": {unlisted, false, false, true},
	} {
		allows := func(server manifest.Name, tool string) bool {
			asked := call(tool, "")
			asked.Server, asked.Principal = server, c.who
			allowed := set.Decide(asked).Action == policy.Allow
			if set.Hides(asked) == allowed {
				t.Errorf("%s: %s is allowed and hidden, or neither", name, tool)
			}
			return allowed
		}
		if allows("com.acme/mail", "get_mail") != c.get || allows("com.acme/mail", "send") != c.send ||
			set.Closes("com.acme/mail", c.who) != c.close {
			t.Errorf("%s: want %+v", name, c)
		}
		if !allows("com.acme/notes", "send") || set.Closes("com.acme/notes", c.who) {
			t.Errorf("%s: a server that no entry names is closed", name)
		}
	}
}

func TestAnOrganisationReadsNothingThatAUserChooses(t *testing.T) {
	for _, condition := range []string{`'!("contractors" in groups)'`, `'principal == "ann"'`} {
		set := parseOrg(t, "calls: {default: deny, rules: [{name: r, action: allow, when: "+condition+"}]}")
		c := call("send", "")
		c.Principal = policy.Principal{ID: "ann"}
		if d := set.Decide(c); d.Action != policy.Deny || !strings.Contains(d.Message(), "assay signin") {
			t.Errorf("%s without a sign-in: got %+v", condition, d)
		}
		c.Principal = member("staff")
		if d := set.Decide(c); d.Action != policy.Allow {
			t.Errorf("%s with a sign-in: got %+v", condition, d)
		}
	}
	aliased := call("send", "")
	aliased.Server, aliased.Prefix = "com.acme/mail", "post"
	set := parseOrg(t, "calls: {rules: [{name: r, tools: [mail.send], action: deny}]}")
	if d := set.Decide(aliased); d.Rule != "r" {
		t.Errorf("an alias has lifted the rule: %+v", d)
	}
}

var orgMistakes = map[string]string{
	"# nothing":                                   "line 1: the policy is empty",
	"checkIn: true\ncalls:\n":                     "line 2: calls is empty",
	"checkIn: true\ncalls: {}":                    "line 2: the policy is empty",
	"checkin: true":                               `line 1: unknown key "checkin"`,
	"rules: []":                                   `line 1: unknown key "rules"`,
	"checkIn: maybe":                              "line 1: want true or false",
	"trust:\n  max_age: soon":                     "line 2: max_age: ",
	"trust:\n  allow_unsigned: never":             "line 2: allow_unsigned",
	"trust:\n  allow_unsigned:":                   "line 2: allow_unsigned",
	"trust:\n  on_change: ignore":                 "line 2: on_change: ",
	"trust:\n  registries: []":                    `line 2: unknown key "registries"`,
	"review:\n  approvers: 0":                     "line 2: approvers must be",
	"collector:\n  url: https://u:p@otel.example": "line 2: the collector's url",
	"collector:\n  url: http://otel.example":      "line 2: the collector's url",
	"access:\n  - servers: [a/b]":                 "line 2: an entry under access needs groups",
	"access:\n  - groups: [a]":                    "line 2: an entry under access needs servers",
	"calls:\n rules:\n - name: r\n   action: deny\n   when: ! true": `line 5: a condition that starts with "!"`,
	"#" + strings.Repeat(" ", verify.MaxOrgPolicyBytes):             "larger than the limit",
}

func TestAnInvalidOrgPolicyIsRefusedByLine(t *testing.T) {
	for text, want := range orgMistakes {
		if _, _, err := policy.ParseOrg([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzParseOrg(f *testing.F) {
	for text := range orgMistakes {
		f.Add(text[:min(len(text), 200)])
	}
	f.Add("access: [{groups: a, tools: b}]\ntrust: {max_age: 1d}\ncalls: {default: deny}")
	f.Fuzz(func(t *testing.T, text string) {
		org, set, err := policy.ParseOrg([]byte(text))
		if err != nil {
			return
		}
		if set.Decide(call("b", "")).Action == "" || org.Digest != manifest.Sum([]byte(org.Text)) {
			t.Errorf("%q gives no decision, or another text's digest", text)
		}
	})
}
