package api

import (
	"bytes"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// corpusFile reads public data that lies beside the repository.
func corpusFile(t *testing.T, name string) []byte {
	data, err := os.ReadFile(filepath.Join("..", "..", "shared", "corpus", name))
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return data
}

func serverSchema(t *testing.T) func(document []byte) error {
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	must(compiler, compiler.AddResource("server.json", must(jsonschema.UnmarshalJSON(bytes.NewReader(corpusFile(t, "server.schema.json"))))))
	schema := must(compiler.Compile("server.json"))
	return func(document []byte) error {
		return schema.Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(document))))
	}
}

type launches struct {
	manifest.Ref
	Packages []jsontext.Value `json:"packages"`
	Remotes  []jsontext.Value `json:"remotes"`
}

func launchesOf(document []byte) (l launches) {
	must(document, json.Unmarshal(document, &l))
	return l
}

func TestEveryRealDocumentIsTakenAndServedToFit(t *testing.T) {
	fits, lines := serverSchema(t), corpusFile(t, "server-documents.jsonl")
	s := newShop(t)
	signed, keys := map[manifest.Ref][]byte{}, map[string]*signing.Key{}
	for document := range bytes.Lines(lines) {
		ref := launchesOf(document).Ref
		namespace := ref.Name.Namespace()
		if s.key = keys[namespace]; s.key == nil {
			s.key = must(signing.GenerateKey())
			keys[namespace] = s.key
			s.enrol(ledger.PublisherID(manifest.Sum([]byte(namespace)).Hex()[:16]), ledger.Namespace(namespace))
		}
		signed[s.approve(s.push(document)).Ref] = document
	}

	var served, broken, lost int
	for cursor, more := "", true; more; more = cursor != "" {
		page := fetch[serverList](s, "/v0.1/servers?limit=50&version=latest&cursor="+cursor)
		cursor = page.Metadata.Next
		for _, record := range page.Servers {
			got := launchesOf(record.Server)
			original := signed[got.Ref]
			served++
			if err := fits(record.Server); err != nil {
				t.Errorf("%s: %v", got.Ref, err)
			}
			if want := launchesOf(original); fits(original) != nil {
				broken++
				lost += len(want.Packages) + len(want.Remotes) - len(got.Packages) - len(got.Remotes)
			} else if !bytes.Equal(canonical(original), canonical(record.Server)) {
				t.Errorf("%s fits the schema, but was changed at %s", got.Ref, record.Meta.Provenance["mended"])
			}
			versions := "/v0.1/servers/" + url.PathEscape(string(got.Name)) + "/versions"
			s.lists(versions, record.String())
			if one := fetch[serverRecord](s, versions+"/"+url.PathEscape(string(got.Version))); !bytes.Equal(one.Server, record.Server) {
				t.Errorf("%s: got %s", got.Ref, one.Server)
			}
		}
	}
	if got := fmt.Sprintf("%d served, %d mended, %d launch left out", served, broken, lost); got != "638 served, 101 mended, 1 launch left out" {
		t.Error(got)
	}
}

func canonical(value jsontext.Value) jsontext.Value {
	value = value.Clone()
	if err := value.Canonicalize(); err != nil {
		panic(err)
	}
	return value
}
