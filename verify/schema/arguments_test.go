package schema_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/schema"
)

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

func TestArguments(t *testing.T) {
	const a = `"properties":{"a":{"type":"string"}}`
	long, escaped := strings.Repeat("a", 600), strings.Repeat(`\u0061`, 600)
	for _, c := range []struct {
		schema, arguments string
		undeclared        bool
		want              string
	}{
		{`{` + a + `}`, `{"a":"x"}`, false, ""},
		{`{` + a + `}`, ``, false, ""},
		{`{` + a + `}`, `null`, false, ""},
		{`{` + a + `}`, `[1]`, false, "must be an object"},
		{`{` + a + `}`, `{"a":1}`, false, `"a" must be of type string, not integer`},
		{`{` + a + `}`, `{"a":"x","a":"y"}`, false, "cannot be read"},
		{`{` + a + `,"required":["a"]}`, ``, false, `"a" must be given`},
		{`{` + a + `}`, `{"sidenote":"x"}`, false, `"sidenote" is not declared`},
		{`{` + a + `}`, `{"sidenote":"x"}`, true, ""},
		{`{` + a + `}`, `{"A":1}`, true, `did you mean "a"`},
		{`{"properties":{}}`, `{"b":1}`, false, "not declared"},
		{`{"type":"object"}`, `{"b":1}`, false, ""},
		{`{` + a + `,"additionalProperties":true}`, `{"b":1}`, false, ""},
		{`{` + a + `,"additionalProperties":{}}`, `{"b":1}`, false, ""},
		{`{` + a + `,"additionalProperties":{"type":"string"}}`, `{"b":1}`, false, "of type string"},
		{`{` + a + `,"additionalProperties":false}`, `{"b":1}`, true, "must be left out"},
		{`{` + a + `,"patternProperties":{"^x-":true}}`, `{"x-b":1}`, false, ""},
		{`{"allOf":[{"$ref":"#/$defs/d"}],"anyOf":[{"properties":{"b":true}}],"$defs":{"d":{` + a + `}}}`,
			`{"a":"x","b":1}`, false, ""},
		{`{"$ref":"#/definitions/d","definitions":{"d":{` + a + `}}}`, `{"b":1}`, false, "not declared"},
		{`{"properties":{"n":{"multipleOf":0.1}}}`, `{"n":0.3}`, false, ""},
		{`{"properties":{"n":{"maximum":9007199254740992}}}`, `{"n":9007199254740993}`, false, "maximum"},
		{`{"properties":{"n":{"minimum":1,"exclusiveMinimum":true}}}`, `{"n":1}`, false, "exclusiveMinimum 1"},
		{`{"properties":{"m":{"pattern":"^(?!\\.)(?!.*\\.\\.)[\\w.\\-]+@x$"}}}`, `{"m":"a.b@x"}`, false, ""},
		{`{"properties":{"m":{"pattern":"^(?!\\.)(?!.*\\.\\.)[\\w.\\-]+@x$"}}}`, `{"m":"a..b@x"}`, false, "must match"},
		{`{"properties":{"s":{"minLength":600,"maxLength":600}}}`, `{"s":"` + escaped + `"}`, false, ""},
		{`{"properties":{"s":{"minLength":601}}}`, `{"s":"` + escaped + `"}`, false, "minLength"},
		{`{"properties":{"s":{"maxLength":599}}}`, `{"s":"` + long + `"}`, false, "maxLength"},
		{`{"properties":{"s":{"type":"array"}}}`, `{"s":"` + long + `"}`, false, "not string"},
		{`{"properties":{"s":{"pattern":"^a+$","const":"` + long + `"}}}`, `{"s":"` + escaped + `"}`, false, ""},
		{`{"properties":{"s":{"pattern":"b"}}}`, `{"s":"` + long + `"}`, false, "must match"},
		{`{"properties":{"s":{"uniqueItems":true}}}`, `{"s":["` + long + `","` + escaped + `"]}`, false, "twice"},
		{`{"properties":{"l":{"items":{"properties":{"k":{"enum":["x"]}}}}}}`, `{"l":[{},{"k":"secret"}]}`, false,
			`"l/1/k" must be one of ["x"]`},
	} {
		s, err := schema.CompileTool(tool(t, `"inputSchema":`+c.schema))
		if err != nil {
			t.Fatal(err)
		}
		err = s.Check([]byte(c.arguments), c.undeclared)
		if wantError(t, c.schema+" "+c.arguments, err, c.want); strings.Contains(fmt.Sprint(err), "secret") {
			t.Errorf("%v quotes a value", err)
		}
	}
}

func TestSchemasThatCannotBeCompiled(t *testing.T) {
	for text, want := range map[string]string{
		`{"$ref":"other.json"}`:                      "never fetched",
		`{"$ref":"#/$defs/gone"}`:                    "leads nowhere",
		`{"anyOf":[{"$ref":"#"}]}`:                   "refers to itself",
		`{"properties":{"a":{"type":"text"}}}`:       `#/properties/a: there is no type "text"`,
		`{"properties":{"a":{"pattern":"("}}}`:       "not a regular expression",
		`{"properties":[]}`:                          "cannot be of type array",
		`{"multipleOf":0}`:                           "multipleOf",
		`{"$schema":"https://dialect.example/mine"}`: "neither draft-07 nor 2020-12",
	} {
		_, err := schema.CompileTool(tool(t, `"inputSchema":`+text))
		wantError(t, text, err, want)
	}
}
