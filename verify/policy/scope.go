package policy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

// A glob is a name in which "*" stands for any text. It holds the pieces between the stars.
type glob []string

func (g glob) matches(name string) bool {
	last := len(g) - 1
	rest, ok := strings.CutPrefix(name, g[0])
	if last == 0 {
		return ok && rest == ""
	}
	for i := 1; ok && i < last; i++ {
		_, rest, ok = strings.Cut(rest, g[i])
	}
	return ok && strings.HasSuffix(rest, g[last])
}

// A pattern is one entry in a list of servers, tools, prompts or resources.
type pattern struct {
	text string
	line int
	// globs holds the pattern as each URI parser reads it. Patterns for servers, tools and prompts use only the literal
	// parser.
	globs [parserCount][]glob
	// isHashed says that the text may be a portable name that ends in a hash.
	isHashed bool
}

// gatewayScheme begins a resource's URI as a gateway's clients see it: assay://PREFIX/URI.
const gatewayScheme = "assay://"

func newPattern(kind manifest.Kind, text string, line int) pattern {
	p := pattern{text: strings.TrimSpace(text), line: line}
	if kind == manifest.KindServer {
		p.text = strings.ToLower(p.text)
	}
	if kind != manifest.KindResource {
		p.globs[literal] = []glob{strings.Split(p.text, "*")}
		p.isHashed = mcp.EndsInHash(p.text)
		return p
	}
	prefix, own := "", p.text
	if after, ok := strings.CutPrefix(p.text, gatewayScheme); ok {
		_, own, _ = strings.Cut(after, "/")
		prefix = strings.TrimSuffix(p.text, own)
	}
	for parser := range parser(parserCount) {
		u := parser.parse(own)
		if parser != literal {
			u = u.foldCase()
		}
		// The text as written counts too, since a star may stand for several parts of a URI.
		for _, spelling := range slices.Compact([]string{p.text, prefix + u.String()}) {
			g := strings.Split(spelling, "*")
			for i := range g {
				g[i] = parser.unescape(g[i])
			}
			p.globs[parser] = append(p.globs[parser], g)
		}
	}
	return p
}

func (p pattern) matchesServer(server manifest.Name) bool {
	return p.globs[literal][0].matches(server.Lower())
}

// matches also accepts the prefixed name that a gateway's clients see, because people copy names from there. The
// pattern must contain the whole prefix, or "read*" would cover every tool of a server named "reader".
func (p pattern) matches(r reading) bool {
	_, short, _ := strings.Cut(string(r.Server), "/")
	short = cmp.Or(r.Prefix, short)
	prefix := short + "."
	if r.Kind == manifest.KindResource {
		prefix = gatewayScheme + short + "/"
	} else if strings.HasPrefix(p.text, short+mcp.PortableSeparator) {
		prefix = short + mcp.PortableSeparator
	} else if p.isHashed && p.text == mcp.PortableName(short, r.Name) {
		return true
	}
	names := r.names
	if strings.ContainsAny(p.text, "@?#") {
		names = slices.Concat(names, r.fullNames)
	}
	for _, g := range p.globs[r.parser] {
		for _, name := range names {
			if g.matches(name) || strings.HasPrefix(g[0], prefix) && g.matches(prefix+name) {
				return true
			}
		}
	}
	return false
}

// A scope says which servers and names a rule, a limit or a tier applies to. An empty scope covers every call.
type scope struct {
	servers []pattern
	names   map[manifest.Kind][]pattern
}

func (s scope) coversServer(server manifest.Name) bool {
	return s.servers == nil || slices.ContainsFunc(s.servers, func(p pattern) bool { return p.matchesServer(server) })
}

func (s scope) covers(r reading) bool {
	if !s.coversServer(r.Server) {
		return false
	}
	return len(s.names) == 0 || slices.ContainsFunc(s.names[r.Kind], func(p pattern) bool { return p.matches(r) })
}
