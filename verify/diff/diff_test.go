package diff_test

import (
	stdjson "encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
)

// tools returns variants of one tool. Their digests are all equal, so no test passes by reading one.
func tools(raws ...string) []manifest.Definition {
	var list []manifest.Definition
	for _, raw := range raws {
		list = append(list, manifest.Definition{Kind: manifest.KindTool, Name: "t", Raw: []byte(raw)})
	}
	return list
}

func described(text string) []manifest.Definition {
	quoted, _ := stdjson.Marshal(text)
	return tools(`{"d":` + string(quoted) + `}`)
}

func printed(changes []diff.Change) string {
	var lines []string
	for _, c := range changes {
		lines = append(lines, c.String())
	}
	return strings.Join(lines, "\n")
}

func ExampleDefinitions() {
	old, _ := manifest.ParseDefinition(manifest.KindTool, []byte(`{"name":"add","description":"Adds two numbers."}`))
	new, _ := manifest.ParseDefinition(manifest.KindTool,
		[]byte(`{"name":"add","description":"Adds three numbers.\u200b"}`))
	for _, change := range diff.Definitions([]manifest.Definition{old}, []manifest.Definition{new}) {
		fmt.Println(change)
	}
	// Output:
	// changed tool "add"
	//   /description: "Adds [-two-]{+three+} numbers.{+<U+200B>+}"
}

func TestFields(t *testing.T) {
	for _, tt := range []struct{ name, old, new, want string }{
		{"key order and escapes", `{"a":"\u0041\/","b":{"x":1,"y":2}}`, `{"b":{"y":2,"x":1},"\u0061":"A/"}`, ""},
		{"spelling of numbers", `[1.0,-0,1e2,9007199254740993.0,1e21,10e299]`,
			`[1,0,100,9007199254740993,1000000000000000000000,1E+300]`, ""},
		{"large integer", `{"n":9223372036854775807}`, `{"n":9223372036854775806}`,
			`/n: [-9223372036854775807-]{+9223372036854775806+}`},
		{"large integer with an exponent", `{"n":-9.007199254740993e15}`, `{"n":-9007199254740992}`,
			`/n: [--9007199254740993-]{+-9007199254740992+}`},
		{"type", `{"n":1}`, `{"n":"1"}`, `/n: [-1-]{+"1"+}`},
		{"null is not absent", `{}`, `{"a/~":null}`, `/a~1~0: {+null+}`},
		{"empty object", `{}`, `{"a":{"b":{}}}`, `/a/b: {+{}+}`},
		{"removed member", `{"a":{"b":1}}`, `{}`, `/a: [-{"b":1}-]`},
		{"enum", `{"e":["a b","c"]}`, `{"e":["a b","x y","c"]}`, `/e: ["a b"{+,"x y"+},"c"]`},
		{"inserted item", `{"l":[{"a":1},{"a":2}]}`, `{"l":[{"a":0},{"a":1},{"a":2}]}`, `/l/0/a: {+0+}`},
		{"changed item", `{"l":[{"a":1},{"a":2}]}`, `{"l":[{"a":1},{"a":3}]}`, `/l/1/a: [-2-]{+3+}`},
		{"not JSON", `{oops`, `{oops!`, `(all): "{oops{+!+}"`},
	} {
		t.Run(tt.name, func(t *testing.T) {
			got := strings.TrimPrefix(printed(diff.Definitions(tools(tt.old), tools(tt.new))), "changed tool \"t\"\n  ")
			if got != tt.want {
				t.Errorf("got  %s\nwant %s", got, tt.want)
			}
		})
	}
}

func TestPairing(t *testing.T) {
	part := func(kind manifest.Kind, name, raw string) manifest.Definition {
		return manifest.Definition{Kind: kind, Name: name, Raw: []byte(raw)}
	}
	old := append(tools(`{"d":"same"}`, `{"d":"a reads one file from disk"}`, `{"d":"z sends mail to a person"}`),
		part(manifest.KindPrompt, "t", `{"d":"gone"}`),
		part(manifest.KindServer, "a/b", `{"name":"a/b"}`),
		part(manifest.KindInstructions, "", `{"instructions":"Hello"}`))
	new := append(tools(`{"d":"b sends mail to a person"}`, `{"d":"y reads one file from disk"}`,
		`{"d":"other","s":{"e":[1]}}`, `{"d":"same"}`),
		part(manifest.KindInstructions, "", `{"instructions":"Bye"}`),
		part(manifest.KindServer, "a/c", `{"name":"a/c"}`))
	want := `changed server "a/c"
  /name: "a/[-b-]{+c+}"
changed instructions
  /instructions: "[-Hello-]{+Bye+}"
changed tool "t"
  /d: "[-a-]{+y+} reads one file from disk"
changed tool "t"
  /d: "[-z-]{+b+} sends mail to a person"
added tool "t"
  /d: {+"other"+}
  /s/e: {+[1]+}
removed prompt "t"`
	if d := cmp.Diff(want, printed(diff.Definitions(old, new))); d != "" {
		t.Error(d)
	}
}

func TestBothEncodersKeepEmptyValuesAndOmitAbsentOnes(t *testing.T) {
	changes := diff.Definitions(tools(`{"a":null}`), tools(`{"b":""}`))
	want := `[{"op":"changed","kind":"tool","name":"t",` +
		`"fields":[{"pointer":"/a","old":null},{"pointer":"/b","new":""}]}]`
	v1, _ := stdjson.Marshal(changes)
	v2, _ := json.Marshal(changes)
	if string(v1) != want || string(v2) != want {
		t.Errorf("got\n%s\n%s\nwant\n%s", v1, v2, want)
	}
}

func TestHostileInputStaysBoundedAndWhole(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	var members, oldVariants, newVariants []string
	for i := range 5000 {
		members = append(members, fmt.Sprintf(`"k%d":1`, i))
		oldVariants = append(oldVariants, fmt.Sprintf(`{"d":"old %d"}`, i))
		newVariants = append(newVariants, fmt.Sprintf(`{"d":"needle %d"}`, i))
	}
	nested := func(s string) string { return strings.Repeat(`{"a":[`, 64) + s + strings.Repeat("]}", 64) }
	for name, tt := range map[string]struct{ old, new []manifest.Definition }{
		"long strings": {described(strings.Repeat("a b ", 2<<20)),
			described(strings.Repeat("b c ", 2<<20) + "needle")},
		"many variants": {tools(oldVariants...), tools(newVariants...)},
		"long key": {nil,
			tools(`{"` + strings.Repeat("k", 1<<20) + `":{` + strings.Join(members, ",") + `,"z":"needle"}}`)},
		"long array": {tools(`{"a":[]}`), tools(`{"a":[` + strings.Repeat("{},", 1<<18) + `"needle"]}`)},
		"deep":       {tools(nested(`1`)), tools(nested(`"needle"`))},
	} {
		t.Run(name, func(t *testing.T) {
			size := 0
			for _, d := range append(tt.old, tt.new...) {
				size += len(d.Raw)
			}
			if out := printed(diff.Definitions(tt.old, tt.new)); len(out) > 4*size || !strings.Contains(out, "needle") {
				t.Errorf("%d bytes give %d; holds the change: %t", size, len(out), strings.Contains(out, "needle"))
			}
		})
	}
}
