package mcp

import (
	"encoding/base64"
	"strings"
)

// The headers of Streamable HTTP. All but the first two belong to the stateless era.
const (
	SessionHeader = "Mcp-Session-Id"
	VersionHeader = "Mcp-Protocol-Version"
	MethodHeader  = "Mcp-Method"
	NameHeader    = "Mcp-Name"
	ParamPrefix   = "Mcp-Param-"
)

const wrapStart, wrapEnd = "=?base64?", "?="

// RoutingName returns what a request's [NameHeader] repeats, if its method has one.
func RoutingName(m Message) (string, bool) {
	var key string
	switch m.Method {
	case "tools/call", "prompts/get":
		key = "name"
	case "resources/read":
		key = "uri"
	case "tasks/get", "tasks/update", "tasks/cancel":
		key = "taskId"
	default:
		return "", false
	}
	return String(At(m.Params, key)), true
}

// EncodeHeader wraps a value that a header could not carry unchanged.
func EncodeHeader(value string) string {
	_, wrapped := unwrap(value)
	if wrapped || strings.TrimSpace(value) != value || strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) {
		return wrapStart + base64.StdEncoding.EncodeToString([]byte(value)) + wrapEnd
	}
	return value
}

// DecodeHeader undoes [EncodeHeader].
func DecodeHeader(text string) (value string, ok bool) {
	inner, wrapped := unwrap(text)
	if !wrapped {
		return text, true
	}
	data, err := base64.StdEncoding.DecodeString(inner)
	return string(data), err == nil
}

func unwrap(text string) (string, bool) {
	inner, starts := strings.CutPrefix(text, wrapStart)
	inner, ends := strings.CutSuffix(inner, wrapEnd)
	return inner, starts && ends
}
