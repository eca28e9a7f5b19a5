package policy_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/assay-mcp/assay/verify/policy"
)

// No policy or list of calls makes its reader panic, and line ends never decide whether one is accepted.
func FuzzPolicy(f *testing.F) {
	f.Add("default: deny\nrules:\n- name: a\n  tools: &t ['delete_*']\n  action: confirm\n  when: |\n    args.to.endsWith('x')\n- {name: b, tools: *t, action: allow}\n",
		"- {tool: delete_note, args: {to: [1, x]}, groups: [ops], expect: deny}\n")
	f.Fuzz(func(t *testing.T, text, calls string) {
		p, err := policy.Parse([]byte(text))
		if err != nil {
			return
		}
		_, _ = p.Try([]byte(calls))
		if utf8.ValidString(text) && !strings.Contains(text, "\r") {
			if _, err := policy.Parse([]byte(strings.ReplaceAll(text, "\n", "\r\n"))); err != nil {
				t.Errorf("with CRLF: %v", err)
			}
		}
	})
}
