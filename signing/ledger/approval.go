package ledger

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
)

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
