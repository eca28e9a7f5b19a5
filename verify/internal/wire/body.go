package wire

import (
	"errors"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/internal/plainjson"
)

// A body is a message's parameters or result, as [Decode] has split it in passing.
type body struct {
	object  []byte
	members []span
}

type span struct{ key, value []byte }

// envelope checks all of a message, and returns its members. The body may be nil.
func envelope(data []byte) (fields map[string]jsontext.Value, b *body, err error) {
	keys := []string{"jsonrpc", "id", "method", "params", "result", "error"}
	fields = make(map[string]jsontext.Value, len(keys))
	var inner []span
	if plainjson.Members(data, func(key, value []byte) bool {
		if inner != nil {
			b, inner = &body{value, inner}, nil
		}
		return pick(fields, keys, key, value)
	}, func(key, value []byte) bool {
		inner = append(inner, span{key, value})
		return true
	}) {
		return fields, b, nil
	}
	if err := strictjson.Check(data, maxDepth); err != nil {
		return nil, nil, err
	}
	if jsontext.Value(data).Kind() == '[' {
		return nil, nil, errors.New("batches are refused")
	}
	fields, err = Fields(data, keys...)
	return fields, nil, err
}

// Fields is [Fields] for m's parameters or result. It does not read again what [Decode] has read.
func (m Message) Fields(object []byte, keys ...string) (map[string]jsontext.Value, error) {
	b := m.body
	if b == nil || len(object) == 0 || len(object) != len(b.object) || &object[0] != &b.object[0] || !allASCII(keys) {
		return Fields(object, keys...)
	}
	fields := make(map[string]jsontext.Value, len(keys))
	for _, member := range b.members {
		if !pick(fields, keys, member.key, member.value) {
			return Fields(object, keys...)
		}
	}
	return fields, nil
}
