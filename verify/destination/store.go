package destination

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// A store drops a subject's oldest records when they pass one of these limits.
const (
	Lifetime   = 8 * time.Hour
	MaxRecords = 4096
	MaxHashes  = 1_000_000
)

// A Store keeps the records of each subject. Its errors reach the client.
type Store interface {
	AddRecord(ctx context.Context, subject string, r *Record) error
	// FindRecords returns the records that hold any of the hashes, oldest first. It may return others too.
	FindRecords(ctx context.Context, subject string, hashes []Hash) ([]*Record, error)
}

// expired returns how many of the oldest records must go. describe gives a record's time and size.
func expired[R any](records []R, describe func(R) (time.Time, int)) int {
	total := 0
	for i, r := range slices.Backward(records) {
		made, size := describe(r)
		if total += size; total > MaxHashes || len(records)-i > MaxRecords || time.Since(made) > Lifetime {
			return i + 1
		}
	}
	return 0
}

// Memory is a [Store] for one process. The zero value is empty.
type Memory struct {
	// mu guards the fields below.
	mu       sync.Mutex
	subjects map[string][]*Record
	// swept is when the subjects without recent records were last removed.
	swept time.Time
}

// AddRecord implements [Store].
func (m *Memory) AddRecord(_ context.Context, subject string, r *Record) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.subjects == nil {
		m.subjects = map[string][]*Record{}
	}
	if time.Since(m.swept) > time.Minute {
		m.swept = time.Now()
		maps.DeleteFunc(m.subjects, func(_ string, records []*Record) bool { return len(current(records)) == 0 })
	}
	all := append(m.subjects[subject], r)
	m.subjects[subject] = slices.Delete(all, 0, len(all)-len(current(all)))
	return nil
}

// FindRecords implements [Store].
func (m *Memory) FindRecords(_ context.Context, subject string, _ []Hash) ([]*Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(current(m.subjects[subject])), nil
}

func current(records []*Record) []*Record {
	return records[expired(records, func(r *Record) (time.Time, int) { return r.Time, r.Size() }):]
}
