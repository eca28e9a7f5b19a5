package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// Build writes the manifest for c. It sorts the lists, removes repeated definitions and greetings, and leaves out
// dynamic lists, so equal contents give equal bytes.
func Build(c Contents, limits Limits) (*Manifest, error) {
	limits = limits.WithDefaults()
	greetings, err := Listing{Greetings: c.Greetings}.Parts()
	if err != nil {
		return nil, err
	}
	members := []strictjson.Member{
		{Key: "mediaType", Value: quote(MediaType)},
		{Key: "server", Value: c.Server},
		{Key: "greetings", Value: sortedArray(greetings)},
	}
	var dynamic [][]byte
	for _, kind := range ListKinds() {
		list := slices.DeleteFunc(slices.Clone(c.Definitions), func(d Definition) bool { return d.Kind != kind })
		if slices.Contains(c.Dynamic, kind) {
			list, dynamic = nil, append(dynamic, quote(kind.List()))
		}
		members = append(members, strictjson.Member{Key: kind.List(), Value: sortedArray(list)})
	}
	members = append(members, strictjson.Member{Key: "dynamic", Value: array(dynamic)})
	if c.Code != nil {
		members = append(members, strictjson.Member{Key: "code", Value: c.Code.encode()})
	}
	if c.Permissions != nil {
		permissions, err := c.Permissions.encode()
		if err != nil {
			return nil, err
		}
		members = append(members, strictjson.Member{Key: "permissions", Value: permissions})
	}
	file := jsontext.Value(joinMembers(members))

	// Indenting can multiply the size by the depth, so both are checked first.
	if len(file) > limits.Bytes {
		return nil, limits.errBytes()
	}
	if err := strictjson.Check(file, limits.Depth); err != nil {
		return nil, err
	}
	out := &boundedBuffer{limits: limits}
	checked := jsontext.AllowDuplicateNames(true)
	enc := jsontext.NewEncoder(out, jsontext.WithIndent("  "), jsontext.PreserveRawStrings(true), checked)
	dec := jsontext.NewDecoder(bytes.NewBuffer(file), checked)
	for done := false; !done; done = dec.StackDepth() == 0 {
		tok, err := dec.ReadToken()
		if err != nil {
			return nil, err
		}
		if enc.WriteToken(tok) != nil {
			return nil, limits.errBytes()
		}
	}
	return Parse(out.data, limits)
}

func sortedArray(list []Definition) []byte {
	slices.SortStableFunc(list, compareDefinitions)
	var raws [][]byte
	for _, d := range slices.CompactFunc(list, func(a, b Definition) bool { return a.Digest == b.Digest }) {
		raws = append(raws, d.Raw)
	}
	return array(raws)
}

func array(items [][]byte) []byte {
	return slices.Concat([]byte("["), bytes.Join(items, []byte(",")), []byte("]"))
}

type boundedBuffer struct {
	data   []byte
	limits Limits
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > b.limits.Bytes {
		return 0, b.limits.errBytes()
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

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
