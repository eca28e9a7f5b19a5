package manifest

import (
	stdjson "encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
)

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
