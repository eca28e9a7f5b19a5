package manifest

import (
	"bytes"
	"slices"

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
