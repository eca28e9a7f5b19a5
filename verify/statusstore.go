package verify

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
)

const (
	statusRecordType = "application/vnd.assay.client-status.v1+json"
	// maxStatusFileBytes is above what the longest list that a registry can send takes in a record.
	maxStatusFileBytes = 1 << 30
	// maxListings bounds how often a reader starts again because other processes replace the records.
	maxListings = 100
)

// A statusRecord is a [ledgerState] on disk.
type statusRecord struct {
	MediaType string `json:"mediaType"`
	// Anchor is the fingerprint of the trust under which the status was accepted.
	Anchor manifest.Digest `json:"anchor"`
	Signed []byte          `json:"status,omitempty"`
	// List names the file with the list of withdrawals. A record of the first release has the list
	// itself in Withdrawn, and no AsOf.
	List      manifest.Digest          `json:"list,omitzero"`
	Withdrawn []byte                   `json:"withdrawn,omitempty"`
	AsOf      *time.Time               `json:"asOf,omitzero"`
	Logged    map[manifest.Digest]bool `json:"logged"`
	Revoked   ledger.Withdrawn         `json:"revoked"`
	Unjoined  []ledger.Status          `json:"unjoined,omitempty"`
	Untrusted *untrustedStatus         `json:"untrusted,omitzero"`
}

// statusStores has one store for each registry, so that all pins of a process share one list.
type statusStores struct {
	// mu guards byOrigin.
	mu       sync.Mutex
	byOrigin map[ledger.Origin]*statusStore
}

func (s *statusStores) of(home string, origin ledger.Origin) *statusStore {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byOrigin[origin] == nil {
		prefix := manifest.Sum([]byte(origin)).Hex()
		s.byOrigin[origin] = &statusStore{dir: filepath.Join(home, "status"), prefix: prefix}
	}
	return s.byOrigin[origin]
}

// A statusStore keeps the state of one registry's ledger in ASSAY_HOME, for any number of processes.
//
// It takes no file lock, because a suspended process would hold that for ever. A writer adds a record under a new name,
// and then removes the records that it had read. A reader merges all records. So a writer that crashes or is suspended
// at any line leaves extra files, and loses nothing.
type statusStore struct {
	dir, prefix string
	fetcher     statusFetcher
	// lastPolicy was read or fetched last. It counts in this process even if it could not be written.
	lastPolicy atomic.Pointer[OrgPolicy]

	// mu guards the fields below. It is never held over the network.
	mu sync.Mutex
	// records has the files of the last reading, by name. They were read under the trust in anchor.
	records map[string]loadedRecord
	anchor  manifest.Digest
	// newest is the list that was read last, so that it need not be read again.
	newest *ledger.List
	// unsaved is what could not be written. It still counts in this process.
	unsaved *ledgerState
}

type loadedRecord struct {
	file     fs.FileInfo
	sum      manifest.Digest
	listFile manifest.Digest
	state    *ledgerState
}

// load returns the state that all processes have stored.
func (s *statusStore) load(r Registry) (*ledgerState, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.merged(r)
}

// update applies change to the current state, and stores the result.
func (s *statusStore) update(r Registry, change func(*ledgerState) *ledgerState) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, err := s.merged(r)
	if err != nil {
		return err
	}
	after := change(before)
	s.newest, s.unsaved = after.list, after
	if err := s.write(before, after); err != nil {
		return fmt.Errorf("cannot store the status of %s: %w", r.Origin, err)
	}
	s.unsaved = nil
	return nil
}

func (s *statusStore) merged(r Registry) (*ledgerState, error) {
	if anchor := r.Fingerprint(); anchor != s.anchor {
		s.anchor, s.records = anchor, nil
		if s.unsaved != nil {
			s.unsaved = s.unsaved.revocations()
		}
	}
	if err := s.readRecords(r); err != nil {
		return nil, err
	}
	m := s.unsaved
	for _, name := range slices.Sorted(maps.Keys(s.records)) {
		if m == nil {
			m = s.records[name].state
		} else {
			m = m.merge(s.records[name].state)
		}
	}
	if m == nil {
		m = new(ledgerState)
	}
	s.newest = m.list
	return m, nil
}

// readRecords reads until the folder is the same afterwards as before. A listing that overlaps
// with a writer could otherwise miss both the old record and the new one.
func (s *statusStore) readRecords(r Registry) error {
	var read []string
	for listing := range maxListings {
		names, err := s.recordNames()
		if err != nil {
			return err
		}
		if listing > 0 && slices.Equal(names, read) {
			return nil
		}
		records := map[string]loadedRecord{}
		for _, name := range names {
			record, err := s.readRecord(r, name)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err != nil {
				return problemf(Stale, "the stored status of %s is damaged (%v); remove %s to start again from the "+
					"registry's present one", r.Origin, err, filepath.Join(s.dir, name))
			}
			records[name] = record
		}
		s.records, read = records, names
	}
	return errors.New("other processes keep changing the stored status")
}

func (s *statusStore) recordNames() (names []string, err error) {
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, s.prefix) && strings.HasSuffix(name, ".json") {
			names = append(names, name)
		}
	}
	return names, err
}

func (s *statusStore) readRecord(r Registry, name string) (loadedRecord, error) {
	path := filepath.Join(s.dir, name)
	file, err := os.Stat(path)
	if err != nil {
		return loadedRecord{}, err
	}
	// A record whose list was missing is read again, since another process may have brought that.
	known, ok := s.records[name]
	if ok && files.Unchanged(known.file, file) && known.state.list.Digest() == known.state.status.Withdrawn {
		return known, nil
	}
	data, err := files.Read(path, maxStatusFileBytes)
	if err != nil {
		return loadedRecord{}, err
	}
	var record statusRecord
	if err := json.Unmarshal(data, &record); err != nil {
		return loadedRecord{}, err
	}
	m, err := s.decode(r, record)
	return loadedRecord{file, manifest.Sum(data), record.List, m}, err
}

func (s *statusStore) decode(r Registry, record statusRecord) (m *ledgerState, err error) {
	if record.MediaType != statusRecordType {
		return nil, fmt.Errorf("its mediaType is not %s", statusRecordType)
	}
	m = &ledgerState{signed: record.Signed, logged: record.Logged}
	m.unproven, m.untrusted = record.Unjoined, record.Untrusted
	if len(record.Withdrawn) == 0 {
		m.list = s.readList(record.List)
	} else if m.list, err = ledger.ParseList(record.Withdrawn); err != nil {
		return nil, err
	}
	m = m.with(record.Revoked)
	if len(record.Signed) == 0 {
		return m.revocations(), nil
	}
	m.status, err = r.OpenStatus(record.Signed)
	switch {
	case err != nil && record.Anchor != s.anchor:
		// The user has trusted a new epoch, or retired the key that signed this status.
		return m.revocations(), nil
	case err != nil:
		return nil, err
	case m.list != nil && m.list.Digest() != m.status.Withdrawn:
		return nil, errUnsignedList
	}
	m.asOf = m.status.Time
	if record.AsOf != nil && record.AsOf.Before(m.asOf) {
		m.asOf = *record.AsOf
	}
	return m, nil
}

func (s *statusStore) listPath(digest manifest.Digest) string {
	return filepath.Join(s.dir, s.prefix+"."+digest.Hex()+".withdrawn")
}

// readList returns nil for a list that is missing or damaged. Its status is then of no use until
// the registry has sent the list again.
func (s *statusStore) readList(digest manifest.Digest) *ledger.List {
	if digest.IsZero() {
		return nil
	}
	if s.newest.Digest() == digest {
		return s.newest
	}
	data, err := files.Read(s.listPath(digest), maxStatusFileBytes)
	if err != nil || manifest.Sum(data) != digest {
		return nil
	}
	list, err := ledger.ParseList(data)
	if err != nil {
		return nil
	}
	s.newest = list
	return list
}

// write replaces the records that were read. The list has a file of its own, since it may be long
// and seldom changes, while the status is renewed several times a minute.
func (s *statusStore) write(before, m *ledgerState) error {
	if m.list != nil {
		path := s.listPath(m.list.Digest())
		if _, err := os.Stat(path); err != nil || before.list.Digest() != m.list.Digest() {
			if err := files.WritePrivate(path, m.list.Bytes()); err != nil {
				return err
			}
		}
	}
	data, err := files.Encode(statusRecord{
		MediaType: statusRecordType, Anchor: s.anchor, Signed: m.signed, List: m.status.Withdrawn, AsOf: &m.asOf,
		Logged: m.logged, Revoked: m.unlisted, Unjoined: m.unproven, Untrusted: m.untrusted,
	})
	if err != nil {
		return err
	}
	for _, only := range s.records {
		if len(s.records) == 1 && only.sum == manifest.Sum(data) {
			return nil
		}
	}
	if err := files.WritePrivate(filepath.Join(s.dir, s.prefix+"."+rand.Text()+".json"), data); err != nil {
		return err
	}
	// A file that cannot be removed is merged again, and the next writer tries once more.
	for name, old := range s.records {
		_ = os.Remove(filepath.Join(s.dir, name))
		if list := old.listFile; !list.IsZero() && list != m.status.Withdrawn {
			_ = os.Remove(s.listPath(list))
		}
	}
	return nil
}
