package formats

import (
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/secret"
)

// random is split from its prefixes, so that no scanner takes this file for a leak.
const random = "Zk3vQ8mW1xT7bN5cR9yL2dF6hJ4sA0pGuE8i"

func TestEveryRuleCompiles(t *testing.T) {
	rules := map[string]bool{}
	for _, row := range loadIndex() {
		for _, keywords := range row {
			for _, k := range keywords {
				k.rule.examples()
				rules[k.rule.ID] = k.rule.pattern() != nil
			}
		}
	}
	if len(rules) < 200 || !rules["private-key"] || !rules["curl-auth-header"] || rules["generic-api-key"] {
		t.Errorf("got %d rules: %v", len(rules), rules)
	}
}

func TestRedact(t *testing.T) {
	const label = " OPENSSH PRIVATE KEY-----"
	key := "-----BEGIN" + label + "\n" + strings.Repeat(random+"\n", 30) + "-----END" + label
	long := strings.Repeat(random, 40)
	for _, credential := range []string{
		"ghp_" + random, "sk_live_" + random[:24], "AKIA" + "Q3ZK7WMX2TBN5CRY", "AIza" + random[:35], "npm_" + random,
		"xoxb-" + "1029384756102-5647382910564-" + random[:24], "glpat-" + random[:20], key,
		"eyJ" + random + ".eyJ" + long + "." + random, "ops_" + "eyJ" + long,
	} {
		compact := strings.Repeat(`{"task":"keys"},`, 60)
		for _, around := range []string{
			"%s", "Use %s, or (%s).", "KEY=%s\nOTHER=%s\n", compact + `"%s",` + compact,
			`{"file":"keys:\n%s\r\n\t%s\n\"%s\""}`,
		} {
			text, want := strings.ReplaceAll(around, "%s", credential), strings.ReplaceAll(around, "%s", "[hidden]")
			var spans []secret.Span
			for _, m := range Find(text) {
				spans = append(spans, m.Span)
			}
			got := secret.Replace(text, secret.Merge(spans), func(secret.Span) string { return secret.Hidden })
			if got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
}

func TestOrdinaryTextHasNoCredential(t *testing.T) {
	for _, text := range []string{
		"They asked for the task's keys, and commit 3f786850e387550fdab836ed7e6dc881de23001b has them.",
		`{"nextPageToken":"` + random + `","id":"123e4567-e89b-12d3-a456-426614174000"}`,
		"AKIA" + "IOSFODNN7EXAMPLE and ghp_" + strings.Repeat("x", 36),
	} {
		if found := Find(text); found != nil {
			t.Errorf("%q: found %v", text, found)
		}
	}
}
