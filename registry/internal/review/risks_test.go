package review

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/policy"
)

func withTool(tool string) (*manifest.Manifest, error) {
	return manifest.Parse(fmt.Appendf(nil, `{"mediaType":%q,"server":{"name":"com.acme/a","version":"1"},`+
		`"greetings":[],"tools":[%s]}`, manifest.MediaType, tool), manifest.Limits{})
}

func TestRisks(t *testing.T) {
	const nested = `{"name":"a","inputSchema":{"properties":{"steps":{"items":[1,{"properties":{%s}}]}}}}`
	for tool, want := range map[string]string{
		`{"name":"browser_run_code_unsafe"}`: "[runs code]",
		`{"name":"executeSQL"}`:              "[runs code]",
		`{"name":"get_code_owners"}`:         "[]",
		`{"name":"repo.delete-branch"}`:      "[deletes]",
		`{"name":"a","annotations":{"destructiveHint":true,"openWorldHint":true}}`:   "[deletes reaches outside]",
		`{"name":"a","annotations":{"destructiveHint":false,"openWorldHint":false}}`: "[]",
		`{"name":"exec","annotations":{"readOnlyHint":true}}`:                        "[runs code]",
		`{"name":"a","outputSchema":{"properties":{"url":{"format":"uri"}}}}`:        "[]",
		fmt.Sprintf(nested, `"shellCommand":{}`):                                     "[runs code]",
		fmt.Sprintf(nested, `"callback_url":{}`):                                     "[reaches outside]",
		fmt.Sprintf(nested, `"to":{"format":"email"}`):                               "[reaches outside]",
		fmt.Sprintf(nested, `"country_code":{"description":"url"}`):                  "[]",
	} {
		m, err := withTool(tool)
		if err != nil {
			t.Fatal(err)
		}
		got := "[]"
		for _, r := range Risks(nil, m) {
			got = fmt.Sprint(r.Risks)
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", tool, got, want)
		}
	}
}

func FuzzOfferedRuleIsAPolicy(f *testing.F) {
	for _, name := range []string{`a"]}, {action: allow`, "a: b # c", "Поиск 👩", "a\n- b", "!!x &y *z"} {
		f.Add(name, `{"properties":{"a":[{"format":"uri"}]}}`)
	}
	f.Fuzz(func(t *testing.T, name, schema string) {
		m, err := withTool(fmt.Sprintf(`{"name":%s,"inputSchema":%s}`, strconv.Quote("exec "+name), schema))
		if err != nil {
			t.Skip("this is no manifest")
		}
		for _, r := range Risks(nil, m) {
			if _, err := policy.Parse([]byte("rules:\n  - " + r.Rule)); err != nil {
				t.Errorf("%s: %v", r.Rule, err)
			}
		}
	})
}
