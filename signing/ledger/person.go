package ledger

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing"
)

const personPayloadType = "application/vnd.assay.person.v1+json"

// A Person is a registry's statement of who has signed in. A guard takes its user's groups from this statement, which
// it can verify without a network and which the user cannot edit.
type Person struct {
	Origin Origin   `json:"origin"`
	Name   string   `json:"name"`
	Groups []string `json:"groups"`
	// GroupsError says why the issuer's token did not show the groups.
	GroupsError string    `json:"groupsError,omitempty"`
	Expires     time.Time `json:"expires"`
}

// Sign returns the statement in a DSSE envelope.
func (p Person) Sign(key *signing.Key) ([]byte, error) {
	payload, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	return key.Seal(personPayloadType, payload)
}

// OpenPerson checks that this registry signed the statement, with a key that is still in use. It does not look at
// the time.
func (a Anchor) OpenPerson(signed []byte) (Person, error) {
	for _, key := range a.Current().Keys {
		var p Person
		payload, err := key.Open(personPayloadType, signed)
		if err == nil && json.Unmarshal(payload, &p) == nil && p.Origin == a.Origin {
			return p, nil
		}
	}
	return Person{}, fmt.Errorf("the sign-in is not signed by a trusted key of %s", a.Origin)
}
