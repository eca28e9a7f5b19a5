package ledger

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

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

const (
	// ApprovalPredicateType is the value for cosign's --type.
	ApprovalPredicateType = "https://github.com/assay-mcp/assay/approval/v1"
	statementType         = "https://in-toto.io/Statement/v1"
)

// A Policy names the rule under which a release was approved.
type Policy string

// The policies.
const (
	// PolicyReview means that a person approved the release.
	PolicyReview Policy = "review"
	// PolicyVersionOnly means that only its version differs from a release that was approved.
	PolicyVersionOnly Policy = "version-only"
	// PolicyPackageVersion means that its packages' versions differ too, which an admin has allowed.
	PolicyPackageVersion Policy = "package-version"
)

// An Approval is the predicate of the registry's countersignature.
type Approval struct {
	Origin Origin `json:"origin"`
	// Entry is the index of the ledger entry that records this approval.
	Entry int64     `json:"entry"`
	Time  time.Time `json:"time"`
	Release
	Submission
	// ScanReport is the digest of the scanner's report.
	ScanReport manifest.Digest `json:"scanReport"`
	Policy     Policy          `json:"policy"`
	Reviewers  []string        `json:"reviewers"`
	Waivers    []Waiver        `json:"waivers"`
}

// Evidence is what a client keeps of a release, byte for byte as it was signed.
type Evidence struct {
	Manifest []byte `json:"manifest"`
	// Bundle is the publisher's signature.
	Bundle []byte `json:"bundle"`
	// Approval is the registry's countersignature.
	Approval []byte `json:"approval"`
}

type statement struct {
	Type          string    `json:"_type"`
	Subject       []subject `json:"subject"`
	PredicateType string    `json:"predicateType"`
	Predicate     Approval  `json:"predicate"`
}

type subject struct {
	Name   string        `json:"name"`
	Digest subjectDigest `json:"digest"`
}

type subjectDigest struct {
	SHA256 string `json:"sha256"`
}

// subjects has the OCI manifest for "cosign verify", and the file for "verify-blob-attestation".
func (a Approval) subjects() []subject {
	return []subject{
		{"artifact", subjectDigest{a.Artifact.Hex()}},
		{a.Ref.String(), subjectDigest{a.Digest.Hex()}},
	}
}

// Sign returns the countersignature: a Sigstore bundle that holds an in-toto statement.
func (a Approval) Sign(key *signing.Key) ([]byte, error) {
	payload, err := json.Marshal(statement{statementType, a.subjects(), ApprovalPredicateType, a})
	if err != nil {
		return nil, err
	}
	return key.Attest(payload)
}

// OpenApproval checks that this registry countersigned the release that has this digest.
// That shows that an approval was made, not that it was logged or that it still stands.
func (a Anchor) OpenApproval(signed []byte, release manifest.Digest) (Approval, error) {
	bundle, err := signing.ParseBundle(signed)
	if err != nil {
		return Approval{}, err
	}
	signer := slices.IndexFunc(a.Keys, func(k AnchorKey) bool { return k.Fingerprint() == bundle.Signer() })
	if signer < 0 {
		return Approval{}, fmt.Errorf("not signed by a trusted key of %s", a.Origin)
	}
	identity := a.Keys[signer].Identity
	payload, err := bundle.Statement(identity, release)
	if err != nil {
		return Approval{}, err
	}
	// The Sigstore library checks neither the types nor the subjects' names.
	var s statement
	if json.Unmarshal(payload, &s) != nil || s.Type != statementType || s.PredicateType != ApprovalPredicateType {
		return Approval{}, errors.New("the statement is not an approval")
	}
	approval := s.Predicate
	maySign := func(k AnchorKey) bool { return k.Identity == identity && k.covers(approval.Entry) }
	switch {
	case approval.Digest != release || !slices.Equal(s.Subject, approval.subjects()):
		return Approval{}, errors.New("the approval is of another release")
	case approval.Origin != a.Origin:
		return Approval{}, fmt.Errorf("the approval is from the registry %s, not from %s", approval.Origin, a.Origin)
	case !slices.ContainsFunc(a.Keys, maySign):
		return Approval{}, fmt.Errorf("signed by a key of %s that may not sign entry %d", a.Origin, approval.Entry)
	}
	return approval, nil
}

// Records checks that the log holds exactly this countersignature, at the entry that it names.
func (s Status) Records(approval Approval, signed []byte, proof Proof) error {
	e, err := s.Entry(approval.Entry, proof)
	if err != nil {
		return err
	}
	if e.Action != ReleaseApprove || *e.Release != approval.Release || e.Approval != manifest.Sum(signed) {
		return fmt.Errorf("ledger entry %d does not record this approval", approval.Entry)
	}
	return nil
}
