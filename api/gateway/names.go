package gateway

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

// resourceScheme begins every URI that clients see. The server's prefix, a slash and its own URI follow.
const resourceScheme = "assay://"

// ToolNames is the form of the names of tools and prompts that clients see.
type ToolNames string

const (
	// Dotted names, such as notes.search, are the default.
	Dotted ToolNames = "dotted"
	// Portable names, such as notes__search, are for clients that refuse dots and long names.
	Portable ToolNames = "portable"
)

// UnmarshalText accepts the two forms.
func (n *ToolNames) UnmarshalText(text []byte) error {
	if form := ToolNames(text); form != Dotted && form != Portable {
		return fmt.Errorf("want %s or %s", Dotted, Portable)
	}
	*n = ToolNames(text)
	return nil
}

// Separator returns what follows a prefix.
func (n ToolNames) Separator() string {
	if n == Portable {
		return mcp.PortableSeparator
	}
	return "."
}

var aliasPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// prefixes returns the prefix of each server's names. The order of the names does not affect the choice. Servers whose
// prefixes would clash get an empty one, and the error names two of them.
func prefixes(names []manifest.Name, aliases map[manifest.Name]string) (_ []string, err error) {
	chosen, aliased := make([]string, len(names)), make([]bool, len(names))
	for i, name := range names {
		_, chosen[i], _ = strings.Cut(string(name), "/")
		for aliasFor, alias := range aliases {
			if aliasFor.Lower() == name.Lower() {
				chosen[i], aliased[i] = alias, true
			}
		}
	}
	// If two short names clash, neither is used. Otherwise a new pin could take over an old one's calls.
	for i := range clashes(chosen) {
		if !aliased[i] {
			chosen[i] = strings.NewReplacer(".", "-", "/", "_").Replace(string(names[i]))
		}
	}
	remaining := clashes(chosen)
	for i := range chosen {
		other, hasClash := remaining[i]
		if hasClash && err == nil {
			const text = "the tools of %s and %s would both begin with %q; " +
				"give one another name with --alias %[1]s=NAME"
			err = fmt.Errorf(text, names[i], names[other], chosen[i]+".")
		}
		if hasClash {
			chosen[i] = ""
		}
	}
	return chosen, err
}

// clashes maps the index of a prefix to that of another which could produce the same name, as "a" with the tool "b.c"
// and "a.b" with the tool "c" do.
func clashes(prefixes []string) map[int]int {
	starts := make([]string, len(prefixes))
	for i, prefix := range prefixes {
		starts[i] = strings.ToLower(prefix) + "."
	}
	found := map[int]int{}
	for i, start := range starts {
		for j, other := range starts {
			if i != j && strings.HasPrefix(start, other) {
				found[i], found[j] = j, i
			}
		}
	}
	return found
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

// qualify returns the name under which clients know one of the server's definitions.
func (s *server) qualify(kind manifest.Kind, name string) string {
	if isURI(kind) {
		return resourceScheme + s.prefix + "/" + name
	}
	if s.toolNames == Portable {
		return mcp.PortableName(s.prefix, name)
	}
	return s.prefix + "." + name
}

// rename qualifies the name in a definition, or the URI in a resource's contents.
func (s *server) rename(kind manifest.Kind, o mcp.Members) mcp.Members {
	return o.WithText(nameKey(kind), s.qualify(kind, o.Text(nameKey(kind))))
}

// resolve undoes [server.qualify]. It returns nil unless exactly one definition can have that name.
func (all servers) resolve(kind manifest.Kind, qualified string) (found *server, name string) {
	for _, s := range all {
		for _, own := range s.ownNames(kind, qualified) {
			if s.qualify(kind, own) != qualified {
				continue
			}
			if found != nil && (found != s || name != own) {
				return nil, ""
			}
			found, name = s, own
		}
	}
	return found, name
}

// ownNames returns the server's own names that a client's name could stand for.
func (s *server) ownNames(kind manifest.Kind, qualified string) (names []string) {
	start := s.prefix + s.toolNames.Separator()
	if isURI(kind) {
		start = s.qualify(kind, "")
	}
	if name, ok := strings.CutPrefix(qualified, start); ok {
		return []string{name}
	}
	if s.toolNames == Portable && s.guard != nil && !isURI(kind) && mcp.EndsInHash(qualified) {
		for _, d := range s.guard.Signed().Definitions {
			if d.Kind == kind {
				names = append(names, d.Name)
			}
		}
	}
	return names
}
