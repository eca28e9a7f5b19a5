package wire

import (
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// Fields returns the named members of an object, as spelled. It refuses a key that differs from
// one of them only in case.
func Fields(object []byte, keys ...string) (map[string]jsontext.Value, error) {
	members, err := strictjson.Members(object, keys...)
	if err != nil {
		return nil, err
	}
	fields := make(map[string]jsontext.Value, len(keys))
	for _, m := range members {
		if slices.Contains(keys, m.Key) {
			fields[m.Key] = m.Value
		}
	}
	return fields, nil
}

// IsSet reports whether a member is present and not null.
func IsSet(v jsontext.Value) bool { return v != nil && v.Kind() != 'n' }

// String returns the text of a JSON string, and "" for anything else.
func String(v jsontext.Value) string {
	var s string
	if json.Unmarshal(v, &s) != nil {
		return ""
	}
	return s
}

// stringAt follows keys through nested objects to a string, and returns "" if there is none.
func stringAt(v jsontext.Value, path ...string) string {
	for _, key := range path {
		fields, _ := Fields(v, key)
		v = fields[key]
	}
	return String(v)
}
