package ledger

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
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
