package signing

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/sigstore/sigstore-go/pkg/fulcio/certificate"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

// An Identity says who must have made a signature: a key, an issuer and a subject, or an issuer, a
// repository and a workflow. Identities are compared with ==, and the zero value verifies nothing.
type Identity struct {
	// PublicKey is a P-256 key in PKIX DER form, in base64.
	PublicKey string `json:"publicKey,omitempty"`
	// Issuer is the URL of the OIDC issuer that vouches for a keyless signer.
	Issuer string `json:"issuer,omitempty"`
	// Subject is the certificate's, exactly: an e-mail address, or a workflow's URL and ref.
	Subject string `json:"subject,omitempty"`
	// Repository is the URL of the repository whose CI signs. A Subject has one only if it lies in
	// another repository, as a reusable workflow does.
	Repository string `json:"repository,omitempty"`
	// Workflow covers that workflow's runs on every tag of the repository. It is a path in the repository, or the URL
	// of a workflow in another repository, without a ref.
	Workflow string `json:"workflow,omitempty"`
}

// ParsePublicKey reads a PEM public key, such as cosign.pub.
func ParsePublicKey(data []byte) (Identity, error) {
	data = strictjson.Text(data)
	block, _ := pem.Decode(data)
	switch {
	case block == nil:
		return Identity{}, notPEM("public", data)
	case strings.Contains(block.Type, "PRIVATE"):
		return Identity{}, errors.New("this is a private key, which its owner should keep; give the public one (.pub)")
	}
	public, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return Identity{}, errors.New("not a PEM public key")
	}
	return identityOf(public)
}

func identityOf(public crypto.PublicKey) (Identity, error) {
	if key, ok := public.(*ecdsa.PublicKey); !ok || key.Curve != elliptic.P256() {
		return Identity{}, errNotP256
	}
	der, err := x509.MarshalPKIXPublicKey(public)
	return Identity{PublicKey: base64.StdEncoding.EncodeToString(der)}, err
}

// Check returns an error unless the identity is well formed and in its normal form.
func (id Identity) Check() error {
	if id.Keyless() {
		return id.checkKeyless()
	}
	_, err := id.verifier()
	return err
}

// Fingerprint returns the SHA-256 of a key's DER form, which is also a bundle's key hint. For a keyless identity it
// hashes a text that cannot be mistaken for DER.
func (id Identity) Fingerprint() manifest.Digest {
	if id.Keyless() {
		lines := []string{"assay keyless identity v1", id.Issuer, id.Subject, id.Repository, id.Workflow}
		return manifest.Sum([]byte(strings.Join(lines, "\n")))
	}
	return manifest.Sum(id.der())
}

// PEM returns the key as cosign reads it.
func (id Identity) PEM() []byte { return cryptoutils.PEMEncode(cryptoutils.PublicKeyPEMType, id.der()) }

func (id Identity) String() string {
	switch {
	case !id.Keyless():
		return "key " + id.Fingerprint().String()
	case id.Workflow != "":
		return fmt.Sprintf("workflow %s on tags of %s (issuer %s)", id.Workflow, id.Repository, id.Issuer)
	case id.Repository != "":
		return fmt.Sprintf("subject %s run by %s (issuer %s)", id.Subject, id.Repository, id.Issuer)
	}
	return fmt.Sprintf("subject %s (issuer %s)", id.Subject, id.Issuer)
}

func (id Identity) der() []byte {
	der, _ := base64.StdEncoding.DecodeString(id.PublicKey)
	return der
}

func (id Identity) verifier() (signature.Verifier, error) {
	public, err := x509.ParsePKIXPublicKey(id.der())
	if err != nil {
		return nil, errNotP256
	}
	if again, err := identityOf(public); err != nil || again != id {
		return nil, errNotP256
	}
	return signature.LoadVerifier(public, crypto.SHA256)
}

const maxIdentityBytes = 1024

// Keyless reports whether the identity is one that a certificate proves, and not a key.
func (id Identity) Keyless() bool { return id != Identity{PublicKey: id.PublicKey} }

func (id Identity) checkKeyless() error {
	for _, text := range []string{id.Issuer, id.Subject, id.Repository, id.Workflow} {
		// An admin compares these by eye, and the fingerprint joins them with line ends.
		if len(text) > maxIdentityBytes ||
			strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return fmt.Errorf("%.80q is not part of an identity: "+
				"want at most %d printable ASCII characters, without spaces", text, maxIdentityBytes)
		}
	}
	switch {
	case id.PublicKey != "":
		return errors.New("an identity is a key or has an issuer, not both")
	case !isURL(id.Issuer):
		return errors.New("a keyless identity needs its issuer's URL, " +
			"such as https://token.actions.githubusercontent.com")
	case (id.Subject == "") == (id.Workflow == "") || id.Workflow != "" && id.Repository == "":
		return errors.New("a keyless identity has either a subject, or a repository and a workflow")
	case id.Repository != "" && (!isURL(id.Repository) || strings.HasSuffix(id.Repository, "/")):
		return errors.New("a repository is a URL without a final slash, such as https://github.com/acme/notes")
	case strings.Contains(id.Subject+id.Repository+id.Workflow, "*"):
		return errors.New("an identity is matched exactly, and * is not a wildcard; " +
			"a repository and a workflow cover every tag")
	case strings.Contains(id.Workflow, "@") || strings.HasPrefix(id.Workflow, "/") ||
		id.Workflow != "" && strings.HasPrefix(id.Workflow, id.Repository+"/"):
		return errors.New("a workflow is a path in the repository, such as .github/workflows/release.yml, " +
			"or the URL of one in another repository, without an @ref")
	}
	return nil
}

func isURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && (u.Scheme == "https" || u.Scheme == "http")
}

// Identities returns the identities that a Fulcio certificate names: the exact one and then, for a CI run on a tag,
// that of its repository and workflow. It does not verify the certificate.
//
// Identities are always compared in full, so there is no pattern that could match too much.
func Identities(cert *x509.Certificate) ([]Identity, error) {
	c, err := certificate.SummarizeCertificate(cert)
	if err != nil {
		return nil, fmt.Errorf("not a Fulcio certificate: %w", err)
	}
	ids := slices.DeleteFunc(identitiesIn(c), func(id Identity) bool { return id.Check() != nil })
	if len(ids) == 0 {
		return nil, fmt.Errorf("the certificate names no usable identity: its subject is %.200q, and its issuer %.200q",
			c.SubjectAlternativeName, c.Issuer)
	}
	return ids, nil
}

func identitiesIn(c certificate.Summary) []Identity {
	subject, repository := c.SubjectAlternativeName, c.SourceRepositoryURI
	exact := Identity{Issuer: c.Issuer, Subject: subject}
	if caller := c.GithubWorkflowRepository; repository == "" && caller != "" {
		// An older Fulcio names the repository only here, and only on GitHub.
		if u, err := url.Parse(subject); err == nil && !strings.HasPrefix(u.Path, "/"+caller+"/") {
			exact.Repository = u.Scheme + "://" + u.Host + "/" + caller
		}
	}
	if repository == "" {
		return []Identity{exact}
	}
	own := strings.HasPrefix(subject, repository+"/")
	if !own {
		// Anyone can call a reusable workflow, and its subject is the same for them all.
		exact.Repository = repository
	}
	if !strings.HasPrefix(c.SourceRepositoryRef, "refs/tags/") {
		return []Identity{exact}
	}
	workflow, ok := strings.CutSuffix(subject, "@"+c.SourceRepositoryRef)
	if own {
		// GitLab puts two slashes between the project and the file, to distinguish the file from a subgroup.
		workflow = strings.TrimPrefix(strings.TrimPrefix(workflow, repository+"/"), "/")
		ok = ok && !strings.Contains(workflow, "//")
	} else if !ok {
		// The tagged commit has chosen the version of the workflow that it calls.
		var ref string
		workflow, ref, ok = strings.Cut(subject, "@")
		ok = ok && !strings.Contains(ref, "@")
	}
	if !ok || !own && !isURL(workflow) {
		return []Identity{exact}
	}
	return []Identity{exact, {Issuer: c.Issuer, Repository: repository, Workflow: workflow}}
}
