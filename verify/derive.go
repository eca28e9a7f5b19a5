package verify

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/verify/lock"
)

// maxObstacles bounds the message about a document that spells out no launch.
const maxObstacles = 4

// DeriveLaunch returns the launch that a server.json spells out, or says why there is none. Nobody
// has vouched for the document, so the launch gets the given variables and headers, and none that
// the document names. A package comes before a remote, unless there are headers.
func DeriveLaunch(server []byte, env []string, headers []lock.Header) (lock.Launch, error) {
	var s sources
	if json.Unmarshal(server, &s) != nil {
		return lock.Launch{}, errors.New("its packages or remotes do not follow the server.json schema")
	}
	for i := range s.Packages {
		s.Packages[i].Environment = nil
	}
	l, err := s.derive(env)
	if remote, _ := (sources{Remotes: s.Remotes}).derive(nil); len(headers) > 0 && !remote.IsZero() {
		l = remote
	}
	if l.IsZero() {
		return l, cmp.Or(err, s.obstacles())
	}
	if l.Headers = headers; l.URL != "" {
		l.Env = env
	}
	return l, l.Check()
}

func (s sources) obstacles() error {
	var reasons []string
	for _, p := range s.Packages {
		reasons = append(reasons, p.obstacle())
	}
	for _, r := range s.Remotes {
		switch {
		case r.Type != "streamable-http":
			reasons = append(reasons, fmt.Sprintf("its remote speaks %.40q, and only streamable-http can be captured", r.Type))
		case r.URL == "":
			reasons = append(reasons, "its remote has no URL")
		default:
			reasons = append(reasons, fmt.Sprintf("its remote %.200q has a variable that only you can fill", r.URL))
		}
	}
	if reasons = slices.Compact(reasons); len(reasons) == 0 {
		reasons = []string{"it names no package and no remote"}
	}
	return fmt.Errorf("%s; import it alone, with -- COMMAND or --url URL", strings.Join(reasons[:min(len(reasons), maxObstacles)], "; "))
}

func (p serverPackage) obstacle() string {
	switch {
	case !slices.Contains([]string{"npm", "pypi", "oci"}, p.RegistryType):
		return fmt.Sprintf("its package has the registryType %.40q, and a command is derived only for npm, pypi and oci", p.RegistryType)
	case cmp.Or(p.Transport.Type, "stdio") != "stdio":
		return fmt.Sprintf("its package serves %.40q instead of stdio, so it has to be started by hand", p.Transport.Type)
	case p.RegistryType == "oci":
		return fmt.Sprintf("its image %.200q has no digest, and no tag that names one version", p.Identifier)
	case !packageName().MatchString(p.Identifier):
		return fmt.Sprintf("its identifier %.200q is not the plain name of a package", p.Identifier)
	}
	return fmt.Sprintf("its package has the version %.80q, and a command needs one exact version as %s spells it, such as 1.4.0", p.Version, p.RegistryType)
}

// MoveLaunch returns a launch of one server.json as a launch of a later one: the same URL, or the
// same package with the same arguments at its new version. It returns false if either document
// lacks that remote or package.
func MoveLaunch(before, after []byte, l lock.Launch) (lock.Launch, bool) {
	var earlier, later sources
	if json.Unmarshal(before, &earlier) != nil || json.Unmarshal(after, &later) != nil {
		return lock.Launch{}, false
	}
	if l.URL != "" {
		return l, earlier.serves(l.URL) && later.serves(l.URL)
	}
	was, _, ok := earlier.runs(l)
	later.Packages = slices.DeleteFunc(later.Packages, func(p serverPackage) bool {
		return p.RegistryType != was.RegistryType || p.unversioned() != was.unversioned() || p.command(nil) == nil
	})
	return later.succeed(earlier, l, l), ok && len(later.Packages) > 0
}

// unversioned returns the identifier without an image's tag or digest.
func (p serverPackage) unversioned() string {
	if p.RegistryType != "oci" {
		return p.Identifier
	}
	name, _, _ := strings.Cut(p.Identifier, "@")
	if colon := strings.LastIndex(name, ":"); colon > strings.LastIndex(name, "/") {
		return name[:colon]
	}
	return name
}
