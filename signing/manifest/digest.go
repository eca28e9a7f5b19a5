package manifest

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/assay-mcp/assay/signing/strictjson"
)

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
