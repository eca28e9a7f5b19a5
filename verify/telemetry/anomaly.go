package telemetry

import (
	"fmt"
	"sync"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/mcp"
)

// The codes of an anomaly's event.
const (
	anomalyDestination verify.Code = "new-destination"
	anomalyVolume      verify.Code = "volume"
	anomalySequence    verify.Code = "new-sequence"
)

const (
	// analysisDelay collects calls into batches, so that a single call wakes no goroutine.
	analysisDelay = 100 * time.Millisecond
	// These bound the queue.
	maxPendingCalls, maxPendingDestinations = 8192, 32 << 10
	// maxAnomalies is a limit for each minute, so that anomalies cannot push calls out of the log.
	maxAnomalies = 60
	saveInterval = 30 * time.Second
)

// A ToolCall is a call that was sent to the server.
type ToolCall struct {
	Tool, Principal string
	// Previous is the tool that the same client called before this one, or empty.
	Previous string
	Version  manifest.Version
	Release  manifest.Digest
	// Arguments has the members of the arguments, and Size is their length in bytes.
	Arguments mcp.Members
	Size      int

	time time.Time
	// destinations takes the place of Arguments while the call is queued.
	destinations []string
}

// An anomalyDetector compares calls with the server's baseline. It only reports, so no call waits for it.
type anomalyDetector struct {
	home   string
	events *Recorder

	// queueMu guards the queue. It is held only briefly, since every call takes it.
	queueMu             sync.Mutex
	pending             []ToolCall
	pendingDestinations int
	overflowed          bool
	scheduled           bool
	closed              bool

	// analysisMu guards the fields below, and is held while a batch is analyzed.
	analysisMu sync.Mutex
	baseline   *baseline
	savedAt    time.Time
	unsaved    bool
	// reported counts the anomalies in the current minute.
	minute   int64
	reported int
}

func (d *anomalyDetector) add(call ToolCall) {
	call.time, call.destinations, call.Arguments = time.Now(), destinations(call.Arguments), nil
	d.queueMu.Lock()
	defer d.queueMu.Unlock()
	if call.destinations != nil && d.pendingDestinations > maxPendingDestinations {
		call.destinations, d.overflowed = nil, true
	}
	if d.closed || len(d.pending) >= maxPendingCalls {
		d.overflowed = true
		return
	}
	d.pending = append(d.pending, call)
	d.pendingDestinations += len(call.destinations)
	if !d.scheduled {
		d.scheduled = true
		time.AfterFunc(analysisDelay, func() { d.analyze(false) })
	}
}

// analyze empties the queue. If final is set, it saves the baseline and the queue takes no more calls.
func (d *anomalyDetector) analyze(final bool) {
	d.analysisMu.Lock()
	defer d.analysisMu.Unlock()
	d.queueMu.Lock()
	calls, overflowed := d.pending, d.overflowed
	d.pending, d.pendingDestinations, d.overflowed, d.scheduled = nil, 0, false, false
	d.closed = d.closed || final
	d.queueMu.Unlock()
	if overflowed {
		d.events.Dropped("", "some calls were not checked for anomalies, because they came too fast")
	}
	if len(calls) > 0 && d.baseline == nil {
		var err error
		if d.baseline, err = loadBaseline(d.home, d.events.server); err != nil {
			d.events.Dropped("", fmt.Sprintf("the baseline cannot be read, so an empty one is used: %v", err))
		}
	}
	for _, call := range calls {
		for _, e := range d.baseline.learn(call) {
			d.report(call, e)
		}
		d.unsaved = true
	}
	if d.unsaved && (final || time.Since(d.savedAt) > saveInterval) {
		d.savedAt, d.unsaved = time.Now(), false
		if err := d.baseline.save(); err != nil {
			d.events.Dropped("", fmt.Sprintf("the baseline for anomalies cannot be stored: %v", err))
		}
	}
}

func (d *anomalyDetector) report(call ToolCall, e Event) {
	if minute := call.time.Unix() / 60; minute != d.minute {
		d.minute, d.reported = minute, 0
	}
	d.reported++
	// Volume is always reported: it comes at most once a minute for each tool, and shows that there is a flood.
	if d.reported > maxAnomalies && e.Code != anomalyVolume {
		d.events.Dropped("", fmt.Sprintf("only the first %d anomalies of a minute were logged", maxAnomalies))
		return
	}
	e.Event, e.Method, e.Kind = EventAnomaly, "tools/call", manifest.KindTool
	e.Name, e.Principal, e.Version, e.Release = call.Tool, call.Principal, call.Version, call.Release
	d.events.Record(e)
}
