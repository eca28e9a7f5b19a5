package serverjson

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/assay-mcp/assay/signing/manifest"
)

// Each scalar of a document with every member is replaced in turn by each kind of wrong value.
func TestEveryBrokenDocumentComesToFit(t *testing.T) {
	const input = `"description":"d","format":"string","value":"v","default":"d","placeholder":"p",` +
		`"choices":["c"],"isRequired":true,"isSecret":true`
	const members = `,"$schema":"https://a.example","description":"d","title":"t","websiteUrl":"https://a.example",
		"repository":{"url":"https://a.example","source":"s","id":"i","subfolder":"s"},
		"icons":[{"src":"https://a.example","mimeType":"image/png","sizes":["any"],"theme":"dark"}],
		"packages":[{"registryType":"npm","identifier":"i","version":"1",
			"registryBaseUrl":"https://a.example","fileSha256":"",
			"runtimeHint":"r","transport":{"type":"sse","url":"https://a.example"},
			"environmentVariables":[{"name":"n"}],
			"runtimeArguments":[{"type":"named","name":"n","isRepeated":true}],
			"packageArguments":[{"type":"positional","value":"v"},{"type":"positional","valueHint":"h"}]}],
		"remotes":[{"type":"sse","url":"https://a.example","headers":[{"name":"n",` + input + `}],
			"variables":{"v":{"value":"v"}}}],
		"_meta":{"io.modelcontextprotocol.registry/publisher-provided":true}}`
	schema, err := jsonschema.NewCompiler().Compile(filepath.Join("..", "..", "..", "..", "shared", "corpus",
		"server.schema.json"))
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	wrong := []string{`null`, `""`, `7`, `false`, `{}`, `[{}]`, `"latest"`, `"x:%zz"`, `"https://::1"`, `"https://a b"`,
		`"https://a/` + strings.Repeat("x", 300) + `"`}
	for _, at := range regexp.MustCompile(`[:\[]("[^"]*"|true)[,\]}]`).FindAllStringSubmatchIndex(members, -1) {
		for _, value := range wrong {
			fitted, _, err := Fit([]byte(`{"name":"a/b","version":"1"`+members[:at[2]]+value+members[at[3]:]),
				manifest.Ref{Name: "a/b", Version: "1"})
			parsed, malformed := jsonschema.UnmarshalJSON(bytes.NewReader(fitted))
			if err := cmp.Or(err, malformed, schema.Validate(parsed)); err != nil {
				t.Errorf("%s after %s: %v", value, members[max(0, at[2]-20):at[2]], err)
			}
		}
	}
}
