package ledger

import (
	"errors"
	"fmt"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/assay-mcp/assay/signing/manifest"
)

// A Page is a run of consecutive entries, as the log holds them.
type Page struct {
	Entries [][]byte `json:"entries"`
}

// A Replay rebuilds the tree and the withdrawn list from a log's entries, for an audit.
// The zero value is an empty log.
type Replay struct {
	size int64
	// edge has the roots of the complete subtrees, by stored hash index. No other hash is read again.
	edge      map[int64]tlog.Hash
	withdrawn Withdrawn
}

// Size returns the number of entries so far.
func (r *Replay) Size() int64 { return r.size }

// Add takes the next entry. It counts also if it is malformed.
func (r *Replay) Add(data []byte) (Entry, error) {
	added, err := tlog.StoredHashes(r.size, data, tlog.HashReaderFunc(r.read))
	if err != nil {
		return Entry{}, err
	}
	if r.edge == nil {
		r.edge, r.withdrawn = map[int64]tlog.Hash{}, Withdrawn{}
	}
	top := len(added) - 1
	for level := range top {
		delete(r.edge, tlog.StoredHashIndex(level, r.size>>level-1))
	}
	r.edge[tlog.StoredHashIndex(top, r.size>>top)] = added[top]
	r.size++
	e, err := ParseEntry(data, r.size-1)
	if err != nil {
		return Entry{}, err
	}
	r.withdrawn.Apply(e)
	return e, nil
}

// Matches checks that the entries so far are exactly the log that s describes, and that they
// lead to its list of withdrawals.
func (r *Replay) Matches(s Status) error {
	if r.size != s.Size {
		return fmt.Errorf("the ledger has %d entries, and its signed status says %d", r.size, s.Size)
	}
	if root, err := tlog.TreeHash(r.size, tlog.HashReaderFunc(r.read)); err != nil || root != tlog.Hash(s.Root) {
		return errors.New("the ledger's entries do not hash to its signed root")
	}
	if list, err := r.withdrawn.Encode(); err != nil || manifest.Sum(list) != s.Withdrawn {
		return errors.New("the ledger's entries do not lead to its signed list of withdrawals")
	}
	return nil
}

func (r *Replay) read(indexes []int64) ([]tlog.Hash, error) {
	out := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		out[i] = r.edge[index]
	}
	return out, nil
}
