package curate

import (
	"slices"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// maxRemembered bounds the digests that a book keeps for one name.
const maxRemembered = 100

// remember notes a release that the curator is about to sign.
func (b *Book) remember(r ledger.Release) {
	key := r.Name.Lower()
	if b.Signed == nil {
		b.Signed = map[string][]manifest.Digest{}
	}
	// A book from before there was this list has only its last release.
	if last, ok := b.Servers[key]; ok && len(b.Signed[key]) == 0 {
		b.Signed[key] = []manifest.Digest{last.Release.Digest}
	}
	all := append(b.Signed[key], r.Digest)
	b.Signed[key] = all[max(0, len(all)-maxRemembered):]
}

// signed reports whether the curator made these very bytes.
func (b *Book) signed(r ledger.Release) bool {
	key := r.Name.Lower()
	return slices.Contains(b.Signed[key], r.Digest) || b.Servers[key].Release == r || b.Unanswered[key].Record.Release == r
}

// reopen has the next refresh submit a server whose last release was lost before its review,
// though the server has not changed since. It reports whether the book has changed.
func (b *Book) reopen(lost []*life) (changed bool) {
	for _, l := range lost {
		key := l.Name.Lower()
		last := b.Servers[key]
		if u := b.Unanswered[key]; u.Record.Release == l.Release {
			last = u.Record
			delete(b.Unanswered, key)
		} else if last.Release != l.Release || l.approval != 0 {
			continue
		}
		last.Content = manifest.Digest{}
		b.Servers[key], changed = last, true
	}
	return changed
}
