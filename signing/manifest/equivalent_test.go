package manifest_test

import (
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
)

func TestOnlyTheOrderOfASchemasSetsIsIgnored(t *testing.T) {
	tool := func(members, list string) manifest.Definition {
		raw := `{"name":"t",` + strings.ReplaceAll(members, "LIST", list) + `}`
		d, err := manifest.ParseDefinition(manifest.KindTool, []byte(raw))
		if err != nil {
			t.Fatal(err)
		}
		return d
	}
	for members, want := range map[string]bool{
		`"inputSchema":{"required":LIST}`:                                        true,
		`"outputSchema":{"items":[{"anyOf":[{"required":LIST}]}]}`:               true,
		`"inputSchema":{"$defs":{"a":{"properties":{"default":{"type":LIST}}}}}`: true,
		`"inputSchema":{"dependentRequired":{"a":LIST}}`:                         true,
		`"inputSchema":{"enum":LIST}`:                                            false,
		`"inputSchema":{"default":{"required":LIST}}`:                            false,
		`"inputSchema":{"examples":[{"required":LIST}]}`:                         false,
		`"inputSchema":{"properties":{"required":{"default":LIST}}}`:             false,
		`"_meta":{"required":LIST}`:                                              false,
	} {
		sorted, reversed := tool(members, `["a","b"]`), tool(members, `["b","a"]`)
		if sorted.Digest == reversed.Digest || sorted.SortedDigest() != sorted.Digest {
			t.Errorf("%s: a digest must be that of the definition as it is written", members)
		}
		if sorted.Equivalent(reversed) != want {
			t.Errorf("%s: want equivalent=%t", members, want)
		}
		for _, other := range []string{`["a"]`, `["b","a","a"]`, `["b","a","c"]`, `["b",{"a":1}]`} {
			if sorted.Equivalent(tool(members, other)) {
				t.Errorf("%s: %s counts as the same", members, other)
			}
		}
	}
}
