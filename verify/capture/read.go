package capture

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/mcp"
)

var (
	listKeys  = []string{"tools", "prompts", "resources", "resourceTemplates"}
	errNoList = errors.New(`it holds no list: want a saved result or response ` +
		`with "tools", "prompts", "resources" or "resourceTemplates", or an array of tools`)
)

// Read takes a listing from a saved file: a list result, a JSON-RPC response that holds one, an
// array of tools, or an object with several lists and the result of "initialize". Where the file
// has no greeting, it makes one that declares the lists present.
func Read(data []byte, limits manifest.Limits) (manifest.Listing, error) {
	limits = limits.WithDefaults()
	result, err := savedResult(strictjson.Text(data), limits.Depth)
	if err != nil {
		return manifest.Listing{}, err
	}
	f, err := mcp.ResultFields(result, append([]string{"initialize", "nextCursor"}, listKeys...)...)
	if err != nil {
		return manifest.Listing{}, err
	}
	kinds := slices.DeleteFunc(manifest.ListKinds(), func(k manifest.Kind) bool { return f[k.List()] == nil })
	if len(kinds) == 0 {
		return manifest.Listing{}, errNoList
	}
	// Only stateless results have a resultType.
	if cursor, err := mcp.ParseCursor(f["nextCursor"], f["resultType"] != nil); cursor != nil || err != nil {
		return manifest.Listing{}, errors.New("it is incomplete: its nextCursor says that more pages follow; " +
			"join the pages, or capture the running server")
	}
	if mcp.IsSet(f["initialize"]) {
		result = f["initialize"]
	}
	greeting, err := savedGreeting(result, kinds)
	if err != nil {
		return manifest.Listing{}, err
	}
	all, err := newCollection(greeting, limits)
	if err != nil {
		return manifest.Listing{}, err
	}
	for _, kind := range kinds {
		if err := all.add(kind, f[kind.List()]); err != nil {
			return manifest.Listing{}, err
		}
	}
	return all.listing, nil
}

// savedResult converts each accepted form to a list result.
func savedResult(data jsontext.Value, depth int) (jsontext.Value, error) {
	// A JSON-RPC response adds one level of nesting, which does not count against the limit.
	if err := strictjson.Check(data, depth+1); err != nil {
		return nil, strictjson.Check(data, depth)
	}
	switch data.Kind() {
	case '[':
		data = slices.Concat([]byte(`{"tools":`), data, []byte("}"))
	case '{':
		var err error
		if data, err = withoutEnvelope(data); err != nil {
			return nil, err
		}
	default:
		return nil, errNoList
	}
	return data, strictjson.Check(data, depth)
}

func withoutEnvelope(object jsontext.Value) (jsontext.Value, error) {
	f, err := mcp.Fields(object, append([]string{"mediaType", "result", "error"}, listKeys...)...)
	switch {
	case err != nil:
		return nil, err
	case strings.HasPrefix(mcp.String(f["mediaType"]), "application/vnd.assay.manifest."):
		return nil, errors.New("it is already a manifest, not a server's saved answer")
	case mcp.IsSet(f["error"]):
		message := mcp.String(mcp.At(f["error"], "message"))
		return nil, fmt.Errorf("it holds a JSON-RPC error (%.200q), not a list; save a successful response", message)
	case f["result"] == nil:
		return object, nil
	case slices.ContainsFunc(listKeys, func(key string) bool { return f[key] != nil }):
		return nil, errors.New(`it has both a "result" and a list beside it; keep one`)
	case f["result"].Kind() != '{':
		return nil, errNoList
	}
	return f["result"], nil
}

func savedGreeting(object jsontext.Value, kinds []manifest.Kind) (manifest.Greeting, error) {
	greeting, err := manifest.ParseGreeting(object)
	if err != nil || greeting.Capabilities != nil {
		return greeting, err
	}
	declared := map[string]struct{}{}
	for _, kind := range kinds {
		declared[mcp.Capability(kind)] = struct{}{}
	}
	greeting.Capabilities, err = json.Marshal(declared, json.Deterministic(true))
	return greeting, err
}
