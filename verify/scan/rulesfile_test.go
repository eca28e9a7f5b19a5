package scan_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
)

const rulesFile = `
rules:
  - id: internal-host
    pattern: '(?i)\bcorp\.acme\.com'
    severity: high
severities:
  catch-all: medium
  hidden-character: low
`

func TestOwnRulesAndSeverities(t *testing.T) {
	for _, file := range []string{rulesFile, "\ufeff" + strings.ReplaceAll(rulesFile, "\n", "\r\n")} {
		rules, err := scan.ParseRules([]byte(file))
		if err != nil {
			t.Fatal(err)
		}
		if rules.Digest() != manifest.Sum([]byte(file)) {
			t.Error("the digest is not the file's")
		}
		tool := `{"name":"run","a":"CORP.acme.com","b":"co\u200brp.acme.com","c":"` + inBase64("at corp.acme.com") +
			`"}`
		var got []string
		for _, f := range scanTools(t, tool, scan.Options{Rules: rules}) {
			got = append(got, string(f.Severity)+" "+f.Rule+" "+f.Pointer)
		}
		want := []string{"high internal-host /a", "low hidden-character /b", "high internal-host /b",
			"high internal-host /c", "medium catch-all /name"}
		if d := cmp.Diff(want, got); d != "" {
			t.Error(d)
		}
	}
}

func TestNoRulesHaveNoDigest(t *testing.T) {
	if !(scan.Options{}).Rules.Digest().IsZero() {
		t.Error("got a digest")
	}
}

func TestBadRulesFiles(t *testing.T) {
	for file, want := range map[string]string{
		"rule: []":                                `line 1: unknown key "rule"; did you mean "rules"?`,
		"severities:\n  catchall: low":            `line 2: unknown rule "catchall"; did you mean "catch-all"?`,
		"severities:\n  catch-all: off":           `line 2: unknown severity "off"`,
		"severities: {}\nseverities: {}":          "line 2: severities appears twice",
		"rules:\n- id: a\n  patern: b":            `line 3: unknown key "patern"; did you mean "pattern"?`,
		"rules:\n- id: a":                         `line 2: rule "a" needs a pattern`,
		"rules:\n- pattern: a":                    "line 2: a rule needs an id",
		"rules:\n- id: a\n  pattern: (?=b)":       "line 3: the pattern is not RE2",
		"rules:\n- id: a\n  pattern: b*":          "line 3: the pattern matches empty text",
		"rules:\n- id: a\n  pattern: [a-z]":       "line 3: pattern takes a single value",
		"rules:\n- id: a\n  pattern: \"\\bword\"": "line 3: in double quotes",
		"rules:\n- id: role-tag\n  pattern: b":    `line 2: there is a rule "role-tag" already`,
		"rules: a":                                "line 1: rules must be a list",
		"rules: []\n---\nrules: []":               "more follows the first YAML document",
		"rules: [":                                "not YAML",
	} {
		if _, err := scan.ParseRules([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}
}

func FuzzParseRules(f *testing.F) {
	f.Add(rulesFile)
	f.Add("# nothing\n---\n")
	f.Fuzz(func(t *testing.T, file string) {
		if rules, err := scan.ParseRules([]byte(file)); (rules == nil) == (err == nil) {
			t.Errorf("got %v and %v", rules, err)
		}
	})
}
