// Package serverjson makes a copy of a signed server.json that fits the schema of 2025-12-11.
//
// The copy never launches anything that the original does not: a package or remote whose launch
// is broken is left out whole.
package serverjson

import (
	"bytes"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

const maxNotes = 20

// Fit returns the copy, and JSON pointers to the first places where it differs from the document.
// The document must be strict JSON, and ref its name and version.
func Fit(document []byte, ref manifest.Ref) (fitted jsontext.Value, mended []string, err error) {
	var n notes
	fitted = server(document, "", &n)
	if fitted == nil {
		return nil, nil, fmt.Errorf("the server.json of %s lacks its name or version", ref)
	}
	// The schema requires a description, so this adds one if the copy has none.
	if members, _ := strictjson.Members(fitted); member(members, "description") == nil {
		fitted, err = manifest.ServerJSON(fitted, ref)
	}
	return fitted, n, err
}

var server = object(fields{
	"$schema":     {optional, uri},
	"name":        {required, text},
	"version":     {required, text},
	"description": {optional, label},
	"title":       {optional, label},
	"websiteUrl":  {optional, all(uri, webURL)},
	"repository": {optional, object(fields{
		"url": {required, uri}, "source": {required, text}, "id": {optional, text}, "subfolder": {optional, text},
	})},
	"icons": {optional, validItems(object(fields{
		"src":      {required, all(uri, webURL, matching(`^.{1,255}$`))},
		"mimeType": {optional, oneOf("image/png", "image/jpeg", "image/jpg", "image/svg+xml", "image/webp")},
		"sizes":    {optional, validItems(matching(`^(\d+x\d+|any)$`))},
		"theme":    {optional, oneOf("light", "dark")},
	}))},
	"packages": {optional, validItems(serverPackage)},
	"remotes":  {optional, validItems(object(httpTransport, variables))},
	// Any other key could be mistaken for metadata from the registry.
	"_meta": {optional, object(fields{"io.modelcontextprotocol.registry/publisher-provided": {optional, anyObject}})},
})

var serverPackage = object(fields{
	"registryType": {required, text},
	"identifier":   {required, text},
	"transport": {required, either(object(fields{"type": {required, oneOf("stdio")}}),
		object(httpTransport))},
	"version":              {pinsVersion, stringThat(func(s string) bool { return s != "" && s != "latest" })},
	"registryBaseUrl":      {affectsLaunch, uri},
	"fileSha256":           {affectsLaunch, matching(`^[a-f0-9]{64}$`)},
	"runtimeHint":          {affectsLaunch, text},
	"runtimeArguments":     {affectsLaunch, allItems(argument)},
	"packageArguments":     {affectsLaunch, allItems(argument)},
	"environmentVariables": {affectsLaunch, allItems(keyValue)},
})

var httpTransport = fields{
	"type":    {required, oneOf("streamable-http", "sse")},
	"url":     {required, webURL},
	"headers": {affectsLaunch, allItems(keyValue)},
}

var input = fields{
	"description": {optional, text},
	"placeholder": {optional, text},
	"format":      {optional, oneOf("string", "number", "boolean", "filepath")},
	"value":       {affectsLaunch, asString},
	"default":     {affectsLaunch, asString},
	"choices":     {affectsLaunch, allItems(asString)},
	"isRequired":  {affectsLaunch, boolean},
	"isSecret":    {affectsLaunch, boolean},
}

var (
	variables = fields{"variables": {affectsLaunch, mapOf(object(input))}}
	named     = fields{"name": {required, text}}
	keyValue  = object(input, variables, named)

	repeated   = fields{"isRepeated": {affectsLaunch, boolean}}
	positional = fields{"type": {required, oneOf("positional")}, "valueHint": {optional, text}}
	argument   = withDefaultType(either(
		object(input, variables, repeated, named,
			fields{"type": {required, oneOf("named")}, "valueHint": {optional, text}}),
		object(input, variables, repeated, positional, fields{"value": {required, asString}}),
		object(input, variables, repeated, positional, fields{"valueHint": {required, text}}),
	))
)

// A shape returns a value as it may be served, or nil if it cannot be repaired.
type shape func(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value

// notes lists the places that were changed or left out.
type notes []string

func (n *notes) add(at jsontext.Pointer) {
	if len(*n) < maxNotes {
		*n = append(*n, string(at))
	}
}

// try applies the shape. If the whole value is left out, it drops the notes about places inside it.
func (s shape) try(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
	before := len(*n)
	value = s(value, at, n)
	if value == nil {
		*n = (*n)[:before]
	}
	return value
}

// A need says what happens to an object when one of its members is invalid.
type need int

const (
	// An optional member is left out.
	optional need = iota
	// An affectsLaunch member is left out only if it is blank. Otherwise the object would launch something
	// else without it, so the whole object is invalid.
	affectsLaunch
	// A pinsVersion member is like affectsLaunch, except that "latest" counts as blank.
	pinsVersion
	// A required member must be present and valid.
	required
)

func (n need) mayOmit(value jsontext.Value) bool {
	return n == optional || n != required && blank(value) ||
		n == pinsVersion && oneOf("latest")(value, "", nil) != nil
}

func blank(value []byte) bool {
	return len(value) == 0 || string(value) == `""` || string(value) == "null"
}

type field struct {
	need  need
	shape shape
}

type fields map[string]field

// object leaves out unknown members, because a reader that ignores case could mistake one for a known member.
// If two parts have the same key, the later one is used.
func object(parts ...fields) shape {
	known := fields{}
	for _, part := range parts {
		maps.Copy(known, part)
	}
	return func(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
		members, err := strictjson.Members(value)
		if err != nil {
			return nil
		}
		for key, f := range known {
			if f.need == required && member(members, key) == nil {
				return nil
			}
		}
		var kept []strictjson.Member
		for _, m := range members {
			var fitted jsontext.Value
			f, ok := known[m.Key]
			if ok {
				fitted = f.shape.try(m.Value, at.AppendToken(m.Key), n)
			}
			switch {
			case fitted != nil:
				kept = append(kept, strictjson.Member{Key: m.Key, Value: fitted})
			case f.need.mayOmit(m.Value):
				n.add(at.AppendToken(m.Key))
			default:
				return nil
			}
		}
		return join(kept)
	}
}

// mapOf is an object with any keys, all of whose values have one shape.
func mapOf(s shape) shape {
	return func(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
		members, err := strictjson.Members(value)
		if err != nil {
			return nil
		}
		for i, m := range members {
			members[i].Value = s(m.Value, at.AppendToken(m.Key), n)
			if members[i].Value == nil {
				return nil
			}
		}
		return join(members)
	}
}

// validItems is an array whose invalid items are left out. allItems is an array that is invalid if any item is.
func validItems(item shape) shape { return array(item, false) }
func allItems(item shape) shape   { return array(item, true) }

func array(item shape, whole bool) shape {
	return func(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
		var items []jsontext.Value
		if value.Kind() != '[' || json.Unmarshal(value, &items) != nil {
			return nil
		}
		var kept [][]byte
		for i, raw := range items {
			place := at.AppendToken(strconv.Itoa(i))
			switch fitted := item.try(raw, place, n); {
			case fitted != nil:
				kept = append(kept, fitted)
			case whole:
				return nil
			default:
				n.add(place)
			}
		}
		return slices.Concat([]byte("["), bytes.Join(kept, []byte(",")), []byte("]"))
	}
}

// either takes the first shape that fits.
func either(shapes ...shape) shape {
	return func(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
		for _, s := range shapes {
			if fitted := s.try(value, at, n); fitted != nil {
				return fitted
			}
		}
		return nil
	}
}

func member(members []strictjson.Member, key string) []byte {
	if i := slices.IndexFunc(members, func(m strictjson.Member) bool { return m.Key == key }); i >= 0 {
		return members[i].Value
	}
	return nil
}

func join(members []strictjson.Member) jsontext.Value {
	size := len("{}")
	for _, m := range members {
		size += len(m.Key) + len(m.Value) + len(`"":,`)
	}
	object := append(make([]byte, 0, size), '{')
	for i, m := range members {
		if i > 0 {
			object = append(object, ',')
		}
		// The key was read from strict JSON, so it is valid UTF-8.
		object, _ = jsontext.AppendQuote(object, m.Key)
		object = append(append(object, ':'), m.Value...)
	}
	return append(object, '}')
}

const (
	maxLabel = 100
	// One publisher's nesting must not make a whole page unreadable to a client.
	maxMetaDepth = 32
)

var (
	text = stringThat(func(string) bool { return true })
	// The schema's \s is ECMAScript's, which matches more characters than Go's.
	webURL = matching(`^https?://[^\p{Z}\p{Cc}\x{FEFF}]+$`)
	// url.Parse lets through characters that RFC 3986 does not.
	uri = all(matching(`^([\w.~:/?#\[\]@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})+$`), stringThat(func(s string) bool {
		u, err := url.Parse(s)
		if err != nil || !u.IsAbs() {
			return false
		}
		_, err = netip.ParseAddr(u.Hostname())
		return !strings.Contains(u.Hostname(), ":") || err == nil && strings.HasPrefix(u.Host, "[")
	}))
)

func quote(s string) []byte {
	quoted, _ := jsontext.AppendQuote(nil, s)
	return quoted
}

func unquote(value jsontext.Value) (s string, ok bool) {
	ok = value.Kind() == '"' && json.Unmarshal(value, &s) == nil
	return s, ok
}

func stringThat(fits func(string) bool) shape {
	return func(value jsontext.Value, _ jsontext.Pointer, _ *notes) jsontext.Value {
		if s, ok := unquote(value); !ok || !fits(s) {
			return nil
		}
		return value
	}
}

func matching(expr string) shape {
	pattern := lazy.Regexp(expr)
	return stringThat(func(s string) bool { return pattern().MatchString(s) })
}

func oneOf(words ...string) shape {
	return stringThat(func(s string) bool { return slices.Contains(words, s) })
}

// all requires every one of the shapes, none of which may change the value.
func all(shapes ...shape) shape {
	return func(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
		if slices.ContainsFunc(shapes, func(s shape) bool { return s(value, at, n) == nil }) {
			return nil
		}
		return value
	}
}

func anyObject(value jsontext.Value, _ jsontext.Pointer, _ *notes) jsontext.Value {
	if value.Kind() != '{' || strictjson.Check(value, maxMetaDepth) != nil {
		return nil
	}
	return value
}

// label is a title or description, cut to the schema's length.
func label(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
	s, _ := unquote(value)
	switch runes := []rune(s); {
	case len(runes) == 0:
		return nil
	case len(runes) > maxLabel:
		n.add(at)
		return quote(string(runes[:maxLabel-1]) + "…")
	}
	return value
}

// asString is a string, or a number or boolean that is turned into one.
func asString(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
	switch value.Kind() {
	case '0', 't', 'f':
		n.add(at)
		return quote(string(value))
	}
	return text(value, at, n)
}

func boolean(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
	if s, _ := unquote(value); s == "true" || s == "false" {
		n.add(at)
		return jsontext.Value(s)
	}
	if value.Kind() != 't' && value.Kind() != 'f' {
		return nil
	}
	return value
}

// withDefaultType marks an argument with neither type nor name as positional, the only type that it can have.
// An argument with a name could have either type, and a guess would be a command that nobody signed.
func withDefaultType(argument shape) shape {
	return func(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
		members, err := strictjson.Members(value)
		if err == nil && blank(member(members, "type")) && blank(member(members, "name")) {
			members = slices.DeleteFunc(members, func(m strictjson.Member) bool { return m.Key == "type" })
			value = join(append(members, strictjson.Member{Key: "type", Value: quote("positional")}))
			n.add(at.AppendToken("type"))
		}
		return argument(value, at, n)
	}
}
