package policy

import (
	"encoding/hex"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/assay-mcp/assay/signing/manifest"
)

// readings returns c, and for a resource whose URI a server may tidy before it looks, that call too.
func (c Call) readings() []Call {
	all := []Call{c}
	if c.Kind == manifest.KindResource {
		if c.Name = normalURI(c.Name); c.Name != all[0].Name {
			all = append(all, c)
		}
	}
	return all
}

// normalURI does what RFC 3986 calls normalization, and what a browser's parser adds to it. The
// official servers for TypeScript read a URI with such a parser.
func normalURI(uri string) string {
	uri = strings.NewReplacer("\t", "", "\r", "", "\n", "").Replace(strings.TrimFunc(uri, func(r rune) bool { return r <= ' ' }))
	scheme, rest, ok := strings.Cut(normalEscapes(uri, isUnreserved), ":")
	if !ok || strings.ContainsAny(scheme, "/?#") {
		return uri
	}
	var authority, query string
	if i := strings.IndexAny(rest, "?#"); i >= 0 {
		rest, query = rest[:i], rest[i:]
	}
	scheme = strings.ToLower(scheme)
	slashes := strings.NewReplacer(`\`, "/", "%2F", "/", "%5C", "/")
	if isWeb(scheme) {
		rest = "//" + strings.TrimLeft(strings.ReplaceAll(rest, `\`, "/"), "/")
	} else if scheme == "file" {
		rest = slashes.Replace(rest)
	}
	if after, ok := strings.CutPrefix(rest, "//"); ok {
		name, _, _ := strings.Cut(after, "/")
		authority, rest = "//"+name, after[len(name):]
	}
	if scheme == "file" {
		if authority, rest = strings.ToLower(authority), "/"+rest; authority == "" || authority == "//localhost" {
			authority = "//"
		}
	} else if isWeb(scheme) {
		authority = strings.ToLower(authority)
	}
	// An escaped slash is part of a name, unless it hides a step up.
	if plain := slashes.Replace(rest); scheme == "file" || slices.ContainsFunc(strings.Split(plain, "/"), func(s string) bool { return s == "." || s == ".." }) {
		if rest = path.Clean(plain); strings.HasSuffix(plain, "/") && rest != "/" {
			rest += "/"
		}
	}
	return scheme + ":" + authority + rest + query
}

func isWeb(scheme string) bool {
	return slices.Contains([]string{"http", "https", "ws", "wss", "ftp"}, scheme)
}

func isUnreserved(r rune) bool { return isAlphanumeric(r) || strings.ContainsRune("-._~", r) }

// spelledOut is how a pattern and a URI are compared: a person writes "My Notes", and a client "My%20Notes".
func spelledOut(uri string) string {
	return normalEscapes(uri, func(r rune) bool { return isUnreserved(r) || r == ' ' || r >= utf8.RuneSelf })
}

// normalEscapes undoes the escapes of some bytes, and writes the others in upper case.
func normalEscapes(s string, undo func(rune) bool) string {
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		var b [1]byte
		if s[i] != '%' || i+2 >= len(s) {
			out = append(out, s[i])
		} else if _, err := hex.Decode(b[:], []byte(s[i+1:i+3])); err != nil {
			out = append(out, s[i])
		} else if i += 2; undo(rune(b[0])) {
			out = append(out, b[0])
		} else {
			out = append(out, strings.ToUpper(s[i-2:i+1])...)
		}
	}
	return string(out)
}
