package manifest

import (
	stdjson "encoding/json"
	"errors"
	"fmt"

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
