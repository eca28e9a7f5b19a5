package registry

import (
	"hash/maphash"
	"strings"
	"sync/atomic"
)

// maxRecentQueryBytes is well above an honest cursor and version.
const maxRecentQueryBytes = 512

// recentAnswers has the list's pages as they were last chosen, since every editor asks for the same ones.
// A page is used only while the index has not changed at all. Searches seldom recur, and are left out.
type recentAnswers struct {
	seed  maphash.Seed
	slots [4096]atomic.Pointer[recentAnswer]
}

type recentAnswer struct {
	query   CatalogQuery
	changes int64
	answer  *Answer
}

func (r *recentAnswers) slot(q CatalogQuery) *atomic.Pointer[recentAnswer] {
	return &r.slots[maphash.Comparable(r.seed, q)%uint64(len(r.slots))]
}

func (r *recentAnswers) get(q CatalogQuery, changes int64) *Answer {
	if a := r.slot(q).Load(); a != nil && a.query == q && a.changes == changes {
		return a.answer
	}
	return nil
}

// put takes the count of changes from before the page was chosen.
func (r *recentAnswers) put(q CatalogQuery, changes int64, a *Answer) {
	if len(q.Cursor)+len(q.Version) <= maxRecentQueryBytes && q.Search == "" {
		// The strings are parts of a request that may be far longer.
		q.Cursor, q.Version, q.Search = strings.Clone(q.Cursor), strings.Clone(q.Version), ""
		r.slot(q).Store(&recentAnswer{q, changes, a})
	}
}
