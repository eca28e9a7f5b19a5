package telemetry

import (
	"cmp"
	"sync"

	"github.com/assay-mcp/assay/verify"
)

// Collectors sends events to the collectors that organisations' policies name. The guards of one process share it.
// The zero value is ready for use, and the caller must call [Collectors.Close].
type Collectors struct {
	// Own is the user's own collector, which is not sent the events a second time. If it has credentials and no
	// address, they are meant for the organisation's collector.
	Own CollectorOptions

	// mu guards the fields below.
	mu     sync.Mutex
	open   map[verify.CollectorAddress]*Collector
	closed bool
}

// Send queues an event for one collector, and never blocks.
func (all *Collectors) Send(to verify.CollectorAddress, e Event) {
	if to.URL == "" || to.URL == all.Own.URL && cmp.Or(to.Format, "otlp") == cmp.Or(all.Own.Format, "otlp") {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.open[to] == nil && !all.closed {
		o := CollectorOptions{URL: to.URL, Format: to.Format, Notice: all.Own.Notice}
		if all.Own.URL == "" {
			o.Header = all.Own.Header
		}
		if all.open == nil {
			all.open = map[verify.CollectorAddress]*Collector{}
		}
		// The policy's parser has checked the address, more strictly than this does.
		all.open[to], _ = NewCollector(o)
	}
	if c := all.open[to]; c != nil {
		c.Send(e)
	}
}

// Close sends what is queued, as [Collector.Close] does.
func (all *Collectors) Close() {
	all.mu.Lock()
	open := all.open
	all.open, all.closed = nil, true
	all.mu.Unlock()
	for _, c := range open {
		if c != nil {
			c.Close()
		}
	}
}
