package ledger

import (
	stdjson "encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	statusPayloadType = "application/vnd.assay.status.v1+json"
	// maxTreeSize keeps sizes exact in every JSON reader, and the tree's arithmetic from overflowing.
	maxTreeSize = 1 << 53
)

var (
	// ErrRollback means that a status is older than one that was already seen.
	ErrRollback = errors.New("the registry's ledger has gone back")
	// ErrFork means that a status does not continue one that was already seen.
	ErrFork = errors.New("the registry's ledger has forked")
)

// A Status is a registry's statement about its log at one time.
type Status struct {
	Origin Origin          `json:"origin"`
	Epoch  int64           `json:"epoch"`
	Size   int64           `json:"size"`
	Root   manifest.Digest `json:"root"`
	Time   time.Time       `json:"time"`
	// Withdrawn is the digest of the encoded [Withdrawn] list.
	Withdrawn manifest.Digest `json:"withdrawn"`
	NamedPolicy
}

// A NamedPolicy identifies the organisation's policy that is in force. It is zero until one has been applied.
type NamedPolicy struct {
	// Policy is the digest of its text, and PolicyEntry is the index of the entry that holds the text.
	Policy      manifest.Digest `json:"policy,omitzero"`
	PolicyEntry int64           `json:"policyEntry,omitzero"`
}

// Apply changes p if the entry applies a policy.
func (p *NamedPolicy) Apply(e Entry) {
	if e.Action == PolicyApply {
		*p = NamedPolicy{manifest.Sum([]byte(e.Policy)), e.Index}
	}
}

// Replaces checks that p is old's policy, or a later one.
func (p NamedPolicy) Replaces(old NamedPolicy) error {
	if p != old && p.PolicyEntry <= old.PolicyEntry {
		return fmt.Errorf("%w to a policy from before entry %d", ErrRollback, old.PolicyEntry)
	}
	return nil
}

// An Update is a registry's answer to a client that asks for its status.
type Update struct {
	// Status is the signed status.
	Status stdjson.RawMessage `json:"status"`
	// Consistency proves that the log continues the one that the client holds.
	Consistency []manifest.Digest `json:"consistency"`
	// Withdrawn is the encoded list, unless the client holds it already.
	Withdrawn []byte `json:"withdrawn,omitempty"`
}

// Sign returns the status in a DSSE envelope.
func (s Status) Sign(key *signing.Key) ([]byte, error) {
	payload, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	return key.Seal(statusPayloadType, payload)
}

// OpenStatus checks that a status is this registry's, in this epoch, and is signed by a key whose
// range holds the newest entry. It does not look at the time.
func (a Anchor) OpenStatus(signed []byte) (Status, error) {
	refusal := fmt.Errorf("the status is not signed by a trusted key of %s; "+
		"if its key was rotated, add its new trust.json", a.Origin)
	for _, key := range a.Keys {
		payload, err := key.Open(statusPayloadType, signed)
		if errors.Is(err, signing.ErrWrongSigner) {
			continue
		}
		var s Status
		if err == nil {
			err = json.Unmarshal(payload, &s)
		}
		switch {
		case err != nil:
			return Status{}, fmt.Errorf("the status of %s: %w", a.Origin, err)
		case s.Origin != a.Origin:
			return Status{}, fmt.Errorf("the status is of the registry %s, not of %s", s.Origin, a.Origin)
		case s.Epoch < a.Epoch:
			return Status{}, fmt.Errorf("%w to epoch %d from %d", ErrRollback, s.Epoch, a.Epoch)
		case s.Epoch > a.Epoch:
			return Status{}, fmt.Errorf("%w: it is in epoch %d, and epoch %d is trusted", ErrFork, s.Epoch, a.Epoch)
		case s.Size < 1 || s.Size > maxTreeSize || !key.covers(s.Size-1):
			refusal = fmt.Errorf("the status is signed by a key of %s that may not sign entry %d", a.Origin, s.Size-1)
		default:
			return s, nil
		}
	}
	return Status{}, refusal
}

// ParseUnverifiedStatus returns what a well-formed status claims. Anyone could have written it.
func ParseUnverifiedStatus(signed []byte) (s Status, err error) {
	payload, err := signing.UnverifiedPayload(statusPayloadType, signed)
	if err == nil {
		err = json.Unmarshal(payload, &s)
	}
	return s, err
}

// Continues checks that s is old's log, or that log with more entries.
func (s Status) Continues(old Status, proof []manifest.Digest) error {
	switch {
	case s.Size < old.Size:
		return fmt.Errorf("%w from %d entries to %d", ErrRollback, old.Size, s.Size)
	case s.Size == old.Size && s.Withdrawn != old.Withdrawn:
		return fmt.Errorf("%w: it gives two lists of withdrawals for %d entries", ErrFork, s.Size)
	case tlog.CheckTree(hashes(proof), s.Size, tlog.Hash(s.Root), old.Size, tlog.Hash(old.Root)) != nil:
		return fmt.Errorf("%w: its first %d entries are not those seen before", ErrFork, old.Size)
	}
	return nil
}

// A Proof shows that an entry is in the log.
type Proof struct {
	Entry  []byte            `json:"entry"`
	Hashes []manifest.Digest `json:"hashes"`
}

// Entry checks that the proof's entry is at index in the log that s describes, and returns it.
func (s Status) Entry(index int64, proof Proof) (Entry, error) {
	if tlog.CheckRecord(hashes(proof.Hashes), s.Size, tlog.Hash(s.Root), index, tlog.RecordHash(proof.Entry)) != nil {
		return Entry{}, fmt.Errorf("entry %d is not proven to be in the ledger", index)
	}
	return ParseEntry(proof.Entry, index)
}

func hashes(digests []manifest.Digest) []tlog.Hash {
	out := make([]tlog.Hash, len(digests))
	for i, d := range digests {
		out[i] = tlog.Hash(d)
	}
	return out
}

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
	policy    NamedPolicy
}

// Size returns the number of entries so far.
func (r *Replay) Size() int64 { return r.size }

// Add takes the next entry. A malformed entry returns an error, but is still added to the tree.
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
	r.policy.Apply(e)
	return e, nil
}

// Matches checks that the entries so far are exactly the log that s describes, and that they
// lead to its list of withdrawals and its policy.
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
	if r.policy != s.NamedPolicy {
		return errors.New("the ledger's entries do not lead to the policy that its status names")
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
