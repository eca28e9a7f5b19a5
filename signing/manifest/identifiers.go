package manifest

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/assay-mcp/assay/signing/strictjson"
)

const (
	maxNameLength    = 200
	maxVersionLength = 255
)

var (
	nameGrammar    = regexp.MustCompile(`^[a-zA-Z0-9.-]+/[a-zA-Z0-9._-]+$`)
	versionGrammar = regexp.MustCompile(`^[!-~]+$`)
)

// A Name is a server's name in the MCP registry's grammar, such as "com.acme/notes".
type Name string

// ParseName checks the grammar.
func ParseName(s string) (Name, error) {
	if len(s) > maxNameLength || !nameGrammar.MatchString(s) {
		return "", fmt.Errorf("%.80q is not a server name: "+
			"want NAMESPACE/NAME, such as com.acme/notes, in at most %d letters, digits, dots and hyphens",
			s, maxNameLength)
	}
	return Name(s), nil
}

// Namespace returns the part before the slash, in lower case.
func (n Name) Namespace() string {
	namespace, _, _ := strings.Cut(n.Lower(), "/")
	return namespace
}

// Lower returns the form in which names are compared: those that differ only in case are one name.
func (n Name) Lower() string { return strings.ToLower(string(n)) }

// UnmarshalText is [ParseName].
func (n *Name) UnmarshalText(text []byte) (err error) {
	*n, err = ParseName(string(text))
	return err
}

// A Version names one release of a server. It need not be a semantic version.
type Version string

// ParseVersion accepts visible ASCII, except "latest" and what reads as a range or a path.
func ParseVersion(s string) (Version, error) {
	switch {
	case len(s) > maxVersionLength || !versionGrammar.MatchString(s):
		return "", fmt.Errorf("%.80q is not a version: want 1 to %d ASCII characters without spaces, such as 1.4.0",
			s, maxVersionLength)
	case strings.EqualFold(s, "latest"), s == ".", s == "..", strings.ContainsAny(s[:1], "^~<>="),
		strings.ContainsAny(s, "*|"):
		return "", fmt.Errorf("%q does not name one version: give an exact one, such as 1.4.0", s)
	}
	return Version(s), nil
}

// CheckFilled fails if the version is a template's placeholder, such as ${VERSION} or {{version}}. It is for new
// releases. [ParseVersion] accepts such a version, because a registry may have stored one.
func (v Version) CheckFilled() error {
	isVariableName := strings.HasSuffix(strings.ToUpper(strings.Trim(string(v), "_@")), "VERSION") &&
		!semver.IsValid(v.prefixed())
	if strings.ContainsAny(string(v), "${}<>%") || isVariableName {
		return fmt.Errorf("the version %q is a placeholder that was never filled in; give one such as 1.4.0", v)
	}
	return nil
}

// Compare orders two semantic versions, with or without a leading "v". It returns false
// if either is of another form.
func (v Version) Compare(other Version) (order int, ok bool) {
	a, b := v.prefixed(), other.prefixed()
	if !semver.IsValid(a) || !semver.IsValid(b) {
		return 0, false
	}
	return semver.Compare(a, b), true
}

// Rank orders any two versions. A semantic version is above all others, and those are equal to each other.
func (v Version) Rank(other Version) int {
	return semver.Compare(v.prefixed(), other.prefixed())
}

// prefixed has the leading "v" that package semver needs.
func (v Version) prefixed() string { return "v" + strings.TrimPrefix(string(v), "v") }

// UnmarshalText is [ParseVersion].
func (v *Version) UnmarshalText(text []byte) (err error) {
	*v, err = ParseVersion(string(text))
	return err
}

// A Ref names a release or, without a version, a server.
type Ref struct {
	Name    Name    `json:"name"`
	Version Version `json:"version,omitempty"`
}

// ParseRef accepts NAME and NAME@VERSION.
func ParseRef(s string) (ref Ref, err error) {
	name, version, versioned := strings.Cut(s, "@")
	if ref.Name, err = ParseName(name); err == nil && versioned {
		ref.Version, err = ParseVersion(version)
	}
	return ref, err
}

func (r Ref) String() string {
	if r.Version == "" {
		return string(r.Name)
	}
	return string(r.Name) + "@" + string(r.Version)
}

// A Digest is a SHA-256 sum. Its text form is "sha256:" and 64 lower-case hex digits.
type Digest [sha256.Size]byte

// Sum returns the digest of data.
func Sum(data []byte) Digest { return sha256.Sum256(data) }

// ParseDigest accepts "sha256:" and 64 lower-case hex digits, and nothing else.
func ParseDigest(s string) (Digest, error) {
	var d Digest
	sum, _ := hex.DecodeString(strings.TrimPrefix(s, "sha256:"))
	copy(d[:], sum)
	if d.String() != s {
		return Digest{}, fmt.Errorf("%.80q is not a digest: want sha256: and 64 lower-case hex digits", s)
	}
	return d, nil
}

// Hex returns the digits alone.
func (d Digest) Hex() string { return hex.EncodeToString(d[:]) }

func (d Digest) String() string { return "sha256:" + d.Hex() }

// IsZero reports whether d is unset.
func (d Digest) IsZero() bool { return d == Digest{} }

// MarshalText returns the text form.
func (d Digest) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText is [ParseDigest].
func (d *Digest) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDigest(string(text))
	return err
}

// Resaved returns an explanation if data differs from the signed bytes only in its line ends or its encoding, and
// otherwise nil. It only explains a refusal: signed bytes are never repaired. what names the data, as in "the
// manifest".
func Resaved(what string, data []byte, signed Digest) error {
	if Sum(data) == signed {
		return nil
	}
	text := strictjson.Text(data)
	lf := bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	switch {
	case Sum(text) != signed && Sum(lf) != signed && Sum(bytes.ReplaceAll(lf, []byte("\n"), []byte("\r\n"))) != signed:
		return nil
	case !bytes.Equal(text, data):
		return fmt.Errorf("%s was saved again with a byte-order mark or as UTF-16, "+
			"probably by an editor or a PowerShell redirect", what)
	case Sum(lf) == signed:
		return fmt.Errorf("%s's line ends were changed to CRLF, probably by git", what)
	}
	return fmt.Errorf("%s's line ends were changed from CRLF to LF, probably by git", what)
}
