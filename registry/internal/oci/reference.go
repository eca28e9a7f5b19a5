package oci

import (
	"regexp"
	"strings"
	"sync"

	"github.com/assay-mcp/assay/signing/manifest"
)

const component = `[a-z0-9]+(?:(?:\.|_|__|-+)[a-z0-9]+)*`

var (
	repositoryGrammar = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^` + component + `/` + component + `$`) })
	// A tag that starts with "_" is an escape, and one that starts with "sha256-" lists referrers.
	tagGrammar = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]{0,127}$`) })
)

// Repository returns a server's repository: its name in lower case, if OCI's grammar allows that.
// An escaped one has three parts, and no name has.
func Repository(name manifest.Name) string {
	if repositoryGrammar().MatchString(name.Lower()) {
		return name.Lower()
	}
	return "assay/escaped/" + manifest.Sum([]byte(name.Lower())).Hex()
}

// Tag returns a release's tag: its version, if OCI's grammar allows that.
func Tag(version manifest.Version) string {
	if tagGrammar().MatchString(string(version)) && !strings.HasPrefix(string(version), "sha256-") {
		return string(version)
	}
	return "_" + manifest.Sum([]byte(version)).Hex()
}
