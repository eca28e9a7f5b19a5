package curate

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gofrs/flock"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A Book is the curator's file of what they have confirmed. Whoever can write it can run commands
// as the curator. Its maps are keyed by name, in lower case.
type Book struct {
	MediaType string `json:"mediaType"`
	// Origin is the registry that has the releases.
	Origin  ledger.Origin     `json:"origin"`
	Servers map[string]record `json:"servers"`
	// Unanswered has the releases that the registry may or may not have got.
	Unanswered map[string]unanswered `json:"unanswered,omitempty"`
	// Signed has the digests of the curator's latest releases, which tell them from a thief's.
	Signed map[string][]manifest.Digest `json:"signed,omitempty"`

	path string
	lock *flock.Flock
}

// A record is a server's last release, and the confirmation that it was captured under.
type record struct {
	Release ledger.Release `json:"release"`
	// Content is the digest of what must differ for there to be a next release. It is zero if one is due anyway.
	Content   manifest.Digest `json:"content,omitzero"`
	Confirmed confirmation    `json:"confirmed"`
}

type unanswered struct {
	Record   record `json:"record"`
	Manifest []byte `json:"manifest"`
}

// Select returns the servers of those names or, without names, all of them.
func (b *Book) Select(names []manifest.Name) ([]manifest.Name, error) {
	known := map[string]manifest.Name{}
	for key, u := range b.Unanswered {
		known[key] = u.Record.Release.Name
	}
	for key, r := range b.Servers {
		known[key] = r.Release.Name
	}
	if len(names) == 0 {
		return slices.Sorted(maps.Values(known)), nil
	}
	var chosen []manifest.Name
	for _, name := range names {
		if known[name.Lower()] == "" {
			return nil, fmt.Errorf("%s has not been imported: %s does not have it", name, b.path)
		}
		chosen = append(chosen, known[name.Lower()])
	}
	return slices.Compact(slices.Sorted(slices.Values(chosen))), nil
}

// Forget takes back the confirmations of these servers. Their releases stay in the registry.
func (b *Book) Forget(names []manifest.Name) (results []Result, err error) {
	for _, name := range names {
		delete(b.Servers, name.Lower())
		delete(b.Unanswered, name.Lower())
		results = append(results, Result{Name: string(name), Outcome: Forgotten})
	}
	return results, b.save()
}

// holds reports whether importing c has nothing left to do.
func (b *Book) holds(name manifest.Name, c confirmation) bool {
	r, known := b.Servers[name.Lower()]
	_, open := b.Unanswered[name.Lower()]
	return known && !open && r.Confirmed.equal(c)
}
