package throttle

import (
	"hash/maphash"
	"time"
)

// Every returns a limiter that allows so many calls at once, and regains them in the course of a period.
func Every(calls int, period time.Duration, now time.Time) *Limiter {
	cost := max(1, period/time.Duration(calls))
	return &Limiter{seed: maphash.MakeSeed(), start: now, cost: cost, credit: cost * time.Duration(calls)}
}

// TakeKey is [Limiter.Take] for a caller who is known by a name.
func (l *Limiter) TakeKey(key string, now time.Time) time.Duration {
	return l.take(maphash.String(l.seed, key), now)
}

// Refund undoes a [Limiter.TakeKey] that returned 0.
func (l *Limiter) Refund(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.full[maphash.String(l.seed, key)%buckets] -= l.cost
}
