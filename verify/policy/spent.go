package policy

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"
)

// A SpentStore remembers the confirmations that have been used.
type SpentStore interface {
	// Spend records id, and reports whether it was the first to do so. The record must last until
	// well after expires, by any instance's clock. An error refuses the call.
	Spend(ctx context.Context, id string, expires time.Time) (first bool, err error)
}

// NewMemoryStore returns a store for one process. When it holds limit states that have not
// expired, it fails: to forget one would allow its replay.
func NewMemoryStore(limit int) SpentStore {
	return &memoryStore{limit: limit, spent: map[string]time.Time{}}
}

type memoryStore struct {
	limit int
	mu    sync.Mutex
	spent map[string]time.Time
	// swept is the latest time by which records were dropped.
	swept time.Time
}

func (m *memoryStore) Spend(_ context.Context, id string, expires time.Time) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// A state that may have been dropped counts as spent, also if the clock has gone back since.
	if _, spent := m.spent[id]; spent || expires.Before(m.swept) {
		return false, nil
	}
	if now := time.Now().Round(0); len(m.spent) >= m.limit && now.After(m.swept) {
		m.swept = now
		maps.DeleteFunc(m.spent, func(_ string, t time.Time) bool { return t.Before(now) })
	}
	if len(m.spent) >= m.limit {
		return false, errors.New("too many confirmations are remembered")
	}
	m.spent[id] = expires
	return true, nil
}
