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
	"github.com/assay-mcp/assay/verify/mcp"
)

const keyHeader = "x-mcp-header"

var headerToken = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")

func mismatch(name string) error {
	return &failure{code: mcp.CodeHeaderMismatch, text: "the header " + name + " is missing, malformed or does not match the body"}
}

// checkHeaders holds a stateless request's headers against its body, which alone decides.
func checkHeaders(r *request) error {
	if !r.modern() {
		return failf(mcp.CodeInvalidParams, "_meta lacks %s", mcp.MetaVersion)
	}
	if r.header.Get(mcp.VersionHeader) != mcp.String(r.meta[mcp.MetaVersion]) {
		return mismatch(mcp.VersionHeader)
	}
	if r.header.Get(mcp.MethodHeader) != r.Method {
		return mismatch(mcp.MethodHeader)
	}
	if name, routed := mcp.RoutingName(r.Message); routed {
		if given, ok := mcp.DecodeHeader(r.header.Get(mcp.NameHeader)); !ok || given != name {
			return mismatch(mcp.NameHeader)
		}
	}
	if !mcp.IsSet(r.meta[keyCapabilities]) {
		return failf(mcp.CodeInvalidParams, "_meta lacks %s", keyCapabilities)
	}
	return nil
}

// paramHeaders returns the headers that mirror a call's arguments, as the signed schema asks.
// A client on stdio sends none, and those of a client on HTTP must agree with the body.
func paramHeaders(r *request, tool manifest.Definition) (http.Header, error) {
	header := http.Header{}
	for name, values := range r.header {
		if strings.HasPrefix(name, mcp.ParamPrefix) {
			header[name] = values
		}
	}
	if !bytes.Contains(tool.Raw, []byte(keyHeader)) {
		return header, nil
	}
	return header, mirror(r, header, mcp.At(jsontext.Value(tool.Raw), "inputSchema"), r.params["arguments"])
}

// mirror recurses as deep as the schema, which the manifest's limits bound.
func mirror(r *request, header http.Header, schema, value jsontext.Value) error {
	if suffix := mcp.String(mcp.At(schema, keyHeader)); headerToken.MatchString(suffix) {
		name := mcp.ParamPrefix + suffix
		text, wanted := headerText(value)
		if r.header != nil {
			given, ok := mcp.DecodeHeader(r.header.Get(name))
			if value.Kind() == '0' {
				given, _ = headerText(jsontext.Value(given))
			}
			if present := len(r.header.Values(name)) > 0; !ok || present != wanted || given != text {
				return mismatch(name)
			}
		}
		if wanted {
			header.Set(name, mcp.EncodeHeader(text))
		}
	}
	properties, _ := strictjson.Members(mcp.At(schema, "properties"))
	for _, p := range properties {
		if !bytes.Contains(p.Value, []byte(keyHeader)) {
			continue
		}
		if err := mirror(r, header, p.Value, mcp.At(value, p.Key)); err != nil {
			return err
		}
	}
	return nil
}

func headerText(value jsontext.Value) (string, bool) {
	switch value.Kind() {
	case '"':
		return mcp.String(value), true
	case 't', 'f':
		return string(value), true
	case '0':
		n, err := strconv.ParseFloat(string(value), 64)
		return strconv.FormatFloat(n, 'f', -1, 64), err == nil
	}
	return "", false
}
