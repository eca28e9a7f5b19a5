package serverjson

import (
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
)

const (
	maxLabel = 100
	// One publisher's nesting must not make a whole page unreadable to a client.
	maxMetaDepth = 32
)

var (
	text = stringThat(func(string) bool { return true })
	// The schema's \s is ECMAScript's, which has more in it than Go's.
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
	pattern := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
	return stringThat(func(s string) bool { return pattern().MatchString(s) })
}

func oneOf(words ...string) shape {
	return stringThat(func(s string) bool { return slices.Contains(words, s) })
}

// all is for shapes that check and never mend.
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

// spelled is a string, or a number or boolean as a command line would spell it.
func spelled(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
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

// typed calls an argument with neither type nor name positional, which is all that it can be.
// One with a name could be either, and a guess would be a command that nobody signed.
func typed(argument shape) shape {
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
