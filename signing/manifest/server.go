package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// ServerSchema is the $schema of each server.json that Assay writes.
const ServerSchema = "https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json"

var serverKeys = []string{"name", "version", "description", "packages", "remotes"}

// ServerJSON returns a server.json for ref. With a base document it keeps every other member
// of that, and an empty part of ref keeps the base's. Without one it makes the smallest valid document.
func ServerJSON(base []byte, ref Ref) ([]byte, error) {
	members := []strictjson.Member{{Key: "$schema", Value: quote(ServerSchema)}}
	if base != nil {
		err := strictjson.Check(base, defaultDepth)
		if err == nil {
			members, err = strictjson.Members(base, serverKeys...)
		}
		if err != nil {
			return nil, err
		}
	}
	set := func(key, value string) {
		i := slices.IndexFunc(members, func(m strictjson.Member) bool { return m.Key == key })
		switch {
		case value == "":
		case i < 0:
			members = append(members, strictjson.Member{Key: key, Value: quote(value)})
		default:
			members[i].Value = quote(value)
		}
	}
	set("name", string(ref.Name))
	set("version", string(ref.Version))
	ref, err := parseServer(joinMembers(members))
	if err != nil {
		return nil, err
	}
	if memberOf(members, "description") == nil {
		// The schema requires a description, of at most 100 characters.
		set("description", fmt.Sprintf("The MCP server %.85s", ref.Name))
	}
	return joinMembers(members), nil
}

// DescribedServerJSON is [ServerJSON] without a base document. It has the description that the server gives of itself
// in a greeting, cut to the length that the schema allows.
func DescribedServerJSON(ref Ref, greetings []Greeting) ([]byte, error) {
	const maxDescription = 100
	for _, g := range greetings {
		var info struct {
			Description string `json:"description"`
		}
		// A description of another type counts as none.
		_ = json.Unmarshal(g.ServerInfo, &info)
		text := []rune(strings.Join(strings.Fields(info.Description), " "))
		if len(text) > maxDescription {
			text = append(text[:maxDescription-1], '…')
		}
		if len(text) > 0 {
			return ServerJSON(joinMembers([]strictjson.Member{
				{Key: "$schema", Value: quote(ServerSchema)}, {Key: "description", Value: quote(string(text))},
			}), ref)
		}
	}
	return ServerJSON(nil, ref)
}

// parseServer checks only what a decision reads: documents in the public registry often
// break their own schema elsewhere.
func parseServer(raw []byte) (Ref, error) {
	members, err := strictjson.Members(raw, serverKeys...)
	if err != nil {
		return Ref{}, fmt.Errorf("server: %w", err)
	}
	var name, version string
	nameErr := json.Unmarshal(memberOf(members, "name"), &name)
	if nameErr != nil || json.Unmarshal(memberOf(members, "version"), &version) != nil {
		return Ref{}, errors.New(`server: "name" and "version" must both be strings`)
	}
	var ref Ref
	if err := cmp.Or(ref.Name.UnmarshalText([]byte(name)), ref.Version.UnmarshalText([]byte(version))); err != nil {
		return Ref{}, fmt.Errorf("server: %w", err)
	}
	return ref, nil
}
