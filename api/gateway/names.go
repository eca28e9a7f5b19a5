package gateway

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
)

// resourceScheme begins every URI, which goes on with a server's prefix, a slash and its own URI.
const resourceScheme = "assay://"

// prefixes returns what stands before each server's names. It depends on the set of names alone.
func prefixes(names []manifest.Name, aliases map[manifest.Name]string) ([]string, error) {
	short := make([]string, len(names))
	for i, name := range names {
		_, short[i], _ = strings.Cut(string(name), "/")
	}
	chosen, grammar := map[int]bool{}, regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	for name, alias := range aliases {
		i := slices.IndexFunc(names, func(n manifest.Name) bool { return n.Lower() == name.Lower() })
		switch {
		case i < 0:
			return nil, fmt.Errorf("the alias %q is for %s, which is not pinned", alias, name)
		case chosen[i]:
			return nil, fmt.Errorf("%s has two aliases", names[i])
		case !grammar.MatchString(alias):
			return nil, fmt.Errorf("the alias %.80q is not 1 to 64 letters, digits, hyphens and underscores", alias)
		}
		short[i], chosen[i] = alias, true
	}
	// Neither of two rivals keeps the short name, or a new pin could take over an old one's calls.
	all := slices.Clone(short)
	for i, name := range names {
		if !chosen[i] && rival(short, i) >= 0 {
			all[i] = strings.NewReplacer(".", "-", "/", "_").Replace(string(name))
		}
	}
	for i := range all {
		if j := rival(all, i); j >= 0 {
			return nil, fmt.Errorf("the tools of %s and %s would both begin with %q; give one another name with --alias %[1]s=NAME", names[i], names[j], all[i]+".")
		}
	}
	return all, nil
}

// rival finds a prefix that could give the same name: "a" with the tool "b.c", and "a.b" with "c".
func rival(all []string, i int) int {
	mine := strings.ToLower(all[i]) + "."
	for j, other := range all {
		if other = strings.ToLower(other) + "."; j != i && (strings.HasPrefix(mine, other) || strings.HasPrefix(other, mine)) {
			return j
		}
	}
	return -1
}

func isURI(kind manifest.Kind) bool {
	return kind == manifest.KindResource || kind == manifest.KindResourceTemplate
}

// nameKey returns the member by which a client addresses a definition.
func nameKey(kind manifest.Kind) string {
	switch kind {
	case manifest.KindResource:
		return "uri"
	case manifest.KindResourceTemplate:
		return "uriTemplate"
	}
	return "name"
}

// qualify returns the name under which clients know something of this server.
func (s *server) qualify(kind manifest.Kind, name string) string {
	if isURI(kind) {
		return resourceScheme + s.prefix + "/" + name
	}
	return s.prefix + "." + name
}

// rename qualifies the name in a definition, or the URI in a resource's contents.
func (s *server) rename(kind manifest.Kind, o object) object {
	return o.withText(nameKey(kind), s.qualify(kind, o.text(nameKey(kind))))
}

// resolve undoes [server.qualify]. At most one prefix fits.
func (g *Gateway) resolve(kind manifest.Kind, qualified string) (*server, string) {
	for _, s := range g.servers {
		if name, ok := strings.CutPrefix(qualified, s.qualify(kind, "")); ok {
			return s, name
		}
	}
	return nil, ""
}
