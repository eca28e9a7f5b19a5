package launch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
)

// maxVersionBytes is below npm's limit, past which it reads a version as a tag.
const maxVersionBytes = 128

// These patterns keep a publisher's text from becoming an option, a URL, a range or a file on a command line.
var (
	npmName = lazy.Regexp(`^(@[A-Za-z0-9][\w.-]*/)?[A-Za-z0-9][\w.-]*$`)
	// npm reads a number above 2^53 as a tag.
	npmVersion = lazy.Regexp(`^v?(\d{1,15}\.\d{1,15}\.\d{1,15})(-` + semverWords + `)?(?:\+` + semverWords + `)?$`)
	pypiName   = lazy.Regexp(`^[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?$`)
	// This is PEP 440. The groups are the epoch, release, prerelease, post-release, development and local parts.
	pypiVersion = lazy.Regexp(`(?i)^v?(\d+!)?(\d+(?:\.\d+)*)([-_.]?(?:alpha|a|beta|b|preview|pre|c|rc)[-_.]?\d*)?` +
		`(-\d+|[-_.]?(?:post|rev|r)[-_.]?\d*)?([-_.]?dev[-_.]?\d*)?(\+[a-z0-9]+(?:[-_.][a-z0-9]+)*)?$`)
	otherVersion = lazy.Regexp(`^v?\d+(\.\d+){1,3}(-` + semverWords + `)?(\+` + semverWords + `)?$`)
	// npm and uv take what ends like this for a local file. Some versions of npm allow any character in "tar.gz".
	archiveName = lazy.Regexp(`(?i)\.(tgz|tar|tar.gz|whl|zip|tbz|txz|tlz|tar\.(bz2|xz|zst|lz|lzma))$`)

	imageName   = lazy.Regexp(`^[A-Za-z0-9][\w.-]*(:\d+)?(/[\w.-]+)*$`)
	imageTag    = lazy.Regexp(`^\w[\w.-]{0,127}$`)
	imageDigest = lazy.Regexp(`^sha256:[0-9a-f]{64}$`)
	// By convention, these tags move from one build to the next.
	movingTag = lazy.Regexp(`(?i)(^|[-_.])latest($|[-_.])|\d\.x($|[-_.])|` +
		`^(stable|main|master|edge|nightly|next|canary|dev|develop|alpha|beta|lts|current)$`)

	leadingZeros = lazy.Regexp(`(^|[.!+])0+(\d+)\b`)
	separators   = lazy.Regexp(`[-_.]+`)
)

const (
	semverWords = `[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*`
	dockerHub   = "docker.io"
)

// A PackageVersion is one version of one package, in a normal form: spellings that a registry treats as equal give
// equal values. Use [PackageVersion.Same] to compare two, because an image has both a tag and a digest.
type PackageVersion struct {
	Registry Registry
	// Name includes the host of an image.
	Name string
	// Version is the tag of an image, and may be empty if there is a digest.
	Version string
	// Digest is that of an image or a downloaded file, if the document gives one.
	Digest string
}

// Versions returns the package versions that the document runs, each once, including those that are not exact.
func (d Document) Versions() []PackageVersion {
	var versions []PackageVersion
	seen := map[PackageVersion]bool{}
	for _, p := range d.Packages {
		if v := p.PackageVersion(); p.Identifier != "" && !seen[v] {
			seen[v] = true
			versions = append(versions, v)
		}
	}
	return versions
}

// PackageVersion returns the version that the package runs.
func (p Package) PackageVersion() PackageVersion {
	switch p.Registry {
	case OCI:
		return p.image().normalized()
	case NPM, PyPI:
		return normalize(p.Registry, p.Identifier, p.Version)
	}
	v := PackageVersion{Registry: p.Registry, Name: strings.ToLower(p.Identifier), Version: strings.ToLower(p.Version)}
	if strings.Contains(p.Identifier, "://") {
		// The URL alone says what is downloaded.
		v.Name, v.Version = p.Identifier, ""
	}
	if p.FileSHA256 != "" {
		v.Digest = "sha256:" + strings.ToLower(p.FileSHA256)
	}
	return v
}

// Same reports whether both run the same code. Digests decide if both have one, and names and versions otherwise.
func (v PackageVersion) Same(other PackageVersion) bool {
	if v.Digest != "" && other.Digest != "" {
		return v.Digest == other.Digest
	}
	return v.SamePackage(other) && v.Version == other.Version
}

// SamePackage reports whether both are versions of one package.
func (v PackageVersion) SamePackage(other PackageVersion) bool {
	return v.Registry == other.Registry && v.Name == other.Name
}

// String returns a text such as "npm:notes@1.0.0". It comes from a document, so it is untrusted.
func (v PackageVersion) String() string {
	if v.Registry == OCI {
		return "oci:" + image{v.Name, v.Version, v.Digest}.String()
	}
	return string(v.Registry) + ":" + join(v.Name, "@", v.Version)
}

func join(text, separator, optional string) string {
	if optional == "" {
		return text
	}
	return text + separator + optional
}

// normalize is for npm and PyPI. It leaves a version that is not exact as it is.
func normalize(registry Registry, name, version string) PackageVersion {
	if registry == NPM {
		// npm ignores the build metadata.
		if parts := npmVersion().FindStringSubmatch(strings.TrimLeft(version, "= ")); parts != nil {
			version = withoutLeadingZeros(parts[1]) + parts[2]
		}
		return PackageVersion{Registry: NPM, Name: name, Version: version}
	}
	if parts := pypiVersion().FindStringSubmatch(strings.ToLower(version)); parts != nil {
		release := strings.TrimPrefix(withoutLeadingZeros(parts[1]+parts[2]), "0!")
		for strings.HasSuffix(release, ".0") {
			release = strings.TrimSuffix(release, ".0")
		}
		// 1, 1.0 and 1.0.0 are one version, and people know it best by the last spelling.
		release += strings.Repeat(".0", max(0, 2-strings.Count(release, ".")))
		local := withoutLeadingZeros(separators().ReplaceAllString(parts[6], "."))
		version = release + pypiSuffix(parts[3]) + pypiSuffix(parts[4]) + pypiSuffix(parts[5]) + local
	}
	name = separators().ReplaceAllString(strings.ToLower(name), "-")
	return PackageVersion{Registry: PyPI, Name: name, Version: version}
}

func withoutLeadingZeros(version string) string {
	return leadingZeros().ReplaceAllString(version, "$1$2")
}

var pypiLabels = map[string]string{
	"a": "a", "alpha": "a", "b": "b", "beta": "b", "rc": "rc", "c": "rc", "pre": "rc", "preview": "rc",
	"": ".post", "post": ".post", "rev": ".post", "r": ".post", "dev": ".dev",
}

// pypiSuffix returns the normal spelling of a part such as "-Alpha.01".
func pypiSuffix(part string) string {
	if part == "" {
		return ""
	}
	part = separators().ReplaceAllString(part, "")
	label := strings.TrimRight(part, "0123456789")
	return pypiLabels[label] + cmp.Or(strings.TrimLeft(part[len(label):], "0"), "0")
}

// isExact reports whether the registry's runner reads the version as that one version. It is not for images.
func isExact(registry Registry, version string) bool {
	syntax := otherVersion
	switch registry {
	case NPM:
		syntax = npmVersion
	case PyPI:
		syntax = pypiVersion
	}
	return len(version) <= maxVersionBytes && syntax().MatchString(version) && !archiveName().MatchString(version)
}

// Spec returns the word by which a command names exactly this version, or says why there is none.
func (p Package) Spec() (string, error) {
	name, separator := npmName, "@"
	switch p.Registry {
	case NPM:
	case PyPI:
		name, separator = pypiName, "=="
	case OCI:
		i := p.image()
		if !imageName().MatchString(i.repository) {
			return "", fmt.Errorf("its identifier %.200q is not the plain name of an image", p.Identifier)
		}
		if !i.isExact() {
			return "", fmt.Errorf("its image %.200q has no digest, and no tag that names one version", p.Identifier)
		}
		return i.String(), nil
	default:
		return "", fmt.Errorf("its package has the registryType %.40q, "+
			"and a command is derived only for npm, pypi and oci", p.Registry)
	}
	if !name().MatchString(p.Identifier) || archiveName().MatchString(p.Identifier) {
		return "", fmt.Errorf("its identifier %.200q is not the plain name of a package", p.Identifier)
	}
	if !isExact(p.Registry, p.Version) {
		return "", fmt.Errorf("its package has the version %.80q, "+
			"and a command needs one exact version as %s spells it, such as 1.4.0", p.Version, p.Registry)
	}
	return p.Identifier + separator + p.Version, nil
}

// An image is a reference to a container image, as it was spelled.
type image struct{ repository, tag, digest string }

func parseImage(reference string) image {
	var i image
	i.repository, i.digest, _ = strings.Cut(reference, "@")
	if colon := strings.LastIndex(i.repository, ":"); colon > strings.LastIndex(i.repository, "/") {
		i.repository, i.tag = i.repository[:colon], i.repository[colon+1:]
	}
	return i
}

// image completes the identifier with the package's version and the host of its registryBaseUrl.
func (p Package) image() image {
	i := parseImage(p.Identifier)
	switch {
	case i.tag != "" || i.digest != "":
	case imageDigest().MatchString(p.Version):
		i.digest = p.Version
	default:
		i.tag = p.Version
	}
	if base := p.imageBase(); base != "" && base != dockerHub && hostOf(i.repository) == "" {
		i.repository = base + "/" + i.repository
		if hostOf(i.repository) == "" {
			// Docker would take this host for an account on its own registry.
			i.repository = ""
		}
	}
	return i
}

// imageBase returns the registryBaseUrl as the start of an image's name, or "".
func (p Package) imageBase() string {
	base := strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(p.BaseURL), "https://"), "http://")
	base = strings.TrimSuffix(strings.TrimRight(base, "/"), "/v2")
	if host, _, _ := strings.Cut(base, "/"); normalHost(host) == dockerHub {
		return dockerHub
	}
	return base
}

// hostOf returns the host at the start of an image's name, by Docker's rule, or "".
func hostOf(repository string) string {
	first, _, more := strings.Cut(repository, "/")
	if more && (strings.ContainsAny(first, ".:") || first == "localhost" || first != strings.ToLower(first)) {
		return first
	}
	return ""
}

func normalHost(host string) string {
	host = strings.TrimSuffix(strings.ToLower(host), ":443")
	aliases := []string{"index.docker.io", "registry-1.docker.io", "registry.hub.docker.com", "hub.docker.com"}
	if slices.Contains(aliases, host) {
		return dockerHub
	}
	return host
}

func (i image) String() string { return join(join(i.repository, ":", i.tag), "@", i.digest) }

func (i image) isExact() bool {
	if i.digest != "" {
		return imageDigest().MatchString(i.digest) && (i.tag == "" || imageTag().MatchString(i.tag))
	}
	return imageTag().MatchString(i.tag) && !movingTag().MatchString(i.tag)
}

func (i image) normalized() PackageVersion {
	host, path := dockerHub, i.repository
	if spelled := hostOf(path); spelled != "" {
		host, path = normalHost(spelled), path[len(spelled)+1:]
	}
	if host == dockerHub && !strings.Contains(path, "/") {
		path = "library/" + path
	}
	if i.digest == "" {
		i.tag = cmp.Or(i.tag, "latest")
	}
	return PackageVersion{Registry: OCI, Name: host + "/" + path, Version: i.tag, Digest: i.digest}
}

var datedVersion = lazy.Regexp(`[-.]\d{14}$`)

// isDated reports whether a release's version is a dated one, such as 1.4.1-20260302091500, and so not its package's.
func isDated(version string) bool { return datedVersion().MatchString(version) }

// PackageBeside returns the package version to show beside a release's version, such as "npm:notes@1.4.0". That is
// needed only for a dated version, so it is empty for any other. It is untrusted text.
func PackageBeside(version string, server []byte) string {
	if !isDated(version) {
		return ""
	}
	d, _ := Parse(server)
	if versions := d.Versions(); len(versions) > 0 {
		return versions[0].String()
	}
	return ""
}
