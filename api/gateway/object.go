package gateway

import (
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/guard"
)

// An object is a JSON object whose members keep their order and spelling, so that what the
// gateway does not rename stays the signed bytes. Its methods leave the receiver as it is.
type object []strictjson.Member

// parse takes JSON that a guard has checked. What is not an object counts as an empty one.
func parse(v jsontext.Value) object {
	members, _ := strictjson.Members(v)
	return members
}

func (o object) index(key string) int {
	return slices.IndexFunc(o, func(m strictjson.Member) bool { return m.Key == key })
}

// get returns nil for a member that is missing or null.
func (o object) get(key string) jsontext.Value {
	if i := o.index(key); i >= 0 && jsontext.Value(o[i].Value).Kind() != 'n' {
		return o[i].Value
	}
	return nil
}

func (o object) at(key string) object { return parse(o.get(key)) }
func (o object) has(key string) bool  { return o.get(key) != nil }
func (o object) is(key string) bool   { return o.get(key).Kind() == 't' }

func (o object) text(key string) string { return textOf(o.get(key)) }

// textOf returns "" for what is not a string.
func textOf(v jsontext.Value) (s string) {
	if v.Kind() == '"' {
		_ = json.Unmarshal(v, &s)
	}
	return s
}

func (o object) items(key string) (items []jsontext.Value) {
	_ = json.Unmarshal(o.get(key), &items)
	return items
}

// with sets a member, or removes it if value is nil.
func (o object) with(key string, value jsontext.Value) object {
	i := o.index(key)
	switch o = slices.Clone(o); {
	case i < 0 && value != nil:
		return append(o, strictjson.Member{Key: key, Value: value})
	case i >= 0 && value == nil:
		return slices.Delete(o, i, i+1)
	case i >= 0:
		o[i].Value = value
	}
	return o
}

func (o object) withText(key, text string) object { return o.with(key, quote(text)) }

func (o object) withMeta(key string, value jsontext.Value) object {
	meta := o.at("_meta").with(key, value)
	if len(meta) == 0 {
		return o.with("_meta", nil)
	}
	return o.with("_meta", meta.json())
}

func (o object) where(keep func(key string) bool) object {
	return slices.DeleteFunc(slices.Clone(o), func(m strictjson.Member) bool { return !keep(m.Key) })
}

func (o object) only(keys ...string) object {
	return o.where(func(key string) bool { return slices.Contains(keys, key) })
}

func (o object) without(keys ...string) object {
	return o.where(func(key string) bool { return !slices.Contains(keys, key) })
}

func (o object) json() jsontext.Value {
	out := []byte{'{'}
	for i, m := range o {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(append(out, quote(m.Key)...), ':'), m.Value...)
	}
	return append(out, '}')
}

func quote(s string) jsontext.Value {
	out, _ := jsontext.AppendQuote(nil, s)
	return out
}

func array[T string | jsontext.Value](items []T) jsontext.Value {
	out, _ := json.Marshal(items, jsontext.PreserveRawStrings(true))
	return out
}

// The error codes of JSON-RPC and MCP, then the two that a guard has, and the gateway's own.
const (
	codeInvalidRequest     = -32600
	codeMethodNotFound     = -32601
	codeInvalidParams      = -32602
	codeResourceNotFound   = -32002
	codeHeaderMismatch     = -32020
	codeMissingCapability  = -32021
	codeUnsupportedVersion = -32022
	codeURLRequired        = -32042
	codeRefused            = -31001
	codeServerFailed       = -31002
	codeRateLimited        = -31003
)

func success(result object) guard.Message { return guard.Message{Result: result.json()} }

func failure(code int, format string, args ...any) guard.Message {
	return guard.Message{Error: &guard.RPCError{Code: code, Message: "assay gateway: " + fmt.Sprintf(format, args...)}}
}

func withData(m guard.Message, data object) guard.Message {
	m.Error.Data = data.json()
	return m
}
