package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/google/jsonschema-go/jsonschema"
)

// A dice makes schemas and values from few enough parts that they often meet.
type dice struct{ *rand.Rand }

func (d dice) oneOf(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d dice) value(depth int) string {
	switch d.IntN(3 + min(depth, 2)) {
	case 0:
		return d.oneOf("null", "true", "0", "-0", "1", "1.0", "1e0", "2.5", "600", `""`, `"a"`, `"\u0061"`, `"é"`)
	case 1, 2:
		// Around the limits on length, in several spellings.
		letter := d.oneOf("a", `\u0061`, "é", `\n`, "😀", `\ud83d\ude00`)
		return `"` + strings.Repeat(letter, []int{100, 101, 600}[d.IntN(3)]) + `"`
	case 3:
		return "[" + d.value(depth-1) + "," + d.value(depth-1) + "]"
	}
	return fmt.Sprintf(`{%s:%s,"c":%s}`, d.oneOf(`"a"`, `"b"`), d.value(depth-1), d.value(depth-1))
}

func (d dice) schema(depth int) string {
	keywords := map[string]string{}
	for range 1 + d.IntN(3) {
		switch n := d.IntN(5 + 4*min(depth, 1)); n {
		case 0:
			keywords["type"] = d.oneOf(`"string"`, `"integer"`, `"number"`, `"object"`, `["array","string"]`)
		case 1:
			keywords[d.oneOf("minLength", "maxLength", "minimum", "exclusiveMaximum", "maxItems",
				"minProperties")] = d.oneOf("1", "100", "101", "600")
		case 2:
			keywords["enum"] = "[" + d.value(1) + "," + d.value(0) + "]"
		case 3:
			keywords["pattern"] = d.oneOf(`"^a+$"`, `"é"`, `"^\\s"`)
		case 4:
			keywords["uniqueItems"], keywords["required"] = "true", d.oneOf(`["a"]`, `["c"]`)
		case 5:
			keywords[d.oneOf("allOf", "anyOf", "oneOf", "prefixItems")] = "[" + d.schema(depth-1) + "," +
				d.schema(depth-1) + "]"
		case 6:
			keywords[d.oneOf("properties", "patternProperties", "dependentSchemas")] = `{"a":` + d.schema(depth-1) + "}"
		default:
			keywords[d.oneOf("not", "if", "then", "else", "items", "contains", "additionalProperties",
				"unevaluatedProperties", "unevaluatedItems")] = d.schema(depth - 1)
		}
	}
	object := map[string]json.RawMessage{}
	for keyword, v := range keywords {
		object[keyword] = json.RawMessage(v)
	}
	text, _ := json.Marshal(object)
	return string(text)
}

func TestValidationAgreesWithALibrary(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	d, valid, all := dice{rand.New(rand.NewPCG(1, 2))}, 0, 0
	for range 1500 {
		raw := `{"properties":{"v":` + d.schema(2) + "}}"
		var theirs jsonschema.Schema
		ours, err := Compile([]byte(raw))
		if err := errors.Join(err, json.Unmarshal([]byte(raw), &theirs)); err != nil {
			t.Fatalf("%s: %v", raw, err)
		}
		library, err := theirs.Resolve(nil)
		if err != nil {
			t.Fatalf("%s: %v", raw, err)
		}
		for range 10 {
			data := []byte(`{"v":` + d.value(2) + "}")
			var plain any
			parsed, err := Parse(data)
			if err := errors.Join(err, json.Unmarshal(data, &plain)); err != nil {
				t.Fatal(err)
			}
			want := library.Validate(plain) == nil
			if got := ours.Validate(parsed); (got == nil) != want {
				t.Fatalf("%s on %s: got %v, and the library says valid=%t", raw, data, got, want)
			}
			call, err := mcp.Decode(fmt.Appendf(nil, `{"jsonrpc":"2.0","method":"m","params":{"arguments":%s}}`, data))
			if got := ours.CheckIn(call, data, true); err != nil || (got == nil) != want {
				t.Fatalf("%s on %s in a message: got %v, %v; want valid=%t", raw, data, got, err, want)
			}
			if all++; want {
				valid++
			}
		}
	}
	if valid < all/5 || valid > all*4/5 {
		t.Errorf("%d of %d values are valid, which tries too little", valid, all)
	}
}
