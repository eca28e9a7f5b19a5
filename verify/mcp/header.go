package mcp

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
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

// EncodeHeader uses base64 for a value that a header cannot carry unchanged.
func EncodeHeader(value string) string {
	_, wrapped := unwrap(value)
	printable := !strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' })
	if wrapped || !printable || strings.TrimSpace(value) != value {
		return wrapStart + base64.StdEncoding.EncodeToString([]byte(value)) + wrapEnd
	}
	return value
}

// decodeHeader undoes [EncodeHeader].
func decodeHeader(text string) (value string, ok bool) {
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

func headerMismatch(name string) error {
	return badRequest(CodeHeaderMismatch, "the header "+name+" is missing, malformed or does not match the body")
}

// checkHeaders compares a request's headers with its body. A proxy may have acted on the headers, so they
// must agree in both eras. Only the stateless era requires them.
func checkHeaders(header http.Header, m Message, meta map[string]jsontext.Value, stateless bool) error {
	for _, name := range []string{VersionHeader, MethodHeader, NameHeader} {
		if len(header.Values(name)) > 1 {
			return headerMismatch(name)
		}
	}
	if stateless && meta[MetaVersion] == nil {
		return badRequest(CodeInvalidParams, "_meta lacks "+MetaVersion)
	}
	if stateless && header.Get(VersionHeader) != String(meta[MetaVersion]) {
		return headerMismatch(VersionHeader)
	}
	if method := header.Get(MethodHeader); (stateless || method != "") && method != m.Method {
		return headerMismatch(MethodHeader)
	}
	if name, routed := RoutingName(m); routed && (stateless || header.Get(NameHeader) != "") {
		if given, ok := decodeHeader(header.Get(NameHeader)); !ok || given != name {
			return headerMismatch(NameHeader)
		}
	}
	if stateless && !IsSet(meta[MetaCapabilities]) {
		return badRequest(CodeInvalidParams, "_meta lacks "+MetaCapabilities)
	}
	return nil
}

// headerKeyword marks a property of a tool's schema whose value is repeated in a header.
const headerKeyword = "x-mcp-header"

var headerToken = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")

// ParamHeaders returns the Mcp-Param headers that go to the server with a call of a tool. Given has the
// headers of a client on HTTP, which must agree with the arguments. It is nil for a client on stdio.
func ParamHeaders(given http.Header, tool, arguments []byte) (http.Header, error) {
	header := http.Header{}
	for name, values := range given {
		if strings.HasPrefix(name, ParamPrefix) {
			header[name] = values
		}
	}
	if !bytes.Contains(tool, []byte(headerKeyword)) {
		return header, nil
	}
	return header, addParamHeaders(header, given, At(tool, "inputSchema"), arguments)
}

// addParamHeaders recurses as deep as the schema, which the manifest's limits bound.
func addParamHeaders(header, given http.Header, schema, value jsontext.Value) error {
	if suffix := String(At(schema, headerKeyword)); headerToken.MatchString(suffix) {
		name := ParamPrefix + suffix
		text, wanted := headerText(value)
		if given != nil {
			theirs, ok := decodeHeader(given.Get(name))
			if value.Kind() == '0' {
				theirs, _ = headerText(jsontext.Value(theirs))
			}
			if present := len(given.Values(name)) > 0; !ok || present != wanted || theirs != text {
				return headerMismatch(name)
			}
		}
		if wanted {
			header.Set(name, EncodeHeader(text))
		}
	}
	for _, property := range Parse(At(schema, "properties")) {
		if !bytes.Contains(property.Value, []byte(headerKeyword)) {
			continue
		}
		if err := addParamHeaders(header, given, property.Value, At(value, property.Key)); err != nil {
			return err
		}
	}
	return nil
}

// headerText returns a string, a boolean or a number as a header spells it.
func headerText(value jsontext.Value) (string, bool) {
	switch value.Kind() {
	case '"':
		return String(value), true
	case 't', 'f':
		return string(value), true
	case '0':
		n, err := strconv.ParseFloat(string(value), 64)
		return strconv.FormatFloat(n, 'f', -1, 64), err == nil
	}
	return "", false
}
