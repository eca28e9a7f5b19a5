package capture

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
)

func TestRead(t *testing.T) {
	const tools = `{"tools":{}}`
	for _, tc := range []struct{ file, names, capabilities string }{
		{tool("a"), "a", tools},
		{` [{"name":"a"}]`, "a", tools},
		{`[]`, "", tools},
		{`{"jsonrpc":"2.0","id":1,"result":` + tool("a") + `}`, "a", tools},
		{"\xef\xbb\xbf" + tool("a"), "a", tools},
		{"\xff\xfe" + strings.Join(strings.Split(tool("a"), ""), "\x00") + "\x00", "a", tools},
		{`{"tools":[{"name":"a"}],"nextCursor":""}`, "a", tools},
		{`{"resourceTemplates":[{"uriTemplate":"t"}],"prompts":[{"name":"t"}]}`, "t t",
			`{"prompts":{},"resources":{}}`},
		{`{"initialize":{"capabilities":{"logging":{}}},"tools":[]}`, "", `{"logging":{}}`},
	} {
		got, err := Read([]byte(tc.file), manifest.Limits{})
		if err != nil || names(got) != tc.names || string(got.Greetings[0].Capabilities) != tc.capabilities {
			t.Errorf("%q: got %s, %v", tc.file, got, err)
		}
	}
}

func TestReadRefuses(t *testing.T) {
	for _, tc := range []struct{ file, want string }{
		{``, "empty"},
		{`tools:`, "not JSON"},
		{`7`, "no list"},
		{`{"name":"a"}`, "no list"},
		{`{"result":null}`, "no list"},
		{`{"tools":{}}`, "must be an array"},
		{`[{}]`, `no "name"`},
		{`{"tools":[],"nextCursor":"2"}`, "incomplete"},
		{`{"tools":[],"nextCursor":"","resultType":"complete"}`, "incomplete"},
		{`{"tools":[],"resultType":"input_required"}`, "resultType"},
		{`{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"\u001b"}}`, `JSON-RPC error ("\x1b")`},
		{`{"mediaType":"` + manifest.MediaType + `","tools":[]}`, "already a manifest"},
		{`{"tools":[],"result":{"tools":[]}}`, "both"},
		{`{"tools":[],"TOOLS":[]}`, "only in case"},
		{`[{"name":"a"},{"name":"b"},{"name":"c"}]`, "max-definitions"},
		{`[{"name":"a","x":[[]]}]`, "limit of 4"},
		{`[[[[[[[]]]]]]]`, "limit of 4"},
	} {
		_, err := Read([]byte(tc.file), manifest.Limits{Definitions: 2, Depth: 4})
		wantError(t, err, tc.want)
	}
	_, err := Read([]byte(`[{"name":"a"},{"name":"a","title":"b"}]`), manifest.Limits{})
	if _, ok := errors.AsType[*DuplicateError](err); !ok {
		t.Errorf("got %v, want a DuplicateError", err)
	}
}

func TestReadKeepsSpelling(t *testing.T) {
	const definition = `{"z":1.0,"name":"\u0061","max":9223372036854775807}`
	got, err := Read([]byte("["+definition+"]"), manifest.Limits{})
	if err != nil || string(got.Definitions[0].Raw) != definition {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestReadRealCaptures(t *testing.T) {
	files, _ := filepath.Glob("../../../shared/captures/*.json")
	if len(files) == 0 {
		if os.Getenv("CI") == "true" {
			t.Fatal("../shared/captures is missing")
		}
		t.Skip("../shared/captures is missing")
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := Read(data, manifest.Limits{}); err != nil || len(got.Definitions) == 0 ||
			got.Greetings[0].ServerInfo == nil {
			t.Errorf("%s: got %d definitions, %v", file, len(got.Definitions), err)
		}
	}
}
