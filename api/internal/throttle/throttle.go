// Package throttle limits how often a network address or a named caller may call, in a fixed amount of memory.
package throttle

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"
)

const (
	// Addresses share a bucket at random, one pair in this many. In exchange nothing is ever
	// evicted, so no number of addresses can reset another's count.
	buckets = 1 << 16
	// One subscriber commonly holds a whole IPv6 network of this size.
	subscriberBits = 64
)

// A Limiter is a token bucket for each caller.
type Limiter struct {
	seed  maphash.Seed
	start time.Time
	// cost is the time in which a bucket regains one call, and credit what a full one holds.
	cost, credit time.Duration

	mu sync.Mutex
	// full says when each bucket is full again, counted from start.
	full [buckets]time.Duration
}

// New returns a limiter that allows burst calls at once and perSecond after that. Both must be positive.
func New(burst, perSecond int, now time.Time) *Limiter {
	cost := time.Second / time.Duration(perSecond)
	return &Limiter{seed: maphash.MakeSeed(), start: now, cost: cost, credit: cost * time.Duration(burst)}
}

// Take counts a call from HOST:PORT and returns 0, or else counts nothing and returns how long to wait.
// All that is not an IP address counts as one caller.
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
