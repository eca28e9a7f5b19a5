package mcp

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// Fields returns the named members of an object, as they were written. It refuses a key that differs
// from one of them only in case.
func Fields(object []byte, keys ...string) (map[string]jsontext.Value, error) {
	members, err := strictjson.Members(object)
	if err != nil {
		return nil, err
	}
	return pick(members, keys...)
}

func pick(members []Member, keys ...string) (map[string]jsontext.Value, error) {
	fields := map[string]jsontext.Value{}
	for _, m := range members {
		if err := strictjson.CheckCase(m.Key, keys); err != nil {
			return nil, err
		}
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
	text, err := jsontext.AppendUnquote(nil, bytes.TrimSpace(v))
	if err != nil {
		return ""
	}
	return string(text)
}

// Quote returns s as a JSON string, with invalid UTF-8 replaced.
func Quote(s string) jsontext.Value {
	out, _ := jsontext.AppendQuote(nil, s)
	return out
}

// A Member is one key of an object to be written, and its value.
type Member = strictjson.Member

// Object returns the JSON object with these members. It leaves out those whose value is nil.
func Object(members ...Member) jsontext.Value {
	size := len("{}")
	for _, m := range members {
		size += len(m.Key) + len(`"":,`) + len(m.Value)
	}
	out := append(make([]byte, 0, size), '{')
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

// Array returns the JSON array with these items.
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

// Strings returns the JSON array of these strings.
func Strings(items ...string) jsontext.Value {
	quoted := make([]jsontext.Value, len(items))
	for i, item := range items {
		quoted[i] = Quote(item)
	}
	return Array(quoted)
}

// With returns a copy of an object in which the member at path has the given value. A nil value
// removes the member. A value that is not an object counts as an empty one.
func With(object, value jsontext.Value, path ...string) jsontext.Value {
	if len(path) == 0 {
		return value
	}
	members := Parse(object)
	return members.With(path[0], With(members.Get(path[0]), value, path[1:]...)).JSON()
}

// At follows keys through nested objects, and returns nil if one of them is missing.
func At(v jsontext.Value, path ...string) jsontext.Value {
	for _, key := range path {
		fields, _ := Fields(v, key)
		v = fields[key]
	}
	return v
}

// IDKey returns a map key for an id or a progress token. Two spellings of one string have the same key.
func IDKey(id jsontext.Value) string {
	if id.Kind() == '"' {
		return `"` + String(id)
	}
	return string(id)
}

// Members is a JSON object that is being read or edited. The members keep their order, and values that
// are not replaced keep their bytes. No method changes its receiver.
type Members []Member

// Parse splits an object that [Decode] has checked. A value that is not an object counts as an empty one.
func Parse(object jsontext.Value) Members {
	members, _ := strictjson.Members(object)
	return members
}

// JSON returns the object.
func (o Members) JSON() jsontext.Value { return Object(o...) }

func (o Members) index(key string) int {
	return slices.IndexFunc(o, func(m Member) bool { return m.Key == key })
}

// Get returns nil for a member that is missing or null.
func (o Members) Get(key string) jsontext.Value {
	if i := o.index(key); i >= 0 && IsSet(o[i].Value) {
		return o[i].Value
	}
	return nil
}

// Has reports whether a member is present and not null.
func (o Members) Has(key string) bool { return o.Get(key) != nil }

// At, Text, Bool and Items return the zero value if the member is missing or has another type.

func (o Members) At(key string) Members  { return Parse(o.Get(key)) }
func (o Members) Text(key string) string { return String(o.Get(key)) }
func (o Members) Bool(key string) bool   { return o.Get(key).Kind() == 't' }

func (o Members) Items(key string) (items []jsontext.Value) {
	_ = json.Unmarshal(o.Get(key), &items)
	return items
}

// EditItems replaces each item of an array for which edit does not return nil. It holds one item at a time, and copies
// the array only if an item changes.
func EditItems(array jsontext.Value, edit func(item jsontext.Value) jsontext.Value) jsontext.Value {
	dec := jsontext.NewDecoder(bytes.NewBuffer(array))
	if tok, err := dec.ReadToken(); err != nil || tok.Kind() != '[' {
		return array
	}
	var out []byte
	copied := 0
	for item, err := dec.ReadValue(); err == nil; item, err = dec.ReadValue() {
		end := int(dec.InputOffset())
		start := end - len(item)
		if edited := edit(array[start:end:end]); edited != nil {
			out = slices.Grow(out, start-copied+len(edited)+len(array)-end)
			out, copied = append(append(out, array[copied:start]...), edited...), end
		}
	}
	if out == nil {
		return array
	}
	return append(out, array[copied:]...)
}

// With sets a member, or removes it if value is nil.
func (o Members) With(key string, value jsontext.Value) Members {
	if value == nil {
		return o.Without(key)
	}
	i := o.index(key)
	if i < 0 {
		return append(slices.Clip(o), Member{Key: key, Value: value})
	}
	o = slices.Clone(o)
	o[i].Value = value
	return o
}

// WithText sets a member to a string.
func (o Members) WithText(key, text string) Members { return o.With(key, Quote(text)) }

// WithMeta sets or removes a member of _meta. It removes a _meta that is then empty.
func (o Members) WithMeta(key string, value jsontext.Value) Members {
	meta := o.At("_meta").With(key, value)
	if len(meta) == 0 {
		return o.Without("_meta")
	}
	return o.With("_meta", meta.JSON())
}

// Only keeps the members with these keys.
func (o Members) Only(keys ...string) Members {
	return slices.DeleteFunc(slices.Clone(o), func(m Member) bool { return !slices.Contains(keys, m.Key) })
}

// Without removes the members with these keys.
func (o Members) Without(keys ...string) Members {
	return slices.DeleteFunc(slices.Clone(o), func(m Member) bool { return slices.Contains(keys, m.Key) })
}
