package ledger

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

const enrolmentMediaType = "application/vnd.assay.enrolment.v1+json"

// An Enrolment is a publisher's request to be put on one registry's allowlist.
type Enrolment struct {
	// Origin names the registry, so that the request cannot be used at another one.
	Origin Origin `json:"origin"`
	Signer
	Namespaces []Namespace `json:"namespaces"`
}

type enrolmentFile struct {
	MediaType string `json:"mediaType"`
	Enrolment
}

// A SignedEnrolment is an enrolment's bytes, and a Sigstore bundle over them.
type SignedEnrolment struct {
	Request []byte `json:"request"`
	Bundle  []byte `json:"bundle"`
}

// Sign puts the identity into the request and signs it. sign must return a Sigstore bundle by that identity.
func (e Enrolment) Sign(identity signing.Identity, sign func([]byte) ([]byte, error)) (SignedEnrolment, error) {
	e.Identity = identity
	request, err := json.Marshal(enrolmentFile{enrolmentMediaType, e})
	if err != nil {
		return SignedEnrolment{}, err
	}
	bundle, err := sign(request)
	return SignedEnrolment{Request: request, Bundle: bundle}, err
}

// Open checks that the request is for this origin, and that whoever made it holds the identity in it.
func (s SignedEnrolment) Open(origin Origin, roots signing.RootSource) (Enrolment, error) {
	var file enrolmentFile
	bundle, err := signing.ParseBundle(s.Bundle)
	if err := cmp.Or(err, strictjson.Decode(s.Request, &file)); err != nil {
		return Enrolment{}, err
	}
	if file.MediaType != enrolmentMediaType {
		return Enrolment{}, errors.New("not a request to enrol")
	}
	if err := bundle.Verify(file.Identity, manifest.Sum(s.Request), roots); err != nil {
		return Enrolment{}, err
	}
	if file.Origin != origin {
		return Enrolment{}, fmt.Errorf("the request is for the registry %s, and this is %s", file.Origin, origin)
	}
	return file.Enrolment, nil
}
