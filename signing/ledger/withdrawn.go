package ledger

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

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
		return bytes.Compare(a.Digest[:], b.Digest[:])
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
