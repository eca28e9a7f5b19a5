// Package mcp implements the Model Context Protocol's messages and transports for the rest of Assay.
// It is not supported API.
//
// To reach a server, use [Start] for stdio or [Dial] for Streamable HTTP. A [Client] pairs calls with
// their responses. To serve clients, use [ReadMessages] for stdio, or [Exchange] and [Sessions] for HTTP.
//
// MCP has two eras. In the legacy era, a client opens a session with initialize. In the stateless era,
// which begins with [StatelessVersion], each request carries the client's version and capabilities.
//
// [Decode] accepts only messages that every JSON parser reads in the same way, and keeps ids, parameters
// and results exactly as they were written. The package does not decide what a client may see or call.
//
// A command, a URL, a header and a server's own error message may all hold secrets, so none of them
// appears in the text of an error. What the server said is kept in the error's fields.
package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

// The newest protocol version of each era. Versions are dates, so they can be compared as text.
const (
	LegacyVersion    = "2025-11-25"
	StatelessVersion = "2026-07-28"
)

// Versions returns the protocol versions that Assay speaks, newest first.
func Versions() []string {
	return []string{StatelessVersion, LegacyVersion, "2025-06-18", "2025-03-26", "2024-11-05"}
}

var versionPattern = regexp.MustCompile(`^\d{4}-\d\d-\d\d$`)

// IsVersion reports whether text has the form of a protocol version, known or not.
func IsVersion(text string) bool { return versionPattern.MatchString(text) }

// DefaultMaxMessageBytes is the limit on one message, unless the user sets another.
const DefaultMaxMessageBytes = 32 << 20

// The methods of MCP that Assay's code refers to by name.
const (
	MethodInitialize   = "initialize"
	MethodDiscover     = "server/discover"
	MethodListen       = "subscriptions/listen"
	MethodSubscribe    = "resources/subscribe"
	MethodUnsubscribe  = "resources/unsubscribe"
	MethodComplete     = "completion/complete"
	MethodSetLevel     = "logging/setLevel"
	MethodSampling     = "sampling/createMessage"
	MethodElicit       = "elicitation/create"
	MethodInitialized  = "notifications/initialized"
	MethodCancelled    = "notifications/cancelled"
	MethodProgress     = "notifications/progress"
	MethodLog          = "notifications/message"
	MethodUpdated      = "notifications/resources/updated"
	MethodAcknowledged = "notifications/subscriptions/acknowledged"
)

// The keys that the stateless era adds to _meta. A request with MetaVersion belongs to that era.
const (
	MetaPrefix       = "io.modelcontextprotocol/"
	MetaVersion      = MetaPrefix + "protocolVersion"
	MetaCapabilities = MetaPrefix + "clientCapabilities"
	MetaClientInfo   = MetaPrefix + "clientInfo"
	MetaServerInfo   = MetaPrefix + "serverInfo"
	MetaLogLevel     = MetaPrefix + "logLevel"
	MetaSubscription = MetaPrefix + "subscriptionId"
)

// The extensions of MCP that Assay's code refers to by name.
const (
	ExtensionApps  = MetaPrefix + "ui"
	ExtensionTasks = MetaPrefix + "tasks"
)

// Keys of a request's parameters, or of their _meta.
const (
	KeyProgress  = "progressToken"
	KeyState     = "requestState"
	KeyResponses = "inputResponses"
)

// The error codes of JSON-RPC and MCP.
const (
	CodeParse              = -32700
	CodeInvalidRequest     = -32600
	CodeMethodNotFound     = -32601
	CodeInvalidParams      = -32602
	CodeResourceNotFound   = -32002
	CodeHeaderMismatch     = -32020
	CodeMissingCapability  = -32021
	CodeUnsupportedVersion = -32022
	CodeURLRequired        = -32042
)

// Assay's own error codes lie outside the range that JSON-RPC and MCP reserve.
const (
	CodeRefused      = -31001
	CodeServerFailed = -31002
	CodeRateLimited  = -31003
)

// RequestFields returns the members of a request's parameters, and of their _meta, on which Assay bases
// decisions. It refuses parameters in which another parser could find other values for those members.
func RequestFields(m Message) (fields, meta map[string]jsontext.Value, err error) {
	if IsSet(m.Params) {
		fields, err = m.Fields("name", "uri", "arguments", "cursor", "protocolVersion",
			"capabilities", "notifications", KeyState, KeyResponses, "_meta")
	}
	if err == nil && IsSet(fields["_meta"]) {
		meta, err = Fields(fields["_meta"], MetaVersion, MetaCapabilities, KeyProgress)
	}
	if err != nil {
		return nil, nil, badRequest(CodeInvalidParams, "the parameters are refused: "+err.Error())
	}
	return fields, meta, nil
}

// pageOverhead is the room in a page for what is not a definition.
const pageOverhead = 1 << 20

// ErrLargePage is wrapped by the error for a page that no manifest could hold.
var ErrLargePage = errors.New("larger than the limit")

// ListMethod returns the method that lists definitions of a kind.
func ListMethod(kind manifest.Kind) string {
	if kind == manifest.KindResourceTemplate {
		return "resources/templates/list"
	}
	return kind.List() + "/list"
}

// Capability returns the name of the capability with which a server declares a kind's list.
func Capability(kind manifest.Kind) string {
	if kind == manifest.KindResourceTemplate {
		kind = manifest.KindResource
	}
	return kind.List()
}

// ResultFields returns the named members of a result. It refuses a result that is not complete.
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

// ParsePage reads the result of a list request. The cursor is nil for the last page.
func ParsePage(
	kind manifest.Kind, result jsontext.Value, stateless bool, limits manifest.Limits,
) (items jsontext.Value, cursor *string, err error) {
	// Counting bytes is much quicker than parsing a page that is too large to keep.
	if most := limits.Bytes + pageOverhead; len(result) > most && lengthWithoutSpace(result) > most {
		return nil, nil, fmt.Errorf("the listing is %w of %d bytes (max-manifest-bytes)", ErrLargePage, limits.Bytes)
	}
	// Definitions are nested as deeply in a result as in a manifest, so the same limit applies.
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
	cursor, err = ParseCursor(f["nextCursor"], stateless)
	return f[kind.List()], cursor, err
}

func lengthWithoutSpace(value []byte) int {
	n := len(value)
	for _, space := range []byte(" \t\r\n") {
		n -= bytes.Count(value, []byte{space})
	}
	return n
}

// ParseCursor returns nil at the end of a list. An empty string is the end only in the legacy era.
func ParseCursor(next jsontext.Value, stateless bool) (*string, error) {
	switch {
	case !IsSet(next), string(next) == `""` && !stateless:
		return nil, nil
	case next.Kind() != '"':
		return nil, errors.New("nextCursor must be a string")
	}
	return new(String(next)), nil
}
