package model

import (
	"fmt"
	"strings"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/codediff"
)

// MaxProvenanceBytes bounds the provenance in a push. A real bundle has about 15 KB.
const MaxProvenanceBytes = 128 << 10

// A CodeLabel says in a few words what a release runs.
type CodeLabel struct {
	Locked bool `json:"locked"`
	// Package is the server's own package with its own version, such as "npm:notes@1.0.0", if the release has one.
	Package string `json:"package,omitempty"`
	// Unknown is true if the release's manifest could not be read, or is not in this registry.
	Unknown bool `json:"unknown,omitzero"`
	// Permissions is nil for a release that runs unconfined.
	Permissions *manifest.Permissions `json:"permissions,omitzero"`
}

// Brief is the label with its confinement, for one cell of a table.
func (l CodeLabel) Brief() string { return strings.TrimSuffix(l.String()+"; "+l.Confinement(), "; ") }

// Confinement says in a word or two whether the release has permissions. It is empty if that is unknown.
func (l CodeLabel) Confinement() string {
	switch {
	case l.Unknown:
		return ""
	case l.Permissions == nil:
		return l.Permissions.String()
	}
	return "confined"
}

func (l CodeLabel) String() string {
	switch {
	case l.Unknown:
		return "unknown code"
	case l.Locked:
		return l.Package
	case l.Package != "":
		return l.Package + ", not locked"
	}
	return "not locked"
}

// Labels has the labels of the releases in a result, by their digests.
type Labels map[manifest.Digest]CodeLabel

// Beside returns the text to put at the end of a line about a release. It is empty if the release has no label.
func (l Labels) Beside(release Release) string {
	if label, ok := l[release.Digest]; ok {
		return " (" + label.Brief() + ")"
	}
	return ""
}

// A CodeReview is what a reviewer reads about a release's code.
type CodeReview struct {
	CodeLabel
	// Summary describes the lock, or says that there is none.
	Summary string `json:"summary"`
	// Provenance and Advisories are set only if the release locks packages. Advisories says what they were checked
	// against. The advisories themselves are among the review's findings.
	Provenance *Provenance `json:"provenance,omitempty"`
	Advisories string      `json:"advisories,omitempty"`
	// Changes is empty if the lock is that of the previous release, or if neither has one.
	Changes codediff.Report `json:"changes"`
}

// A ProvenanceState says whether a package's provenance has been verified.
type ProvenanceState string

// Only ProvenanceVerified proves anything. ProvenanceUnchecked means that the registry has no trusted root.
const (
	ProvenanceNone      ProvenanceState = "none"
	ProvenanceUnchecked ProvenanceState = "unchecked"
	ProvenanceInvalid   ProvenanceState = "invalid"
	ProvenanceVerified  ProvenanceState = "verified"
)

// Provenance says where the server's own package was built.
type Provenance struct {
	State ProvenanceState `json:"state"`
	// Build is set only if the provenance is verified, and Claimed only if it is unchecked.
	Build   *signing.Build `json:"build,omitempty"`
	Claimed *signing.Build `json:"claimed,omitempty"`
	// Problem says why it is invalid.
	Problem string `json:"problem,omitempty"`
}

func (p Provenance) String() string {
	switch {
	case p.State == ProvenanceVerified && p.Build != nil:
		text := fmt.Sprintf("verified: built from %s by %s", p.Build.Repository, p.Build.Workflow)
		if p.Build.Commit != "" {
			text += ", at the commit " + p.Build.Commit
		}
		return text
	case p.State == ProvenanceUnchecked:
		return "not checked: an attestation came with the submission, but this registry has no Sigstore trusted root"
	case p.State == ProvenanceInvalid:
		return "invalid: " + p.Problem
	}
	return "none came with the submission"
}

// An Archive is that of a release's own package.
type Archive struct {
	Data []byte `json:"archive"`
}

// A PackageQuery names a package, and perhaps one version of it. Its text form is ECOSYSTEM:NAME[@VERSION].
type PackageQuery struct {
	Ecosystem     manifest.Ecosystem
	Name, Version string
}

// maxPackageQueryBytes is several times the length of any real name and version.
const maxPackageQueryBytes = 1000

// UnmarshalText also accepts "pypi:NAME==VERSION" and "oci:NAME:TAG". It refuses a range of versions.
func (q *PackageQuery) UnmarshalText(data []byte) error {
	text := strings.TrimSpace(string(data))
	ecosystem, rest, _ := strings.Cut(text, ":")
	*q = PackageQuery{Ecosystem: manifest.Ecosystem(strings.ToLower(ecosystem)), Name: rest}
	separator := map[manifest.Ecosystem]string{manifest.NPM: "@", manifest.PyPI: "==", manifest.OCI: ":"}[q.Ecosystem]
	versioned := false
	for _, s := range []string{"@", separator} {
		if i := strings.LastIndex(rest, s); i > 0 && !versioned {
			q.Name, q.Version, versioned = rest[:i], rest[i+len(s):], true
		}
	}
	isOdd := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune("^<>=*|,", r) }
	if separator == "" || q.Name == "" || len(text) > maxPackageQueryBytes ||
		strings.ContainsFunc(q.Name+q.Version, isOdd) || versioned && !q.hasExactVersion() {
		return fmt.Errorf("%.80q is not a package: want npm:NAME, pypi:NAME or oci:NAME, "+
			"and perhaps @ and one exact version", text)
	}
	return nil
}

func (q PackageQuery) hasExactVersion() bool {
	switch {
	case q.Version == "":
		return false
	case q.Ecosystem == manifest.OCI:
		return true
	case q.Ecosystem == manifest.NPM && (strings.Count(q.Version, ".") < 2 || strings.HasSuffix(q.Version, ".x")):
		return false
	}
	return q.Version[0] >= '0' && q.Version[0] <= '9'
}

// MarshalText returns the text form.
func (q PackageQuery) MarshalText() ([]byte, error) { return []byte(q.String()), nil }

func (q PackageQuery) String() string {
	if q.Name == "" {
		return ""
	}
	return strings.TrimSuffix(fmt.Sprintf("%s:%s@%s", q.Ecosystem, q.Name, q.Version), "@")
}

// A Use is a release whose lock has a package.
type Use struct {
	Listed
	// Versions has the versions of that package in the lock.
	Versions []string `json:"uses"`
}
