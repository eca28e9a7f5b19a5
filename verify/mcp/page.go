package mcp

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

// MetaServerInfo is the key in _meta under which a server of the stateless era describes itself.
const MetaServerInfo = "io.modelcontextprotocol/serverInfo"

// pageRoom is for what a page holds beside its definitions.
const pageRoom = 1 << 20

// ErrLargePage is wrapped by the error for a page that no manifest could hold.
var ErrLargePage = errors.New("larger than the limit")

// ListMethod returns the method that lists a kind.
func ListMethod(kind manifest.Kind) string {
	if kind == manifest.KindResourceTemplate {
		return "resources/templates/list"
	}
	return kind.List() + "/list"
}

// Capability returns the member of a greeting's capabilities that declares a list.
func Capability(kind manifest.Kind) string {
	if kind == manifest.KindResourceTemplate {
		kind = manifest.KindResource
	}
	return kind.List()
}

// ResultFields returns the named members of a result that is complete.
func ResultFields(result jsontext.Value, keys ...string) (map[string]jsontext.Value, error) {
	f, err := Fields(result, append(keys, "resultType")...)
	if err != nil {
		return nil, fmt.Errorf("the result: %w", err)
	}
	if kind := f["resultType"]; IsSet(kind) && String(kind) != "complete" {
		return nil, fmt.Errorf(`the resultType is %.40q, not "complete"`, String(kind))
	}
	return f, nil
}

// ParsePage reads the result of a list, and returns a nil cursor with the last page.
func ParsePage(kind manifest.Kind, result jsontext.Value, modern bool, limits manifest.Limits) (items jsontext.Value, cursor *string, err error) {
	// Counting is many times quicker than parsing what could not be kept.
	if most := limits.Bytes + pageRoom; len(result) > most && unspaced(result) > most {
		return nil, nil, fmt.Errorf("the listing is %w of %d bytes (max-manifest-bytes)", ErrLargePage, limits.Bytes)
	}
	// Definitions lie as deep in a result as in a manifest.
	if err := strictjson.Check(result, limits.Depth); err != nil {
		return nil, nil, err
	}
	f, err := ResultFields(result, kind.List(), "nextCursor")
	if err != nil {
		return nil, nil, err
	}
	if f[kind.List()] == nil {
		return nil, nil, fmt.Errorf("the result has no %q", kind.List())
	}
	cursor, err = ParseCursor(f["nextCursor"], modern)
	return f[kind.List()], cursor, err
}

// unspaced is at most the length of a value without its indentation.
func unspaced(value []byte) int {
	n := len(value)
	for _, space := range []byte(" \t\r\n") {
		n -= bytes.Count(value, []byte{space})
	}
	return n
}

// ParseCursor takes "" as the end only from a legacy server: in the modern era it is a cursor.
func ParseCursor(next jsontext.Value, modern bool) (*string, error) {
	switch {
	case !IsSet(next), string(next) == `""` && !modern:
		return nil, nil
	case next.Kind() != '"':
		return nil, errors.New("nextCursor must be a string")
	}
	return new(String(next)), nil
}
