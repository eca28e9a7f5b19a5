package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// A headroom is how much garbage may gather between two collections.
type headroom struct {
	bytes uint64
	// A heap smaller than leastLive may grow as if that were live. A large one may grow by leastPercent.
	leastLive    uint64
	leastPercent int
	every        time.Duration
}

// A server's heap is mostly its index, which lives for good. Go would let garbage grow as large again.
func serverHeadroom() headroom { return headroom{48 << 20, 16 << 20, 20, 250 * time.Millisecond} }

// A guard's heap is so small that Go would collect after every hundred large calls, which shows in the slowest.
func guardHeadroom() headroom { return headroom{8 << 20, 4 << 20, 100, 5 * time.Second} }

// keep holds the collector to h until ctx ends. Unlike a memory limit, that cannot choke a large heap.
func (h headroom) keep(ctx context.Context) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	live, tick, set := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, time.Tick(h.every), 100
	for {
		metrics.Read(live)
		if percent := max(int(100*h.bytes/max(live[0].Value.Uint64(), h.leastLive)), h.leastPercent); percent != set {
			set = percent
			debug.SetGCPercent(percent)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}
