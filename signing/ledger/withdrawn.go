package ledger

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
)

// A Withdrawal says that a release must not be used, since when, and why.
type Withdrawal struct {
	Release
	// State is [Quarantined] or [Revoked].
	State  State     `json:"state"`
	Entry  int64     `json:"entry"`
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
}

// Withdrawn holds the withdrawals in force, by release digest.
type Withdrawn map[manifest.Digest]Withdrawal

// Apply changes the list as the entry says. Nothing undoes a revocation.
func (w Withdrawn) Apply(e Entry) {
	if e.Release == nil || w[e.Release.Digest].State == Revoked {
		return
	}
	withdrawal := Withdrawal{Release: *e.Release, Entry: e.Index, Time: e.Time, Reason: e.Reason}
	switch e.Action {
	case ReleaseQuarantine:
		withdrawal.State = Quarantined
		w[e.Release.Digest] = withdrawal
	case ReleaseRevoke:
		withdrawal.State = Revoked
		w[e.Release.Digest] = withdrawal
	case ReleaseReinstate:
		delete(w, e.Release.Digest)
	}
}

// Encode returns the bytes whose digest a status holds: a JSON array, sorted by release digest.
func (w Withdrawn) Encode() ([]byte, error) {
	return json.Marshal(slices.SortedFunc(maps.Values(w), func(a, b Withdrawal) int {
		return compareDigests(a.Digest, b.Digest)
	}))
}

// OpenWithdrawn checks that data is the list that the status names, and returns it.
func (s Status) OpenWithdrawn(data []byte) (Withdrawn, error) {
	if manifest.Sum(data) != s.Withdrawn {
		return nil, errors.New("the list of withdrawn releases is not the one that the registry signed")
	}
	var list []Withdrawal
	if err := json.Unmarshal(data, &list); err != nil {
		return nil, fmt.Errorf("the list of withdrawn releases is malformed: %w", err)
	}
	w := make(Withdrawn, len(list))
	for _, withdrawal := range list {
		w[withdrawal.Digest] = withdrawal
	}
	return w, nil
}

// A List is an encoded [Withdrawn] with an index. Clients hold the withdrawals in this form, because they need the
// bytes for the digest and look at few items. A List never changes, and a nil one is empty.
type List struct {
	data   []byte
	digest manifest.Digest
	items  []listItem
}

type listItem struct {
	release    manifest.Digest
	start, end int
	revoked    bool
}

// ParseList indexes data, and keeps it. The list can be trusted only if a verified status names its digest.
func ParseList(data []byte) (*List, error) {
	items, err := indexList(data)
	if err != nil {
		return nil, fmt.Errorf("the list of withdrawn releases is malformed: %w", err)
	}
	return &List{data: data, digest: manifest.Sum(data), items: items}, nil
}

func indexList(data []byte) (items []listItem, err error) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(data))
	if token, err := dec.ReadToken(); err != nil || token.Kind() != '[' {
		return nil, errors.New("it is not an array")
	}
	for dec.PeekKind() != ']' {
		value, err := dec.ReadValue()
		if err != nil {
			return nil, err
		}
		var item struct {
			Digest manifest.Digest `json:"digest"`
			State  State           `json:"state"`
		}
		if err := json.Unmarshal(value, &item); err != nil {
			return nil, err
		}
		if len(items) > 0 && compareDigests(items[len(items)-1].release, item.Digest) >= 0 {
			return nil, errors.New("it is not sorted by digest")
		}
		end := int(dec.InputOffset())
		items = append(items, listItem{item.Digest, end - len(value), end, item.State == Revoked})
	}
	if _, err := dec.ReadToken(); err != nil || int(dec.InputOffset()) != len(data) {
		return nil, errors.New("text follows the array")
	}
	return items, nil
}

func compareDigests(a, b manifest.Digest) int { return bytes.Compare(a[:], b[:]) }

// Bytes returns the encoded list, which the caller must not change.
func (l *List) Bytes() []byte {
	if l == nil {
		return nil
	}
	return l.data
}

// Digest returns what [Status.Withdrawn] is for this list. It is zero for a nil one.
func (l *List) Digest() manifest.Digest {
	if l == nil {
		return manifest.Digest{}
	}
	return l.digest
}

func (l *List) index() []listItem {
	if l == nil {
		return nil
	}
	return l.items
}

func (l *List) search(release manifest.Digest) (int, bool) {
	return slices.BinarySearchFunc(l.index(), release, func(item listItem, release manifest.Digest) int {
		return compareDigests(item.release, release)
	})
}

// Lookup returns the withdrawal of a release, if the list has one.
func (l *List) Lookup(release manifest.Digest) (Withdrawal, bool) {
	i, found := l.search(release)
	if !found {
		return Withdrawal{}, false
	}
	return l.decode(l.items[i]), true
}

// Revokes reports whether the list has the release as revoked.
func (l *List) Revokes(release manifest.Digest) bool {
	i, found := l.search(release)
	return found && l.items[i].revoked
}

func (l *List) decode(item listItem) Withdrawal {
	var w Withdrawal
	// An item withdraws its release also if its name, time or reason cannot be read.
	_ = json.Unmarshal(l.data[item.start:item.end], &w)
	w.Digest, w.State = item.release, Quarantined
	if item.revoked {
		w.State = Revoked
	}
	return w
}

// RevokedBeyond returns the revocations that l has and other lacks.
func (l *List) RevokedBeyond(other *List) Withdrawn {
	beyond := Withdrawn{}
	if l.Digest() == other.Digest() {
		return beyond
	}
	for _, item := range l.index() {
		if item.revoked && !other.Revokes(item.release) {
			beyond[item.release] = l.decode(item)
		}
	}
	return beyond
}

// Apply returns the list that the entries lead to. That is l itself if they do not touch it.
func (l *List) Apply(entries []Entry) (*List, error) {
	changed, touched := Withdrawn{}, map[manifest.Digest]bool{}
	for _, e := range entries {
		if e.Release == nil {
			continue
		}
		release := e.Release.Digest
		if before, listed := l.Lookup(release); listed && !touched[release] {
			changed[release], touched[release] = before, true
		}
		changed.Apply(e)
		if _, listed := changed[release]; listed {
			touched[release] = true
		}
	}
	if len(touched) == 0 {
		return l, nil
	}

	const usualItemBytes = 512
	next := &List{
		data:  append(make([]byte, 0, len(l.Bytes())+len(changed)*usualItemBytes), '['),
		items: make([]listItem, 0, len(l.index())+len(changed)),
	}
	copied := 0
	copyUpTo := func(end int) {
		for _, item := range l.index()[copied:end] {
			next.add(item.release, item.revoked, l.data[item.start:item.end])
		}
		copied = end
	}
	for _, release := range slices.SortedFunc(maps.Keys(touched), compareDigests) {
		at, replaced := l.search(release)
		copyUpTo(at)
		if replaced {
			copied++
		}
		if w, listed := changed[release]; listed {
			encoded, err := json.Marshal(w)
			if err != nil {
				return nil, err
			}
			next.add(release, w.State == Revoked, encoded)
		}
	}
	copyUpTo(len(l.index()))
	next.data = append(next.data, ']')
	next.digest = manifest.Sum(next.data)
	return next, nil
}

func (l *List) add(release manifest.Digest, revoked bool, encoded []byte) {
	if len(l.items) > 0 {
		l.data = append(l.data, ',')
	}
	l.items = append(l.items, listItem{release, len(l.data), len(l.data) + len(encoded), revoked})
	l.data = append(l.data, encoded...)
}
