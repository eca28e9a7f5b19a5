package signing

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/sigstore/sigstore-go/pkg/fulcio/certificate"

	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	testIssuer = "https://issuer.example"
	notes      = "https://git.example/acme/notes"
	shared     = "https://git.example/platform/shared/sign.yml"
)

func TestIdentitiesInACertificate(t *testing.T) {
	for name, c := range map[string]struct {
		subject, repository, ref string
		// caller is the exact identity's repository, and workflow is empty if there is no wider identity.
		caller, workflow string
	}{
		"a person":              {subject: "ada@acme.example"},
		"a tag":                 {notes + "/r.yml@refs/tags/v1", notes, "refs/tags/v1", "", "r.yml"},
		"a tag with an at sign": {notes + "/r.yml@refs/tags/n@1", notes, "refs/tags/n@1", "", "r.yml"},
		"GitLab's two slashes":  {notes + "//r.yml@refs/tags/v1", notes, "refs/tags/v1", "", "r.yml"},
		"a branch":              {notes + "/r.yml@refs/heads/main", notes, "refs/heads/main", "", ""},
		"a branch named like a tag": {
			notes + "/r.yml@refs/heads/x@refs/tags/v1", notes, "refs/heads/x@refs/tags/v1", "", "",
		},
		"a pull request":                 {notes + "/r.yml@refs/pull/1/merge", notes, "refs/pull/1/merge", "", ""},
		"a branch that calls a tag":      {notes + "/r.yml@refs/tags/v1", notes, "refs/heads/main", "", ""},
		"a tag that calls a branch":      {notes + "/r.yml@refs/heads/dev", notes, "refs/tags/v1", "", ""},
		"a project below the repository": {notes + "/sub//r.yml@refs/tags/v1", notes, "refs/tags/v1", "", ""},
		"a reusable workflow":            {shared + "@refs/heads/main", notes, "refs/tags/v1", notes, shared},
		"a file named like another":      {shared + "@x.yml@refs/heads/main", notes, "refs/tags/v1", notes, ""},
		"a caller that is a prefix":      {notes + "-2/r.yml@refs/heads/main", notes, "refs/heads/main", notes, ""},
	} {
		want := []Identity{{Issuer: testIssuer, Subject: c.subject, Repository: c.caller}}
		if c.workflow != "" {
			want = append(want, Identity{Issuer: testIssuer, Repository: c.repository, Workflow: c.workflow})
		}
		got := identitiesIn(certificate.Summary{SubjectAlternativeName: c.subject, Extensions: certificate.Extensions{
			Issuer: testIssuer, SourceRepositoryURI: c.repository, SourceRepositoryRef: c.ref,
		}})
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestCallerInAnOlderCertificate(t *testing.T) {
	got := identitiesIn(
		certificate.Summary{
			SubjectAlternativeName: shared + "@v1",
			Extensions:             certificate.Extensions{GithubWorkflowRepository: "acme/notes"},
		},
	)
	if len(got) != 1 || got[0].Repository != notes {
		t.Errorf("got %v", got)
	}
}

func TestMalformedIdentities(t *testing.T) {
	for id, want := range map[Identity]string{
		{Subject: "ada@acme.example"}:                                   "issuer's URL",
		{Issuer: testIssuer}:                                            "either a subject",
		{Issuer: testIssuer, Workflow: "r.yml"}:                         "either a subject",
		{Issuer: testIssuer, Repository: notes}:                         "either a subject",
		{Issuer: testIssuer, Subject: "a", PublicKey: "AA=="}:           "not both",
		{Issuer: testIssuer, Subject: "a\nb"}:                           "printable ASCII",
		{Issuer: testIssuer, Subject: "\u0430da@acme.example"}:          "printable ASCII",
		{Issuer: testIssuer, Subject: notes + "/r.yml@refs/tags/*"}:     "not a wildcard",
		{Issuer: testIssuer, Repository: "acme/notes", Workflow: "r"}:   "a repository is a URL",
		{Issuer: testIssuer, Repository: notes, Workflow: "r.yml@v1"}:   "without an @ref",
		{Issuer: testIssuer, Repository: notes, Workflow: notes + "/r"}: "a path in the repository",
	} {
		fails(t, id.Check(), want)
	}
}

// Fingerprints are in the registry's index, so they must never change.
func TestKeylessFingerprint(t *testing.T) {
	got := Identity{Issuer: testIssuer, Subject: "ada@acme.example"}.Fingerprint()
	want := manifest.Sum([]byte("assay keyless identity v1\nhttps://issuer.example\nada@acme.example\n\n"))
	if got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestKeyCannotPassForAKeylessIdentity(t *testing.T) {
	id := Identity{Issuer: testIssuer, Subject: "ada@acme.example"}
	bundle := must(ParseBundle(must(must(GenerateKey()).Sign(nil))))
	bundle.signer = id.Fingerprint()
	if err := bundle.Verify(id, manifest.Sum(nil), nil); !errors.Is(err, ErrWrongSigner) {
		t.Errorf("got %v", err)
	}
}
