package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

// A Publisher is one record of the allowlist.
type Publisher struct {
	ID         PublisherID        `json:"id"`
	State      PublisherState     `json:"state"`
	Identities []signing.Identity `json:"identities"`
	Namespaces []Namespace        `json:"namespaces"`
	// Retired identities may not sign new releases. Releases signed by Leaked identities are also withdrawn.
	Retired []signing.Identity `json:"retired,omitempty"`
	Leaked  []signing.Identity `json:"leaked,omitempty"`
	// Curator lets it publish third parties' servers, in namespaces that nobody holds.
	Curator bool `json:"curator,omitzero"`
	// Maintainers are people who may approve neither the publisher nor its releases.
	Maintainers []string `json:"maintainers,omitempty"`
	// PackageUpdates lets a new version of its packages pass without a review.
	PackageUpdates bool `json:"packageUpdates,omitzero"`
}

// A PublisherState says whether a publisher may push. Only an approved one may.
type PublisherState string

// The states of a publisher.
const (
	PublisherUnreviewed PublisherState = "unreviewed"
	PublisherApproved   PublisherState = "approved"
	PublisherBlocked    PublisherState = "blocked"
	// PublisherRefused is only in the entry that refuses a request. The id and the key are free again afterwards.
	PublisherRefused PublisherState = "refused"
)

// A PublisherID is a publisher's short name, such as "acme".
type PublisherID string

var publisherGrammar = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)

const maxPublisherBytes = 64

// ParsePublisherID checks the grammar, and returns the id in lower case.
func ParsePublisherID(s string) (PublisherID, error) {
	if id := strings.ToLower(s); len(id) == len(s) && len(id) <= maxPublisherBytes && publisherGrammar.MatchString(id) {
		return PublisherID(id), nil
	}
	return "", fmt.Errorf("%.80q is not a publisher id: "+
		"want at most 64 letters, digits, dots, hyphens and underscores, such as acme", s)
}

// UnmarshalText is [ParsePublisherID].
func (id *PublisherID) UnmarshalText(text []byte) (err error) {
	*id, err = ParsePublisherID(string(text))
	return err
}

// A Namespace is the part of a server's name before the slash, in lower case.
// It covers nothing below it: com.acme does not include com.acme.labs.
type Namespace string

// ParseNamespace checks the grammar, and returns the namespace in lower case.
func ParseNamespace(s string) (Namespace, error) {
	name, err := manifest.ParseName(s + "/x")
	if err != nil {
		return "", fmt.Errorf("%.80q is not a namespace: want the part of a name before the slash, such as com.acme", s)
	}
	return Namespace(name.Namespace()), nil
}

// UnmarshalText is [ParseNamespace].
func (n *Namespace) UnmarshalText(text []byte) (err error) {
	*n, err = ParseNamespace(string(text))
	return err
}

// A RuleKind says what a rule does to the names that it covers.
type RuleKind string

// The kinds of rule.
const (
	// Allow lets one publisher use the names, outside its namespaces and whatever they resemble.
	Allow RuleKind = "allow"
	// Deny keeps everyone from using the names. It takes precedence over every other rule.
	Deny RuleKind = "deny"
	// Protect makes a name that resembles a brand a lookalike, unless the brand's publisher uses it.
	Protect RuleKind = "protect"
)

// A Rule is an entry of the allowlist that is about names. Rules are compared with ==.
type Rule struct {
	Kind RuleKind `json:"kind"`
	// Name is a pattern such as "com.acme/*" or, for [Protect], a word, a namespace or a name.
	Name      string      `json:"name"`
	Publisher PublisherID `json:"publisher,omitempty"`
}

var (
	patternGrammar = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^[a-z0-9.*-]{1,200}/[a-z0-9._*-]{1,200}$`)
	})
	brandGrammar = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^[a-z0-9._-]{1,200}(/[a-z0-9._-]{1,200})?$`)
	})
)

// Normal checks a rule, and returns its normal form: in lower case, with "/*" after a bare namespace.
func (r Rule) Normal() (Rule, error) {
	r.Name = strings.ToLower(r.Name)
	if r.Kind != Protect && !strings.Contains(r.Name, "/") {
		r.Name += "/*"
	}
	switch {
	case r.Kind != Allow && r.Kind != Deny && r.Kind != Protect:
		return r, fmt.Errorf("%.40q is not a kind of rule: want allow, deny or protect", r.Kind)
	case r.Kind == Protect && !brandGrammar().MatchString(r.Name):
		return r, fmt.Errorf("%.80q cannot be protected: "+
			"want a word, a namespace or a name, such as stripe or com.stripe", r.Name)
	case r.Kind != Protect && !patternGrammar().MatchString(r.Name):
		return r, fmt.Errorf("%.80q is not a pattern: want a name in which * stands for any text, such as com.acme/*",
			r.Name)
	case r.Kind == Allow && r.Publisher == "":
		return r, errors.New("an allow entry names the publisher that it is for")
	case r.Kind == Deny && r.Publisher != "":
		return r, errors.New("a deny entry holds for every publisher")
	}
	return r, nil
}

// Covers reports whether an allow or deny rule's pattern matches name.
func (r Rule) Covers(name manifest.Name) bool {
	matched, _ := path.Match(r.Name, name.Lower())
	return matched
}

func (r Rule) String() string {
	if r.Publisher == "" {
		return fmt.Sprintf("%s %s", r.Kind, r.Name)
	}
	return fmt.Sprintf("%s %s for %s", r.Kind, r.Name, r.Publisher)
}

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

// Sign is [Enrolment.SignAs] for a key.
func (e Enrolment) Sign(key *signing.Key) (SignedEnrolment, error) {
	return e.SignAs(key.Identity(), key.Sign)
}

// SignAs puts the identity into the request and signs it. sign must return a Sigstore bundle by that identity.
func (e Enrolment) SignAs(identity signing.Identity, sign func([]byte) ([]byte, error)) (SignedEnrolment, error) {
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
