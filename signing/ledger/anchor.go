package ledger

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

const (
	anchorMediaType = "application/vnd.assay.trust.v1+json"
	maxAnchorKeys   = 64
	maxOriginBytes  = 128
)

// An Origin is a registry's permanent name, which does not depend on its address.
type Origin string

var originGrammar = regexp.MustCompile(`^[a-z0-9][a-z0-9._/-]*$`)

// UnmarshalText checks the grammar.
func (o *Origin) UnmarshalText(text []byte) error {
	if len(text) > maxOriginBytes || !originGrammar.Match(text) {
		return fmt.Errorf("%.80q is not an origin: want at most 128 lower-case letters, digits and ._/-, "+
			"such as mcp.acme.example", text)
	}
	*o = Origin(text)
	return nil
}

// An Anchor is a registry's trust.json: all that a client needs to check what the registry signs.
type Anchor struct {
	Origin Origin `json:"origin"`
	// Epoch starts at 1. A log that has lost entries continues under a higher epoch.
	Epoch int64       `json:"epoch"`
	Keys  []AnchorKey `json:"keys"`
}

// An AnchorKey is a key, and the range of entries that it may sign for.
type AnchorKey struct {
	signing.Identity
	First int64 `json:"first"`
	// Last is nil for a key that is still in use.
	Last *int64 `json:"last,omitempty"`
}

func (k AnchorKey) covers(entry int64) bool {
	return entry >= k.First && (k.Last == nil || entry <= *k.Last)
}

type anchorFile struct {
	MediaType string `json:"mediaType"`
	Anchor
}

// ParseAnchor reads a trust.json.
func ParseAnchor(data []byte) (Anchor, error) {
	var file anchorFile
	if err := strictjson.Decode(strictjson.Text(data), &file); err != nil {
		return Anchor{}, fmt.Errorf("not a registry's trust.json: %w", err)
	}
	if file.MediaType != anchorMediaType {
		return Anchor{}, fmt.Errorf("not a registry's trust.json: its mediaType is not %s", anchorMediaType)
	}
	return file.Anchor, file.Check()
}

// Check reports whether an anchor that came from outside is complete.
func (a Anchor) Check() error {
	if a.Origin == "" || a.Epoch < 1 || len(a.Keys) == 0 || len(a.Keys) > maxAnchorKeys {
		return fmt.Errorf("a registry's trust needs an origin, an epoch and 1 to %d keys", maxAnchorKeys)
	}
	for _, key := range a.Keys {
		if err := key.Check(); err != nil {
			return fmt.Errorf("a key of %s: %w", a.Origin, err)
		}
		if key.Keyless() {
			return fmt.Errorf("%s is not a key, and a registry signs with keys", key.Identity)
		}
		if key.First < 0 || !key.covers(key.First) {
			return errors.New("a key's range of entries is empty")
		}
	}
	return nil
}

// Current returns the anchor with only the keys that are still in use. A retired key may have leaked, so it is trusted
// for approvals that are in the log, but not for a new status.
func (a Anchor) Current() Anchor {
	a.Keys = slices.DeleteFunc(slices.Clone(a.Keys), func(k AnchorKey) bool { return k.Last != nil })
	return a
}

// Precedes reports whether a is from before a key rotation that later includes. Returning to a would trust a retired
// key again, and forget the statuses of the new key.
func (a Anchor) Precedes(later Anchor) bool {
	for i, key := range later.Keys {
		at := slices.IndexFunc(a.Keys, func(k AnchorKey) bool { return k.Identity == key.Identity })
		if at < 0 {
			continue
		}
		if key.Last != nil && a.Keys[at].Last == nil ||
			a.Epoch == later.Epoch && at == len(a.Keys)-1 && i < len(later.Keys)-1 {
			return true
		}
	}
	return false
}

// Encode returns the trust.json.
func (a Anchor) Encode() []byte {
	data, _ := json.Marshal(anchorFile{anchorMediaType, a}, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	return append(data, '\n')
}

// Fingerprint returns the SHA-256 of trust.json as the registry writes it. It covers the origin,
// the epoch and every key, so nothing can be added to an anchor that arrives over the network.
func (a Anchor) Fingerprint() manifest.Digest { return manifest.Sum(a.Encode()) }
