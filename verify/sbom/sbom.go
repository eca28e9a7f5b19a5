// Package sbom writes a release's code lock as a CycloneDX 1.6 software bill of materials. It is not supported API.
//
// A lock does not say which package needs which, so the result lists the packages without a dependency graph.
package sbom

import (
	"fmt"
	"net/url"
	"path"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
)

type document struct {
	Format      string `json:"bomFormat"`
	SpecVersion string `json:"specVersion"`
	Version     int    `json:"version"`
	Metadata    struct {
		Component component `json:"component"`
	} `json:"metadata"`
	Components []component `json:"components"`
}

type component struct {
	Type    string `json:"type"`
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	PURL    string `json:"purl,omitempty"`
	Hashes  []hash `json:"hashes,omitempty"`
}

type hash struct {
	Algorithm string `json:"alg"`
	Content   string `json:"content"`
}

// CycloneDX returns the bill of materials of a release, as JSON. One release always gives the same bytes.
func CycloneDX(m *manifest.Manifest) ([]byte, error) {
	lock, ref := m.Contents().Code, m.Ref()
	if lock == nil {
		return nil, fmt.Errorf("%s has no code lock, so its packages are not known", ref)
	}
	d := document{Format: "CycloneDX", SpecVersion: "1.6", Version: 1, Components: components(lock)}
	d.Metadata.Component = component{
		Type: "application", Name: string(ref.Name), Version: string(ref.Version),
		Hashes: []hash{{"SHA-256", m.Digest().Hex()}},
	}
	data, err := json.Marshal(d, jsontext.WithIndent("  "))
	return append(data, '\n'), err
}

func components(lock *manifest.Code) (all []component) {
	if lock.Ecosystem == manifest.OCI {
		return []component{{
			Type: "container", Name: lock.Name, Version: lock.Version, Hashes: []hash{{"SHA-256", lock.Image.Hex()}},
			PURL: purl(manifest.OCI, strings.ToLower(path.Base(lock.Name)), lock.Image.String()),
		}}
	}
	// npm may install one package at several paths, and CycloneDX allows each component only once.
	seen := map[string]bool{}
	for _, p := range lock.Packages {
		c := component{Type: "library", Name: p.Name, Version: p.Version, PURL: purl(lock.Ecosystem, p.Name, p.Version)}
		for _, h := range p.Hashes {
			algorithm, digits := h.Parts()
			c.Hashes = append(c.Hashes, hash{strings.Replace(algorithm, "sha", "SHA-", 1), digits})
		}
		if key := fmt.Sprint(c); !seen[key] {
			seen[key], all = true, append(all, c)
		}
	}
	return all
}

// purl returns a package URL. The names of the ecosystems are also their package URL types.
func purl(e manifest.Ecosystem, name, version string) string {
	return fmt.Sprintf("pkg:%s/%s@%s", e, strings.ReplaceAll(name, "@", "%40"), url.QueryEscape(version))
}
