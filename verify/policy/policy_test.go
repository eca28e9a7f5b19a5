package policy_test

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/policy"
)

func parse(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func call(name, arguments string) policy.Call {
	return policy.Call{Server: "com.acme/Mail", Kind: manifest.KindTool, Name: name, Arguments: []byte(arguments),
		Principal: policy.Principal{ID: "ann", Groups: []string{"ops"}}}
}

func denyWhen(t testing.TB, condition string) *policy.Policy {
	return parse(t, "rules:\n- name: r\n  action: deny\n  when: |\n    "+condition)
}

func TestFirstMatchWins(t *testing.T) {
	p := parse(t, `
default: deny
rules:
  - {name: elsewhere, servers: ["com.other/*"], action: allow}
  - {name: big, tools: [pay], when: args.amount > 100.5, action: confirm}
  - {name: ops, servers: com.acme/mail, tools: [pay, "read_*_now"],
     when: '"ops" in groups && principal == "ann"', action: allow}
  - {name: docs, resources: ["file:///docs/*"], when: '!strings.exists(s, s.contains(".."))', action: allow}
  - {name: greet, prompts: [hello], when: prompt == "hello" && tool == "" && args.who == "you", action: allow}`)
	of := func(kind manifest.Kind, c policy.Call) policy.Call { c.Kind = kind; return c }
	for _, c := range []struct {
		policy.Call
		want string
	}{
		{call("pay", `{"amount":101}`), "confirm big"},
		{call("pay", `{"amount":100}`), "allow ops"},
		{call("pay", `{}`), "deny big"},
		{call("pay", `{"amount":"lots"}`), "deny big"},
		{call("read_it_now", ``), "allow ops"},
		{call("read_now", ``), "deny default"},
		{call("hello", `{"who":"you"}`), "deny default"},
		{of(manifest.KindPrompt, call("hello", `{"who":"you"}`)), "allow greet"},
		{of(manifest.KindResource, call("file:///docs/a", ``)), "allow docs"},
		{of(manifest.KindResource, call("file:///docs/%2e%2e/a", ``)), "deny default"},
	} {
		if d := p.Decide(c.Call); string(d.Action)+" "+d.Rule != c.want || d.Policy != p.Digest() {
			t.Errorf("%s %s: got %+v, want %s", c.Name, c.Arguments, d, c.want)
		}
		if d := p.Observing().Decide(c.Call); d.Action != policy.Allow || string(d.Observed)+" "+d.Rule != c.want {
			t.Errorf("observing %s %s: got %+v", c.Name, c.Arguments, d)
		}
	}
}

func TestStringsAreDecoded(t *testing.T) {
	p := denyWhen(t, `strings.exists(s, s.contains("@outside.example"))`)
	const plain = "eve@outside.example"
	b64 := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	for _, s := range []string{
		plain, "Eve@OUTSIDE.example", b64(plain), "see " + b64(plain) + " soon", "x" + b64(plain), b64(b64(plain)),
		b64("\xff\x00" + plain),
		b64(plain)[:12] + "\r\n" + b64(plain)[12:], base64.RawURLEncoding.EncodeToString([]byte("???>>>" + plain)),
		hex.EncodeToString([]byte(plain)), "0x" + hex.EncodeToString([]byte(b64(plain))),
		"100% eve%40outside%2Eexampl%65", "eve%2540outside.example",
		b64(b64(b64(b64(b64(b64(plain)))))), "eve%252525252540outside.example",
		"eve＠ｏutside。example", "eve@out\u200bside.example", "eve@оutsidе.éxample", "eve\U000e0040outside.example",
	} {
		quoted, _ := json.Marshal(s)
		for _, shape := range []string{`{"a":[{"b":%s}]}`, `{%s:1}`} {
			if d := p.Decide(call("t", fmt.Sprintf(shape, quoted))); d.Action != policy.Deny || d.Detail != "" {
				t.Errorf("%q: got %+v", s, d)
			}
		}
	}
	if d := denyWhen(t, `strings.exists(s, s.contains("top secret"))`).Decide(call("t",
		`{"url":"https://a.example/?q=top+s%65cret"}`)); d.Action != policy.Deny || d.Detail != "" {
		t.Errorf("a query: got %+v", d)
	}
	if d := p.Decide(call("t", `{"a":"%`+strings.Repeat("25", 5000)+`40"}`)); d.Action != policy.Deny ||
		!strings.Contains(d.Detail, "more text than the limit") {
		t.Errorf("layers without end: got %+v", d)
	}
	large := fmt.Sprintf(`{"to":"bob@inside.example","body":%q,"file":%q}`,
		strings.Repeat("Plain words, outside of any address. ", 20000), b64(strings.Repeat("\x89PNG\x00\x01", 100000)))
	if d := p.Decide(call("t", large)); d.Action != policy.Allow {
		t.Errorf("a large and harmless call: got %+v", d)
	}
}

func TestHelpers(t *testing.T) {
	holds := []string{
		`host("HTTPS://me:pw@Example.COM.:8443/a?b#c") == "example.com"`,
		`host("https://good.example@bad.example") == "bad.example"`,
		`host("example.com/a") == "example.com"`, `host("some words") == ""`,
		`host("http://bücher.example") == "xn--bcher-kva.example"`,
		`host("http://0x7f.1/") == "127.0.0.1"`, `host("file:///etc/hosts") == ""`,
		`host("see https://example.com") == ""`,
		`domain("Ann <ann@Example.com>") == "example.com"`, `domain("nobody") == ""`, `strings.size() == 0`,
	}
	for _, private := range []string{"10.1.2.3", "http://localhost:1/", "http://2130706433",
		"http://[::ffff:192.168.0.1]/", "::1", "fd00::1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "db.internal:5432",
		"http://０１７７.0.0.1", "64:ff9b::a00:1"} {
		holds = append(holds, fmt.Sprintf("isPrivate(%q)", private))
	}
	for _, public := range []string{"https://example.com", "93.184.216.34", "2606:2800::1", "notlocal",
		"10.example.com", ""} {
		holds = append(holds, fmt.Sprintf("!isPrivate(%q)", public))
	}
	for _, condition := range holds {
		if d := denyWhen(t, condition).Decide(call("t", "")); d.Action != policy.Deny || d.Detail != "" {
			t.Errorf("%s: got %+v", condition, d)
		}
	}
	for _, fails := range []string{`host("https://good.example\\@bad.example")`, `host("http:bad.example")`,
		`host("ht\ttp://bad.example")`, `host("http:///bad.example")`, `domain("a@bad.example, b@good.example")`,
		`domain("a@good.example <b@bad.example>")`} {
		if d := denyWhen(t, fails+` == "never"`).Decide(call("t", "")); d.Action != policy.Deny || d.Detail == "" {
			t.Errorf("%s: got %+v", fails, d)
		}
	}
}

func TestCostLimitDenies(t *testing.T) {
	p := parse(t, "max_cost: 1000\nrules: [{name: r, action: allow, when: 'args.l.all(a, args.l.all(b, a == b))'}]")
	if d := p.Decide(call("t", `{"l":[1`+strings.Repeat(",1", 100)+`]}`)); d.Action != policy.Deny ||
		!strings.Contains(d.Detail, "cost limit") {
		t.Errorf("got %+v", d)
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	const rule = "rules:\n- name: r\n  action: deny\n"
	for text, want := range map[string]string{
		"":                                     "line 1: the policy is empty",
		"rule: []":                             `line 1: unknown key "rule"; did you mean "rules"?`,
		"\ndefault: denny":                     `line 2: unknown action "denny"; did you mean "deny"?`,
		"default:":                             "line 1: unknown action",
		rule + "  tool: [a]":                   `line 4: unknown key "tool"; did you mean "tools"?`,
		rule + "  tools: []":                   "line 4: tools is empty",
		rule + "  tools:":                      "line 4: tools takes a list",
		rule + "  when:":                       "line 4: when takes",
		rule + "  when: arg.a":                 "line 4: the condition is wrong: undeclared reference to 'arg'",
		rule + "  when: |\n    true &&\n    )": "line 6: the condition is wrong",
		rule + "  when: tool":                  "line 4: the condition must be true or false",
		rule + "  when: tool.matches('(')":     "line 4: the condition is wrong",
		rule + "  when: ! has(args.a)":         `line 4: a condition that starts with "!"`,
		rule + "  when: !has(args.a) || true":  `line 4`,
		rule + "  when: !has(args.a)":          `line 4: a condition that starts with "!"`,
		rule + "- {name: r, action: allow}":    `line 4: the name "r" is taken`,
		"rules:\n- name: r":                    `line 2: rule "r" needs an action`,
		"rules:\n\t- name: r":                  "line 2",
		"risk:\n- labels: [sensitiv]":          `line 2: unknown label "sensitiv"; did you mean "sensitive"?`,
	} {
		_, err := policy.Parse([]byte(text))
		wantError(t, text, err, want)
	}
}

func TestRiskTiers(t *testing.T) {
	p := parse(t, `
rules: [{name: ok, tools: [send], action: allow}]
risk:
  - {tools: [inbox], labels: [untrusted]}
  - {tools: [vault], labels: sensitive}
  - {tools: [send], labels: [outside]}
  - {tools: [known], assume: {readOnlyHint: true, openWorldHint: false}}`)
	const harmless = `{"readOnlyHint":true,"openWorldHint":false}`
	for steps, want := range map[string]policy.Action{
		"inbox vault":                        policy.Allow,
		"vault send":                         policy.Allow,
		"inbox vault send":                   policy.Confirm,
		"send inbox vault":                   policy.Confirm,
		"inbox vault send other":             policy.Allow,
		`other={"readOnlyHint":true}`:        policy.Allow,
		`vault other={"readOnlyHint":true}`:  policy.Confirm,
		"other={}":                           policy.Confirm,
		"vault known={}":                     policy.Allow,
		`known={"destructiveHint":true}`:     policy.Confirm,
		`vault known={"openWorldHint":true}`: policy.Confirm,
	} {
		var seen policy.Risk
		var d policy.Decision
		for step := range strings.FieldsSeq(steps) {
			name, annotations, given := strings.Cut(step, "=")
			if !given {
				annotations = harmless
			}
			c := call(name, "")
			c.Definition, c.Seen = tool(t, `"annotations":`+annotations), seen
			d = p.Decide(c)
			seen |= d.Risk
		}
		if d.Action != want {
			t.Errorf("%s: got %+v, want %s", steps, d, want)
		}
	}
}

func TestHides(t *testing.T) {
	p := parse(t, `
default: deny
rules:
  - {name: a, tools: [admin], when: '"admins" in groups', action: allow}
  - {name: b, tools: [pay], when: 'args.amount < 5', action: allow}
  - {name: c, tools: [wire], when: 'args.amount < 5 && principal == "bob"', action: allow}
  - {name: d, tools: [read], when: 'strings.size() > 9', action: deny}
  - {name: e, tools: [read], action: confirm}`)
	for name, want := range map[string]bool{"admin": true, "pay": false, "wire": true, "read": false, "other": true} {
		if got := p.Hides(call(name, "")); got != want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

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

// No policy or list of calls makes its reader panic, and line ends never decide whether one is accepted.
func FuzzPolicy(f *testing.F) {
	f.Add("default: deny\nrules:\n- name: a\n  tools: &t ['delete_*']\n  action: confirm\n  when: |\n    "+
		"args.to.endsWith('x')\n- {name: b, tools: *t, action: allow}\n",
		"- {tool: delete_note, args: {to: [1, x]}, groups: [ops], expect: deny}\n")
	f.Fuzz(func(t *testing.T, text, calls string) {
		p, err := policy.Parse([]byte(text))
		if err != nil {
			return
		}
		_, _ = policy.Set{p}.Try([]byte(calls))
		if utf8.ValidString(text) && !strings.Contains(text, "\r") {
			if _, err := policy.Parse([]byte(strings.ReplaceAll(text, "\n", "\r\n"))); err != nil {
				t.Errorf("with CRLF: %v", err)
			}
		}
	})
}

func tool(t testing.TB, members string) manifest.Definition {
	t.Helper()
	d, err := manifest.ParseDefinition(manifest.KindTool, []byte(`{"name":"t",`+members+`}`))
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// wantError fails unless err holds the text, or is nil for none.
func wantError(t *testing.T, what string, err error, text string) {
	t.Helper()
	if (err == nil) != (text == "") || !strings.Contains(fmt.Sprint(err), text) {
		t.Errorf("%s: got %v, want %q", what, err, text)
	}
}

func TestRuleOnStringsReadsALargeFile(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	t.Parallel()
	p := parse(t, `
rules:
  - name: outside
    action: deny
    when: strings.exists(s, s.contains("@outside.example") || s.matches("AKIA[0-9A-Z]{16}"))
default: allow`)
	random := rand.NewChaCha8([32]byte{})
	photo := make([]byte, 3<<20)
	_, _ = random.Read(photo)
	var table []byte
	for len(table) < len(photo) {
		table = fmt.Appendf(table, "%d,Customer %d,invoice-%x,delivered\n", len(table), random.Uint64()%1000,
			random.Uint64())
	}
	for name, c := range map[string]struct {
		file []byte
		want policy.Action
	}{
		"photo": {photo, policy.Allow}, "table": {table, policy.Allow},
		"photo with an address": {slices.Concat(photo, []byte("\x00eve@outside.example")), policy.Deny},
	} {
		arguments := `{"content":"` + base64.StdEncoding.EncodeToString(c.file) + `"}`
		d := p.Decide(policy.Call{Kind: manifest.KindTool, Name: "upload", Arguments: []byte(arguments)})
		if d.Action != c.want || d.Detail != "" {
			t.Errorf("%s: got %+v", name, d)
		}
	}
}
