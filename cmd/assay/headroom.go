package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// A server's heap is mostly its index, which lives for good. Go would let garbage grow as large again.
const (
	headroomBytes      = 48 << 20
	minHeadroomPercent = 20
)

// boundHeadroom holds the garbage between collections to headroomBytes or a fifth of the live heap,
// whichever is more, until ctx ends. Unlike a memory limit, that cannot choke a larger registry.
func boundHeadroom(ctx context.Context) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	live, tick, set := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, time.Tick(250*time.Millisecond), 100
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		metrics.Read(live)
		// A small heap may grow as if 16 MiB were live.
		if percent := max(int(100*headroomBytes/max(live[0].Value.Uint64(), 16<<20)), minHeadroomPercent); percent != set {
			set = percent
			debug.SetGCPercent(percent)
		}
	}
}
