package mcp

import (
	"bytes"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// claimsJSONRPC tells a line that is meant as a message, however broken, from a log line.
// A log line may quote a message, so only a key of the outermost object counts.
func claimsJSONRPC(line []byte) bool {
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte(bom)))
	if batch, ok := bytes.CutPrefix(line, []byte("[")); ok {
		line = bytes.TrimSpace(batch)
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(line), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if tok, err := dec.ReadToken(); err != nil || tok.Kind() != '{' {
		return false
	}
	for dec.PeekKind() != '}' {
		key, err := dec.ReadToken()
		if err == nil && strings.EqualFold(key.String(), "jsonrpc") {
			return true
		}
		if err != nil || dec.SkipValue() != nil {
			// The TypeScript SDK puts this key last, after whatever is broken.
			return bytes.Contains(line, []byte(`"jsonrpc"`))
		}
	}
	return false
}

const maxTailBytes = 16 << 10

// A tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	data []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-maxTailBytes):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.data)
}
