package policy

import (
	"encoding/hex"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/outbound"
)

// A parser is one of the ways in which a server may read a resource's URI. Assay cannot know which one a server uses,
// so it decides under each of them and takes the strictest decision.
type parser int

const (
	// literal changes only what cannot change the meaning, such as the case of the scheme or a default port.
	literal parser = iota
	// browser also does what a browser does, such as removing "." and ".." from the path.
	browser
	// fileSystem also treats the path as a file's: it merges slashes, and undoes the escapes that hide one.
	fileSystem

	parserCount = 3
)

// A reading is a call as one parser understands it. A call to a tool or a prompt has only the literal reading.
type reading struct {
	Call
	parser parser
	// names holds the spellings that a pattern is compared with. For a URI they omit the parts that do not select the
	// resource, such as the user and the fragment. fullNames keeps those parts, for patterns that mention them.
	names, fullNames []string
}

func (c Call) readings() []reading {
	if c.Kind != manifest.KindResource {
		return []reading{{Call: c, names: []string{c.Name}}}
	}
	sent := reading{Call: c, names: append(literal.parse(c.Name).spellings(literal), literal.unescape(c.Name))}
	return []reading{sent, browser.read(c), fileSystem.read(c)}
}

func (p parser) read(c Call) reading {
	full := p.parse(c.Name)
	noUser, noSuffix := full, full
	noUser.user, noSuffix.fragment = "", ""
	if full.query == "?" || full.scheme == "file" {
		noSuffix.query = ""
	}
	bare := noSuffix
	bare.user = ""
	r := reading{Call: c, parser: p, names: bare.spellings(p)}
	if bare != full {
		r.fullNames = slices.Concat(full.spellings(p), noUser.spellings(p), noSuffix.spellings(p))
	}
	r.Name = bare.String()
	if !isWeb(full.scheme) && full.scheme != "file" {
		// A server's own scheme may give any part a meaning.
		r.Name, r.names, r.fullNames = full.String(), append(r.names, r.fullNames...), nil
	}
	return r
}

// A uri has the parts of a URI or of a pattern, each with its delimiter. Text without a scheme is all path.
// net/url cannot be used, since it refuses much that servers accept, and patterns have stars anywhere.
type uri struct {
	scheme, slashes, user, host, port, path, query, fragment string
}

func (u uri) String() string {
	if u.scheme == "" {
		return u.path
	}
	return u.scheme + ":" + u.slashes + u.user + u.host + u.port + u.path + u.query + u.fragment
}

var defaultPorts = map[string]string{"http": ":80", "https": ":443", "ws": ":80", "wss": ":443", "ftp": ":21"}

func isWeb(scheme string) bool { return defaultPorts[scheme] != "" }

func trimControls(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return r <= ' ' })
}

func dropLineBreaks(text string) string {
	return strings.NewReplacer("\t", "", "\r", "", "\n", "").Replace(text)
}

func (p parser) parse(text string) (u uri) {
	if p != literal {
		text = normalEscapes(dropLineBreaks(trimControls(text)), isUnreserved)
	}
	scheme, rest, ok := strings.Cut(text, ":")
	if !ok || scheme == "" || strings.ContainsAny(scheme, "/?#") {
		return uri{path: text}
	}
	u.scheme = strings.ToLower(scheme)
	rest, u.fragment = cutBefore(rest, "#")
	rest, u.query = cutBefore(rest, "?")
	switch {
	case p == literal:
	case isWeb(u.scheme):
		rest = "//" + strings.TrimLeft(strings.ReplaceAll(rest, `\`, "/"), "/")
	case u.scheme == "file" && p == fileSystem:
		rest = plainSlashes(rest)
	case u.scheme == "file":
		rest = strings.ReplaceAll(rest, `\`, "/")
	}
	u.path = rest
	if after, ok := strings.CutPrefix(rest, "//"); ok {
		var authority string
		authority, u.path = cutBefore(after, "/")
		u.setAuthority(authority)
	}
	if isWeb(u.scheme) && u.slashes != "" && u.path == "" && !strings.HasSuffix(u.host+u.port, "*") {
		u.path = "/"
	}
	if p != literal {
		u.normalizeHost()
		u.normalizePath(p)
	}
	return u
}

// cutBefore splits text at a delimiter, which stays with the second part.
func cutBefore(text, delimiter string) (first, second string) {
	first = before(text, delimiter)
	return first, text[len(first):]
}

func (u *uri) setAuthority(authority string) {
	at := strings.LastIndex(authority, "@") + 1
	u.slashes, u.user, u.host = "//", authority[:at], authority[at:]
	if i := strings.LastIndex(u.host, ":"); i >= 0 && strings.Trim(u.host[i+1:], "0123456789*") == "" {
		u.host, u.port = u.host[:i], u.host[i:]
	}
	if !isWeb(u.scheme) {
		return
	}
	u.host = strings.ToLower(u.host)
	if digits := strings.TrimLeft(u.port, ":0"); digits != "" {
		u.port = ":" + digits
	}
	if u.port == ":" || u.port == defaultPorts[u.scheme] {
		u.port = ""
	}
}

func (u *uri) normalizeHost() {
	if u.scheme == "file" {
		u.slashes = "//"
		u.path = "/" + strings.TrimPrefix(u.path, "/")
		u.host = normalHostPattern(u.host)
		if u.host == "localhost" {
			u.host = ""
		}
	} else if isWeb(u.scheme) {
		u.host = normalHostPattern(u.host)
	}
}

// normalHostPattern is [outbound.NormalHost] for the host part of a URI or of a pattern, which may contain stars.
func normalHostPattern(host string) string {
	host = unescape(host)
	if normal, ok := outbound.NormalHost(strings.Trim(host, "[]")); ok && strings.Contains(normal, ":") {
		return "[" + normal + "]"
	} else if ok {
		return normal
	}
	labels := strings.Split(strings.TrimSuffix(strings.ToLower(host), "."), ".")
	for i, label := range labels {
		// A label of digits would be taken for a whole address.
		if normal, ok := outbound.NormalHost(label); ok && !strings.Contains(normal, ".") {
			labels[i] = normal
		}
	}
	return strings.Join(labels, ".")
}

func plainSlashes(text string) string {
	return strings.NewReplacer(`\`, "/", "%2F", "/", "%5C", "/").Replace(text)
}

func (u *uri) normalizePath(p parser) {
	if p == browser {
		u.path = removeDotSegments(u.path)
		return
	}
	// Many web servers decode an escaped slash before they route. In a server's own scheme it is part of a name,
	// unless decoding it reveals a "." or ".." segment.
	plain, isDots := plainSlashes(u.path), func(s string) bool { return s == "." || s == ".." }
	if plain != u.path && isWeb(u.scheme) || slices.ContainsFunc(strings.Split(plain, "/"), isDots) {
		u.path = plain
	} else if u.path == "" || u.scheme != "file" && !isWeb(u.scheme) {
		return
	}
	folder := strings.HasSuffix(u.path, "/")
	u.path = path.Clean(u.path)
	if folder && u.path != "/" {
		u.path += "/"
	}
}

// removeDotSegments follows RFC 3986. Unlike [path.Clean], it counts an empty segment as one that ".." removes.
func removeDotSegments(text string) string {
	if !strings.HasPrefix(text, "/") {
		return text
	}
	var kept []string
	segments := strings.Split(text[1:], "/")
	for i, segment := range segments {
		if segment == ".." && len(kept) > 0 {
			kept = kept[:len(kept)-1]
		}
		if segment != "." && segment != ".." {
			kept = append(kept, segment)
		} else if i == len(segments)-1 {
			kept = append(kept, "")
		}
	}
	return "/" + strings.Join(kept, "/")
}

// spellings returns the texts that stand for u when it is compared with a pattern.
func (u uri) spellings(p parser) []string {
	all := []uri{u}
	if folded := u.foldCase(); p != literal && folded != u {
		all = append(all, folded)
	}
	if isWeb(u.scheme) && u.slashes != "" && u.port == "" {
		// A pattern such as https://wiki.example:*/hr needs the default port spelled out.
		u.port = defaultPorts[u.scheme]
		all = append(all, u)
	}
	var texts []string
	for _, one := range all {
		texts = append(texts, p.unescape(one.String()))
	}
	return texts
}

// foldCase puts the host of any scheme, and a Windows drive letter, in lower case.
func (u uri) foldCase() uri {
	u.host = strings.ToLower(u.host)
	for _, colon := range []string{":", "%3A", "|"} {
		if u.scheme == "file" && len(u.path) > 2 && strings.HasPrefix(u.path[2:], colon) {
			u.path = strings.ToLower(u.path[:2]) + ":" + u.path[2+len(colon):]
		}
	}
	return u
}

// unescape returns the form in which a pattern and a URI are compared: a person writes "My Notes", and a client
// sends "My%20Notes". An escape stays if it could change where a part of the URI ends.
func (p parser) unescape(text string) string {
	if p == literal {
		const reserved = `%\:/?#[]@!$&'()*+,;=`
		return normalEscapes(text, func(r rune) bool { return r >= ' ' && !strings.ContainsRune(reserved, r) })
	}
	return norm.NFC.String(normalEscapes(text, func(r rune) bool { return !strings.ContainsRune(`%\/?#`, r) }))
}

func isUnreserved(r rune) bool { return isAlphanumeric(r) || strings.ContainsRune("-._~", r) }

// normalEscapes decodes each percent escape whose byte undo accepts, and writes the other escapes in upper case.
func normalEscapes(s string, undo func(rune) bool) string {
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		var b [1]byte
		isEscape := s[i] == '%' && i+2 < len(s)
		if isEscape {
			_, err := hex.Decode(b[:], []byte(s[i+1:i+3]))
			isEscape = err == nil
		}
		switch {
		case !isEscape:
			out = append(out, s[i])
			continue
		case undo(rune(b[0])):
			out = append(out, b[0])
		default:
			out = append(out, strings.ToUpper(s[i:i+3])...)
		}
		i += 2
	}
	return string(out)
}
