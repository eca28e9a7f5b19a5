package signing

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/sigstore/sigstore-go/pkg/fulcio/certificate"
)

const maxIdentityBytes = 1024

// Keyless reports whether the identity is one that a certificate proves, and not a key.
func (id Identity) Keyless() bool { return id != Identity{PublicKey: id.PublicKey} }

func (id Identity) checkKeyless() error {
	for _, text := range []string{id.Issuer, id.Subject, id.Repository, id.Workflow} {
		// An admin compares these by eye, and the fingerprint joins them with line ends.
		if len(text) > maxIdentityBytes || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return fmt.Errorf("%.80q is not part of an identity: want at most %d printable ASCII characters, without spaces", text, maxIdentityBytes)
		}
	}
	switch {
	case id.PublicKey != "":
		return errors.New("an identity is a key or has an issuer, not both")
	case !isURL(id.Issuer):
		return errors.New("a keyless identity needs its issuer's URL, such as https://token.actions.githubusercontent.com")
	case (id.Subject == "") == (id.Workflow == "") || id.Workflow != "" && id.Repository == "":
		return errors.New("a keyless identity has either a subject, or a repository and a workflow")
	case id.Repository != "" && (!isURL(id.Repository) || strings.HasSuffix(id.Repository, "/")):
		return errors.New("a repository is a URL without a final slash, such as https://github.com/acme/notes")
	case strings.Contains(id.Subject+id.Repository+id.Workflow, "*"):
		return errors.New("an identity is matched exactly, and * is no pattern; a repository and a workflow cover every tag")
	case strings.Contains(id.Workflow, "@") || strings.HasPrefix(id.Workflow, "/") || id.Workflow != "" && strings.HasPrefix(id.Workflow, id.Repository+"/"):
		return errors.New("a workflow is a path in the repository, such as .github/workflows/release.yml, or the URL of one in another repository, without an @ref")
	}
	return nil
}

func isURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && (u.Scheme == "https" || u.Scheme == "http")
}

// Identities returns whom a Fulcio certificate names: the exact identity and then, for a CI run on
// a tag, that of its repository and workflow. It does not verify the certificate.
//
// Identities are derived and then compared whole, so there is no pattern to leave unanchored.
func Identities(cert *x509.Certificate) ([]Identity, error) {
	c, err := certificate.SummarizeCertificate(cert)
	if err != nil {
		return nil, fmt.Errorf("not a Fulcio certificate: %w", err)
	}
	ids := slices.DeleteFunc(identitiesIn(c), func(id Identity) bool { return id.Check() != nil })
	if len(ids) == 0 {
		return nil, fmt.Errorf("the certificate names no usable identity: its subject is %.200q, and its issuer %.200q", c.SubjectAlternativeName, c.Issuer)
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
		// GitLab puts two slashes between the project and the file, which tell the file from a subgroup.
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
