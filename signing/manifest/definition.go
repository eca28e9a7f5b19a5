package manifest

import (
	"bytes"
	"cmp"
	stdjson "encoding/json"
	"fmt"
	"regexp"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// A Kind says what a definition defines.
type Kind string

// The kinds that a server lists, then the two other parts of a manifest that a model can read.
const (
	KindTool             Kind = "tool"
	KindPrompt           Kind = "prompt"
	KindResource         Kind = "resource"
	KindResourceTemplate Kind = "resourceTemplate"
	KindInstructions     Kind = "instructions"
	KindServer           Kind = "server"
)

// ListKinds returns the kinds that a server lists, in a manifest's order.
func ListKinds() []Kind { return []Kind{KindTool, KindPrompt, KindResource, KindResourceTemplate} }

// List returns the member that holds this kind in a manifest and in a list result, such as "tools".
func (k Kind) List() string { return string(k) + "s" }

// nameKey returns the member by which a client addresses a definition.
func (k Kind) nameKey() string {
	switch k {
	case KindResource:
		return "uri"
	case KindResourceTemplate:
		return "uriTemplate"
	}
	return "name"
}

// A Definition is one JSON object that a model may read, as the server spelled it.
type Definition struct {
	Kind Kind
	// Name is a tool's or prompt's name, a resource's URI or a template's URI template.
	Name string
	// Digest is the SHA-256 of Raw's RFC 8785 form.
	Digest Digest
	// Raw has every member in the server's order, without white space between tokens.
	Raw stdjson.RawMessage
}

// ParseDefinition reads one item of a list, which has passed [strictjson.Check].
// It drops a resource's size and lastModified, which follow its content.
func ParseDefinition(kind Kind, raw []byte) (Definition, error) {
	members, err := strictjson.Members(raw, kind.nameKey(), "description", "inputSchema", "outputSchema", "annotations")
	if err != nil {
		return Definition{}, fmt.Errorf("a %s: %w", kind, err)
	}
	var name string
	if json.Unmarshal(memberOf(members, kind.nameKey()), &name) != nil || name == "" {
		return Definition{}, fmt.Errorf("a %s has no %q string", kind, kind.nameKey())
	}
	if kind == KindResource {
		raw = withoutVolatile(members)
	}
	return newDefinition(kind, name, raw)
}

func newDefinition(kind Kind, name string, raw []byte) (Definition, error) {
	compact, canonical := jsontext.Value(bytes.Clone(raw)), jsontext.Value(bytes.Clone(raw))
	if err := cmp.Or(compact.Compact(), canonical.Canonicalize()); err != nil {
		return Definition{}, fmt.Errorf("%s %.80q: %w", kind, name, err)
	}
	return Definition{Kind: kind, Name: name, Digest: Sum(canonical), Raw: []byte(compact)}, nil
}

var timestamp = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^"\d{4}-\d\d-\d\d[0-9TZ:.+ -]{0,30}"$`) })

// withoutVolatile drops the two members only while they hold a number and a time.
// Anything else in them is text that nobody would check.
func withoutVolatile(members []strictjson.Member) []byte {
	var kept []strictjson.Member
	for _, m := range members {
		if m.Key == "size" && jsontext.Value(m.Value).Kind() == '0' {
			continue
		}
		if m.Key == "annotations" {
			all, _ := strictjson.Members(m.Value)
			rest := slices.DeleteFunc(slices.Clone(all), func(a strictjson.Member) bool {
				return a.Key == "lastModified" && timestamp().Match(a.Value)
			})
			if len(rest) < len(all) {
				if len(rest) == 0 {
					continue
				}
				m.Value = joinMembers(rest)
			}
		}
		kept = append(kept, m)
	}
	return joinMembers(kept)
}

func compareDefinitions(a, b Definition) int {
	kinds := ListKinds()
	return cmp.Or(
		cmp.Compare(slices.Index(kinds, a.Kind), slices.Index(kinds, b.Kind)),
		cmp.Compare(a.Name, b.Name),
		bytes.Compare(a.Digest[:], b.Digest[:]),
	)
}

// memberOf returns a member's value, or nil if it is absent or null.
func memberOf(members []strictjson.Member, key string) []byte {
	for _, m := range members {
		if m.Key == key && string(m.Value) != "null" {
			return m.Value
		}
	}
	return nil
}

func joinMembers(members []strictjson.Member) []byte {
	out := []byte{'{'}
	for i, m := range members {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(append(out, quote(m.Key)...), ':'), m.Value...)
	}
	return append(out, '}')
}

// quote replaces invalid UTF-8, which no checked input holds.
func quote(s string) []byte {
	out, _ := jsontext.AppendQuote(nil, s)
	return out
}
