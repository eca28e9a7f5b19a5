package manifest

import (
	"bytes"
	"cmp"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/lazy"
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

var timestamp = lazy.Regexp(`^"\d{4}-\d\d-\d\d[0-9TZ:.+ -]{0,30}"$`)

// withoutVolatile drops size and lastModified only if they hold a number and a time. Any other value would be text
// that nobody checks.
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

// A Greeting is what a server answers to initialize or server/discover.
type Greeting struct {
	// ServerInfo and Capabilities are objects as served, or nil.
	ServerInfo   stdjson.RawMessage
	Capabilities stdjson.RawMessage
	// Instructions is empty where the server gives none.
	Instructions string
}

var greetingKeys = []string{"serverInfo", "capabilities", "instructions"}

// ParseGreeting takes a greeting from an object that has passed [strictjson.Check], such as the
// result of initialize. It leaves out the members of the envelope.
func ParseGreeting(raw []byte) (Greeting, error) {
	members, err := strictjson.Members(raw, greetingKeys...)
	if err != nil {
		return Greeting{}, fmt.Errorf("a greeting: %w", err)
	}
	g := Greeting{ServerInfo: memberOf(members, "serverInfo"), Capabilities: memberOf(members, "capabilities")}
	if string(g.Capabilities) == "[]" {
		// This is how PHP and Lua write an empty object.
		g.Capabilities = nil
	}
	for _, object := range [][]byte{g.ServerInfo, g.Capabilities} {
		if object != nil && jsontext.Value(object).Kind() != '{' {
			return Greeting{}, errors.New("a greeting's serverInfo and capabilities must be objects")
		}
	}
	if text := memberOf(members, "instructions"); text != nil && json.Unmarshal(text, &g.Instructions) != nil {
		return Greeting{}, errors.New("a greeting's instructions must be a string")
	}
	return g, nil
}

// Instructions returns the distinct instructions of the greetings, in the form in which
// definitions are compared. No greeting at all counts as one without instructions.
func (l Listing) Instructions() []Definition {
	texts := map[string]bool{}
	for _, g := range l.Greetings {
		texts[g.Instructions] = true
	}
	if len(texts) == 0 {
		texts[""] = true
	}
	var parts []Definition
	for _, text := range slices.Sorted(maps.Keys(texts)) {
		// An object of one string is always valid JSON.
		d, _ := Greeting{Instructions: text}.definition()
		parts = append(parts, d)
	}
	return parts
}

// Parts returns all text of a listing in one form: each greeting (as [KindInstructions],
// without a name), then the definitions.
func (l Listing) Parts() ([]Definition, error) {
	var parts []Definition
	for _, g := range l.Greetings {
		d, err := g.definition()
		if err != nil {
			return nil, err
		}
		parts = append(parts, d)
	}
	return append(parts, l.Definitions...), nil
}

func (g Greeting) definition() (Definition, error) {
	var members []strictjson.Member
	if g.ServerInfo != nil {
		members = append(members, strictjson.Member{Key: "serverInfo", Value: g.ServerInfo})
	}
	if g.Capabilities != nil {
		members = append(members, strictjson.Member{Key: "capabilities", Value: g.Capabilities})
	}
	if g.Instructions != "" {
		members = append(members, strictjson.Member{Key: "instructions", Value: quote(g.Instructions)})
	}
	return newDefinition(KindInstructions, "", joinMembers(members))
}
