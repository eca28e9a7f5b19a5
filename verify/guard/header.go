package guard

import (
	"bytes"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/internal/wire"
)

const keyHeader = "x-mcp-header"

var headerToken = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")

func mismatch(name string) error {
	return &failure{code: wire.CodeHeaderMismatch, text: "the header " + name + " is missing, malformed or does not match the body"}
}

// checkHeaders holds a stateless request's headers against its body, which alone decides.
func checkHeaders(r *request) error {
	if !r.modern() {
		return failf(wire.CodeInvalidParams, "_meta lacks %s", wire.MetaVersion)
	}
	if r.header.Get(wire.VersionHeader) != wire.String(r.meta[wire.MetaVersion]) {
		return mismatch(wire.VersionHeader)
	}
	if r.header.Get(wire.MethodHeader) != r.Method {
		return mismatch(wire.MethodHeader)
	}
	if name, routed := wire.RoutingName(r.Message); routed {
		if given, ok := wire.DecodeHeader(r.header.Get(wire.NameHeader)); !ok || given != name {
			return mismatch(wire.NameHeader)
		}
	}
	if !wire.IsSet(r.meta[keyCapabilities]) {
		return failf(wire.CodeInvalidParams, "_meta lacks %s", keyCapabilities)
	}
	return nil
}

// paramHeaders returns the headers that mirror a call's arguments, as the signed schema asks.
// A client on stdio sends none, and those of a client on HTTP must agree with the body.
func paramHeaders(r *request, tool manifest.Definition) (http.Header, error) {
	header := http.Header{}
	for name, values := range r.header {
		if strings.HasPrefix(name, wire.ParamPrefix) {
			header[name] = values
		}
	}
	if !bytes.Contains(tool.Raw, []byte(keyHeader)) {
		return header, nil
	}
	return header, mirror(r, header, wire.At(jsontext.Value(tool.Raw), "inputSchema"), r.params["arguments"])
}

// mirror recurses as deep as the schema, which the manifest's limits bound.
func mirror(r *request, header http.Header, schema, value jsontext.Value) error {
	if suffix := wire.String(wire.At(schema, keyHeader)); headerToken.MatchString(suffix) {
		name := wire.ParamPrefix + suffix
		text, wanted := headerText(value)
		if r.header != nil {
			given, ok := wire.DecodeHeader(r.header.Get(name))
			if value.Kind() == '0' {
				given, _ = headerText(jsontext.Value(given))
			}
			if present := len(r.header.Values(name)) > 0; !ok || present != wanted || given != text {
				return mismatch(name)
			}
		}
		if wanted {
			header.Set(name, wire.EncodeHeader(text))
		}
	}
	properties, _ := strictjson.Members(wire.At(schema, "properties"))
	for _, p := range properties {
		if !bytes.Contains(p.Value, []byte(keyHeader)) {
			continue
		}
		if err := mirror(r, header, p.Value, wire.At(value, p.Key)); err != nil {
			return err
		}
	}
	return nil
}

func headerText(value jsontext.Value) (string, bool) {
	switch value.Kind() {
	case '"':
		return wire.String(value), true
	case 't', 'f':
		return string(value), true
	case '0':
		n, err := strconv.ParseFloat(string(value), 64)
		return strconv.FormatFloat(n, 'f', -1, 64), err == nil
	}
	return "", false
}
