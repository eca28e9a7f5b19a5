package mcp

import (
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// Fields returns the named members of an object, as spelled. It refuses a key that differs from
// one of them only in case.
func Fields(object []byte, keys ...string) (map[string]jsontext.Value, error) {
	fields := make(map[string]jsontext.Value, len(keys))
	members, err := strictjson.Members(object, keys...)
	if err != nil {
		return nil, err
	}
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
	if v.Kind() != '"' {
		return ""
	}
	var s string
	if json.Unmarshal(v, &s) != nil {
		return ""
	}
	return s
}

// Quote returns s as a JSON string, with invalid UTF-8 replaced.
func Quote(s string) jsontext.Value {
	out, _ := jsontext.AppendQuote(nil, s)
	return out
}

// A Member is one key of an object to be written, and its value.
type Member = strictjson.Member

// Object joins the members that have a value.
func Object(members ...Member) jsontext.Value {
	out := []byte{'{'}
	for _, m := range members {
		if m.Value == nil {
			continue
		}
		if len(out) > 1 {
			out = append(out, ',')
		}
		out = append(append(append(out, Quote(m.Key)...), ':'), m.Value...)
	}
	return append(out, '}')
}

// Array joins values.
func Array(items []jsontext.Value) jsontext.Value {
	out := []byte{'['}
	for i, item := range items {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, item...)
	}
	return append(out, ']')
}

// With returns a copy of an object in which the member at path has another value, or is gone if
// that is nil. What is not an object counts as an empty one.
func With(object, value jsontext.Value, path ...string) jsontext.Value {
	if len(path) == 0 {
		return value
	}
	members, _ := strictjson.Members(object)
	i := slices.IndexFunc(members, func(m Member) bool { return m.Key == path[0] })
	if i < 0 {
		i, members = len(members), append(members, Member{Key: path[0]})
	}
	members[i].Value = With(members[i].Value, value, path[1:]...)
	return Object(members...)
}

// At follows keys through nested objects, and returns nil if they lead nowhere.
func At(v jsontext.Value, path ...string) jsontext.Value {
	for _, key := range path {
		fields, _ := Fields(v, key)
		v = fields[key]
	}
	return v
}
