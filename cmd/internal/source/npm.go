package source

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/codelock"
)

type npmPackage struct {
	codelock.Workspace
	lock *manifest.Code
}

func (p npmPackage) spec() string { return p.lock.Name + "@" + p.lock.Version }

func (p npmPackage) archive(ctx context.Context) ([]byte, error) {
	if _, err := p.NPM(ctx, "pack", p.spec(), "--pack-destination", p.Dir); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(p.Dir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		if filepath.Ext(file.Name()) == ".tgz" {
			return readArchiveFile(filepath.Join(p.Dir, file.Name()))
		}
	}
	return nil, errors.New(`"npm pack" wrote no archive`)
}

// provenance asks the configured registry, as npm itself does, and not the address in the package's metadata.
func (p npmPackage) provenance(ctx context.Context) ([]byte, error) {
	advertised, err := p.NPM(ctx, "view", p.spec(), "dist.attestations.url")
	if err != nil || strings.TrimSpace(advertised) == "" {
		return nil, err
	}
	registry, err := p.registry(ctx)
	if err != nil {
		return nil, err
	}
	address := registry.JoinPath("-/npm/v1/attestations", url.PathEscape(p.spec()))
	data, err := download(ctx, address, "application/json", maxMetadataBytes)
	if err != nil {
		return nil, err
	}
	return npmProvenance(data)
}

// registry returns the registry of the package's scope, or else the default one.
func (p npmPackage) registry(ctx context.Context) (*url.URL, error) {
	keys := []string{"registry"}
	if scope, _, scoped := strings.Cut(p.lock.Name, "/"); scoped {
		keys = []string{scope + ":registry", "registry"}
	}
	for _, key := range keys {
		value, err := p.NPM(ctx, "config", "get", key)
		if err != nil {
			return nil, fmt.Errorf("%w: npm does not say which registry it uses", errUnavailable)
		}
		if u, err := url.Parse(strings.TrimSpace(value)); err == nil && u.Host != "" {
			return u, nil
		}
	}
	return nil, fmt.Errorf("%w: npm has no registry configured", errUnavailable)
}

// npmProvenance picks the provenance from a package's attestations. The other kind is signed by npm's own key, and
// names no repository.
func npmProvenance(data []byte) ([]byte, error) {
	var answer struct {
		Attestations []struct {
			PredicateType string         `json:"predicateType"`
			Bundle        jsontext.Value `json:"bundle"`
		} `json:"attestations"`
	}
	if err := json.Unmarshal(data, &answer); err != nil {
		return nil, fmt.Errorf("%w: the mirror's answer is not a list of attestations", errUnavailable)
	}
	for _, a := range answer.Attestations {
		if signing.IsProvenanceType(a.PredicateType) {
			return a.Bundle, nil
		}
	}
	return nil, nil
}
