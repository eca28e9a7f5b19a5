// Package throttle limits how often a network address or a named caller may call, in a fixed amount of memory.
// [New] or [Every] makes a [Limiter]. Replicas do not share its counts.
package throttle

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"
)

const (
	// Callers are hashed into this many buckets, so two callers rarely share one. No bucket is ever evicted, so an
	// attacker with many addresses cannot reset a count.
	buckets = 1 << 16
	// One subscriber commonly holds a whole IPv6 network of this size.
	subscriberBits = 64
)

// A Limiter is a token bucket for each caller.
type Limiter struct {
	seed  maphash.Seed
	start time.Time
	// cost is the time that a bucket needs to regain one call. credit is that time for a whole burst.
	cost, credit time.Duration

	// mu guards full.
	mu sync.Mutex
	// full holds the time, measured from start, at which each bucket will be full again.
	full [buckets]time.Duration
}

// New returns a limiter that allows burst calls at once and perSecond after that. Both must be positive.
func New(burst, perSecond int, now time.Time) *Limiter {
	cost := time.Second / time.Duration(perSecond)
	return &Limiter{seed: maphash.MakeSeed(), start: now, cost: cost, credit: cost * time.Duration(burst)}
}

// Take counts a call from HOST:PORT and returns 0. If the caller is over the limit, it counts nothing and returns how
// long to wait. All callers without an IP address count as one.
func (l *Limiter) Take(remote string, now time.Time) time.Duration {
	peer, _ := netip.ParseAddrPort(remote)
	caller := peer.Addr().Unmap()
	if caller.Is6() {
		caller = netip.PrefixFrom(caller, subscriberBits).Masked().Addr()
	}
	return l.take(maphash.Comparable(l.seed, caller), now)
}

func (l *Limiter) take(hash uint64, now time.Time) time.Duration {
	full, at := &l.full[hash%buckets], now.Sub(l.start)
	l.mu.Lock()
	defer l.mu.Unlock()
	next := max(*full, at) + l.cost
	if wait := next - at - l.credit; wait > 0 {
		return wait
	}
	*full = next
	return 0
}

// Every returns a limiter that allows a burst of calls, and refills at that many calls in each period.
func Every(calls int, period time.Duration, now time.Time) *Limiter {
	cost := max(1, period/time.Duration(calls))
	return &Limiter{seed: maphash.MakeSeed(), start: now, cost: cost, credit: cost * time.Duration(calls)}
}

// TakeKey is [Limiter.Take] for a caller that is identified by a name.
func (l *Limiter) TakeKey(key string, now time.Time) time.Duration {
	return l.take(maphash.String(l.seed, key), now)
}

// Refund undoes a [Limiter.TakeKey] that returned 0.
func (l *Limiter) Refund(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.full[maphash.String(l.seed, key)%buckets] -= l.cost
}
