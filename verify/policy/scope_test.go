package policy_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/policy"
)

func read(uri string) policy.Call {
	c := call(uri, "")
	c.Kind = manifest.KindResource
	return c
}

func TestRulesCoverOtherSpellingsOfAURI(t *testing.T) {
	const hr = `["file:///hr/*", "note://secret/*", "https://wiki.example/hr/*", "file:///My Notes/*", ` +
		`"file:///caf%C3%A9/*"]`
	denies := parse(t, `rules: [{name: hr, resources: `+hr+`, action: deny}]`)
	counts := parse(t, `{risk: [{resources: `+hr+`, labels: [sensitive]}],
  limits: [{name: hr, resources: `+hr+`, calls: 1, per: 1h}]}`)
	for _, uri := range []string{
		"file:///hr/pay", "file:///docs/../hr/pay", "file:///docs/%2e%2E/hr/pay", "file:///docs/..%2fhr/pay",
		`file:///docs\..\hr\pay`, "FILE:///hr/pay",
		"file:///%68r/pay", "file:/hr/pay", "file://LOCALHOST/hr/pay", "file:////hr/pay", "file:///./hr/",
		" file:///h\tr/pay", "file:///hr%2Fpay",
		"NOTE://secret/1", "note://s%65cret/1", "https://WIKI.example/a/../hr/pay?b", `https:wiki.example\hr\pay`,
		"file:///My%20Notes/a", "file:///café/a",
	} {
		if c := read(uri); denies.Decide(c).Action != policy.Deny || !denies.Hides(c) || counts.Decide(c).Risk == 0 ||
			len(counts.LimitsOn(c)) != 1 {
			t.Errorf("%q gets past a rule, a tier or a limit", uri)
		}
	}
	allows := parse(t, `{default: deny, rules: [
  {name: docs, resources: ["file:///docs/*", "repo://a%2Fb/*", "urn:X:*"], action: allow},
  {name: spaced, when: 'uri.startsWith("file:///a%20b/")', action: allow}]}`)
	for uri, want := range map[string]policy.Action{
		"file:///docs/a": policy.Allow, "file:///docs/a/../b": policy.Allow, "file:///docs/100%": policy.Allow,
		"file:///docs/a?up=/../..": policy.Allow,
		"repo://a%2Fb/c":           policy.Allow, "urn:X:1": policy.Allow, "file:///a%20b/c": policy.Allow,
		"file:///docs/../hr/pay": policy.Deny, "file:///docs/%2e%2e%5chr": policy.Deny,
		"file:///a%20b/../hr": policy.Deny, "": policy.Deny,
	} {
		if got := allows.Decide(read(uri)).Action; got != want {
			t.Errorf("%q: got %s, want %s", uri, got, want)
		}
	}
}

func TestAMemberInAnotherCaseFailsTheRuleThatReadsIt(t *testing.T) {
	for _, c := range []struct{ condition, arguments, want string }{
		{`args.url == "bad"`, `{"url":"good","URL":"bad"}`, "differs only in case"},
		{`has(args.cc)`, `{"CC":"eve"}`, "differs only in case"},
		{`"cc" in args`, `{"Cc":"eve"}`, "differs only in case"},
		{`args.?o.?key.orValue("") == "bad"`, `{"o":{"\u212aey":"bad"}}`, "differs only in case"},
		{`args.to.exists(t, t["url"] == "bad")`, `{"to":[{"url":"good","Url":"bad"}]}`, "differs only in case"},
		{`args.url == "bad"`, `{"url":"good","env":{"proxy":"a","PROXY":"b","URL":"c"}}`, ""},
		{`args.o in ["a"] || args.o != {"a": 1} || size(args) != 1 || args.exists(k, k != "o")`, `{"o":{"a":1}}`, ""},
	} {
		d := denyWhen(t, c.condition).Decide(call("t", c.arguments))
		if (d.Action == policy.Allow) != (c.want == "") || !strings.Contains(d.Detail, c.want) {
			t.Errorf("%s on %s: got %+v", c.condition, c.arguments, d)
		}
	}
}

func TestANameMayHaveItsPrefix(t *testing.T) {
	p := parse(t, `rules:
  - {name: r, tools: [Mail.send, "post.*", "Mai*", sned], resources: ["assay://Mail/note://1"], action: deny}
  - {name: s, servers: [mail, com.acme/mail], prompts: [send], action: deny}`)
	aliased := call("other", "")
	aliased.Prefix = "post"
	for _, c := range []struct {
		policy.Call
		want policy.Action
	}{{call("send", ""), policy.Deny}, {call("other", ""), policy.Allow}, {aliased, policy.Deny},
		{read("note://1"), policy.Deny}, {read("note://2"), policy.Allow}} {
		if got := p.Decide(c.Call).Action; got != c.want {
			t.Errorf("%+v: got %s", c.Call, got)
		}
	}
	want := []string{
		`line 2: "Mai*" matches no pinned tool`, `line 2: "sned" matches no pinned tool`,
		`line 3: "mail" matches no pinned server's whole name`, `line 3: "send" matches no pinned prompt`,
	}
	if diff := cmp.Diff(want, (policy.Set{p}).UnmatchedNames([]policy.Call{call("send", ""), aliased})); diff != "" {
		t.Error(diff)
	}
}
