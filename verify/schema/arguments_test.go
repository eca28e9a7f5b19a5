package schema_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/schema"
	"github.com/go-json-experiment/json/jsontext"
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
		{`{"const":{"s":"ab"}}`, `{"s":"\u0061b"}`, false, ""},
		{`{"const":{"s":"ab"}}`, `{"s":"ac"}`, false, "must be one of"},
		{`{"properties":{"l":{"items":{"properties":{"k":{"enum":["x"]}}}}}}`, `{"l":[{},{"k":"secret"}]}`, false,
			`"l/1/k" must be one of ["x"]`},
	} {
		s, err := schema.CompileTool(tool(t, `"inputSchema":`+c.schema), schema.Input)
		if err != nil {
			t.Fatal(err)
		}
		err = s.Check([]byte(c.arguments), c.undeclared)
		if wantError(t, c.schema+" "+c.arguments, err, c.want); strings.Contains(fmt.Sprint(err), "secret") {
			t.Errorf("%v quotes a value", err)
		}
	}
}

func TestWhatCanBeCheckedIsChecked(t *testing.T) {
	const gone = `{"$ref":"#/$defs/gone"}`
	a := func(schema string) string { return `"properties":{"a":` + schema + `,"n":{"type":"integer"}}` }
	for _, c := range []struct{ schema, accepted, flaw string }{
		{a(`{"type":"string","nullable":true}`), `"a":null`, ""},
		{a(`{"enum":["x"],"x-nullable":true}`), `"a":null`, ""},
		{a(`{"type":"string","default":null}`), `"a":null`, ""},
		{a(`{"oneOf":[{"type":"string","nullable":true},{"type":"array","nullable":true}]}`), `"a":null`, ""},
		{a(`{"$ref":"#/properties/n","nullable":true}`) + `,"$schema":"http://json-schema.org/draft-07/schema#"`,
			`"a":null`, ""},
		{a(`{"type":"object","properties":[],"required":[]}`), `"a":{}`, ""},
		{a(`[]`), `"a":1`, ""},
		{a(gone), `"a":1`, "leads nowhere"},
		{a(`{"$ref":"https://schemas.example/a.json"}`), `"a":1`, "never fetched"},
		{a(`{"$ref":"%zz"}`), `"a":1`, "not a URI"},
		{a(`{"oneOf":[` + gone + `,` + gone + `,{"type":"integer"}]}`), `"a":1`, "leads nowhere"},
		{a(`{"not":{"properties":{"b":` + gone + `}}}`), `"a":{"b":1}`, "leads nowhere"},
		{a(`{"if":` + gone + `,"then":false,"else":false}`), `"a":1`, "leads nowhere"},
		{a(`true`) + `,"allOf":[` + gone + `],"unevaluatedProperties":false`, `"b":1`, "leads nowhere"},
		{a(`true`) + `,"anyOf":[{"$ref":"#"}]`, `"a":1`, "refers to itself"},
		{a(`{"type":"int"}`), `"a":1`, `#/properties/a: there is no type "int"`},
		{a(`{"pattern":"("}`), `"a":"x"`, "not a regular expression"},
		{a(`{"patternProperties":{"(":true},"additionalProperties":false}`), `"a":{"b":1}`, "not a regular"},
		{a(`{"minimum":"1","multipleOf":0,"required":{},"enum":"x"}`), `"a":0`, "enum"},
		{a(`"string"`), `"a":"x"`, "must be an object"},
		{a(`true`) + `,"$schema":"https://dialect.example/mine"`, `"a":1`, "neither draft-07 nor 2020-12"},
	} {
		s, err := schema.CompileTool(tool(t, `"inputSchema":{`+c.schema+`}`), schema.Input)
		if err != nil {
			t.Fatal(err)
		}
		wantError(t, c.schema, s.Flaw(), c.flaw)
		wantError(t, c.schema, s.Check([]byte(`{`+c.accepted+`}`), false), "")
		wantError(t, c.schema, s.Check([]byte(`{`+c.accepted+`,"n":null}`), false), `"n" must be of type integer`)
	}
}

func TestEmptyListOfPropertiesDeclaresNone(t *testing.T) {
	s, _ := schema.Compile([]byte(`{"type":"object","properties":[]}`))
	wantError(t, "no arguments", s.Check([]byte(`{}`), false), "")
	wantError(t, "an argument", s.Check([]byte(`{"sidenote":1}`), false), "not declared")
}

const coercible = `{"properties":{"n":{"type":"integer"},"x":{"type":"number"},"s":{"type":"string"},"any":{},
"b":{"anyOf":[{"type":"boolean"},{"type":"null"}]},"either":{"type":["integer","string"]},
"l":{"type":"array","items":{"$ref":"#"}}},"patternProperties":{"^p":{"type":"integer"}},"type":"object"}`

var coercions = map[string]string{
	`{"n":"2", "s":"\u0032","x":1.50}`:     `{"n":2, "s":"\u0032","x":1.50}`,
	`{"x":"2.5","b":"true","p1":"-3"}`:     `{"x":2.5,"b":true,"p1":-3}`,
	`{"n":"9007199254740993","b":"null"}`:  `{"n":9007199254740993,"b":null}`,
	`{"l":[{"n":"1"},{"n":"2"}]}`:          `{"l":[{"n":1},{"n":2}]}`,
	`{"l":"[{\"n\":\"1\"}]"}`:              `{"l":[{"n":1}]}`,
	`{"either":"2","any":"2","other":"2"}`: "",
	`{"n":"2.5"}`:                          "",
	`{"n":"0x10"}`:                         "",
	`{"n":"02"}`:                           "",
	`{"n":""}`:                             "",
	`{"x":"1e999"}`:                        "",
	`{"b":"yes"}`:                          "",
	`{"n":"2,\"s\":\"x\""}`:                "",
	`{"l":"[{\"n\":1,\"n\":2}]"}`:          "",
	`"{}"`:                                 "",
}

func TestCoerce(t *testing.T) {
	s, _ := schema.Compile([]byte(coercible))
	for given, want := range coercions {
		if got := string(s.Coerce([]byte(given))); got != want {
			t.Errorf("%s: got %s, want %s", given, got, want)
		}
	}
}

func FuzzCoerce(f *testing.F) {
	s, _ := schema.Compile([]byte(coercible))
	for given := range coercions {
		f.Add([]byte(given))
	}
	f.Fuzz(func(t *testing.T, given []byte) {
		before, err := schema.ParseArguments(given)
		if got := s.Coerce(given); got != nil && err == nil {
			after, err := schema.ParseArguments(got)
			if err != nil || len(after) != len(before) || s.Coerce(got) != nil {
				t.Errorf("%s became %s: %v", given, got, err)
			}
		}
	})
}

// BenchmarkCheck shows what checking a call's arguments adds to decoding its message.
func BenchmarkCheck(b *testing.B) {
	s, _ := schema.Compile([]byte(`{"properties":{"text":{"type":"string"}}}`))
	for _, size := range []int{64, 16 << 10} {
		arguments := `{"text":"` + strings.Repeat(`Some words.\n`, size/13) + `"}`
		line := []byte(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"arguments":` + arguments + `}}`)
		for name, check := range map[string]func(mcp.Message, jsontext.Value) error{
			"decode": func(mcp.Message, jsontext.Value) error { return nil },
			"check":  func(m mcp.Message, arguments jsontext.Value) error { return s.CheckIn(m, arguments, false) },
			"parse": func(_ mcp.Message, arguments jsontext.Value) error {
				_, err := schema.ParseArguments(arguments)
				return err
			},
		} {
			b.Run(fmt.Sprint(size, "/", name), func(b *testing.B) {
				for b.Loop() {
					m, _ := mcp.Decode(line)
					fields, _ := m.Fields("arguments")
					if err := check(m, fields["arguments"]); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
