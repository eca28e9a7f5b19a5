package signing

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sigstore/sigstore-go/pkg/fulcio/certificate"
	"github.com/sigstore/sigstore-go/pkg/verify"
)

// provenanceTypes are the predicates by which a workflow says that it built or published a package.
var provenanceTypes = []string{
	"https://slsa.dev/provenance/v1",
	"https://slsa.dev/provenance/v0.2",
	"https://docs.pypi.org/attestations/publish/v1",
}

// IsProvenanceType reports whether [Bundle.VerifyProvenance] accepts an in-toto predicate type.
func IsProvenanceType(predicateType string) bool {
	return slices.Contains(provenanceTypes, predicateType)
}

// A Build says where a package was built. It comes from the signer's certificate, which the CI service's issuer
// fills in, and not from the statement, which the workflow itself writes.
type Build struct {
	Issuer     string `json:"issuer"`
	Repository string `json:"repository"`
	Workflow   string `json:"workflow"`
	Commit     string `json:"commit,omitempty"`
}

// SameRepository reports whether both were built from one repository.
func (b Build) SameRepository(other Build) bool {
	return b.Issuer == other.Issuer && strings.EqualFold(b.Repository, other.Repository)
}

// ClaimedBuild returns what the bundle's certificate says. It is not verified.
func (b *Bundle) ClaimedBuild() (Build, error) {
	content, err := b.parsed.VerificationContent()
	if err != nil || content.Certificate() == nil {
		return Build{}, errors.New("the attestation has no certificate")
	}
	c, err := certificate.SummarizeCertificate(content.Certificate())
	if err != nil {
		return Build{}, err
	}
	build := Build{
		Issuer: c.Issuer, Repository: c.SourceRepositoryURI,
		Workflow: cmp.Or(c.BuildConfigURI, c.SubjectAlternativeName),
		Commit:   cmp.Or(c.SourceRepositoryDigest, c.GithubWorkflowSHA),
	}
	if build.Repository == "" && c.GithubWorkflowRepository != "" {
		// An older Fulcio names the repository only here.
		build.Repository = "https://github.com/" + c.GithubWorkflowRepository
	}
	// A signer without a repository, such as a service account, is known only by its subject.
	build.Repository = cmp.Or(build.Repository, c.SubjectAlternativeName)
	return build, nil
}

// VerifyProvenance checks that the bundle is a provenance attestation of the file with this digest, and returns who
// made it. algorithm is "sha256" or "sha512". Any signer is accepted, so the caller must judge the result.
func (b *Bundle) VerifyProvenance(algorithm string, digest []byte, roots RootSource) (_ Build, err error) {
	defer refuseOnPanic(&err)
	build, err := b.ClaimedBuild()
	if err != nil {
		return Build{}, err
	}
	verifier, err := roots.verifier()
	if err != nil {
		return Build{}, err
	}
	policy := verify.NewPolicy(verify.WithArtifactDigest(algorithm, digest), verify.WithoutIdentitiesUnsafe())
	result, err := verifier.Verify(&b.parsed, policy)
	if err != nil {
		return Build{}, fmt.Errorf("the attestation is not about the locked archive, "+
			"or the Sigstore trusted root does not vouch for it: %.300s", libraryNoise.Replace(err.Error()))
	}
	if kind := result.Statement.GetPredicateType(); !IsProvenanceType(kind) {
		return Build{}, fmt.Errorf("the attestation's type is %.200q, which is not provenance", kind)
	}
	return build, nil
}
