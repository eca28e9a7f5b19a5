package guard

import (
	"fmt"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
)

const eventAnomaly = "anomaly"

// The codes of an anomaly's event.
const (
	anomalyDestination verify.Code = "new-destination"
	anomalyVolume      verify.Code = "volume"
	anomalySequence    verify.Code = "new-sequence"
)

const (
	// studyDelay gathers calls, so that a call wakes no goroutine.
	studyDelay = 100 * time.Millisecond
	// These bound what waits to be studied. One call's arguments fit, whatever their size.
	maxPendingCalls, maxPendingBytes = 8192, 8 << 20
	// maxAnomalies a minute keeps them from pushing calls out of the log.
	maxAnomalies = 60
	saveGap      = 30 * time.Second
)

// A sighting is a call of a tool that went out.
type sighting struct {
	time            time.Time
	tool, principal string
	version         manifest.Version
	release         manifest.Digest
	// after is the caller's tool before this one, or empty.
	after     string
	size      int
	arguments jsontext.Value
}

// A lookout holds calls against what is usual for the server. It only ever reports, so nothing
// waits for it. The zero value has read nothing yet.
type lookout struct {
	mu           sync.Mutex
	pending      []sighting
	pendingBytes int
	overrun      bool
	// last is the tool of the last call, for a guard's one user.
	last   string
	timer  *time.Timer
	closed bool

	// studying guards the rest.
	studying sync.Mutex
	usual    *baseline
	saved    time.Time
	unsaved  bool
	minute   int64
	reported int
}

// sight is all that a call pays for anomalies.
func (g *Guard) sight(r *request, e Event) {
	l, arguments := &g.lookout, r.params["arguments"]
	call := sighting{time: time.Now(), tool: e.Name, principal: e.Principal, size: len(arguments)}
	call.version, call.release = e.Version, e.Release
	if r.caller != nil && r.caller.NoteTool != nil {
		call.after = r.caller.NoteTool()
	}
	// Arguments keep the whole message in memory, so only those wait that point somewhere.
	held := 0
	for range destinations(arguments) {
		call.arguments, held = arguments, len(r.Params)
		break
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.caller == nil {
		call.after, l.last = l.last, call.tool
	}
	if held > 0 && l.pendingBytes > maxPendingBytes {
		call.arguments, l.overrun = nil, true
	}
	if l.closed || len(l.pending) >= maxPendingCalls {
		l.overrun = true
		return
	}
	l.pending, l.pendingBytes = append(l.pending, call), l.pendingBytes+held
	if l.timer == nil {
		l.timer = time.AfterFunc(studyDelay, func() { g.study(false) })
	}
}

// study works off the calls that wait. After the last time, it takes no more.
func (g *Guard) study(last bool) {
	l := &g.lookout
	l.studying.Lock()
	defer l.studying.Unlock()
	l.mu.Lock()
	calls, overrun := l.pending, l.overrun
	l.pending, l.pendingBytes, l.overrun, l.timer, l.closed = nil, 0, false, nil, l.closed || last
	l.mu.Unlock()
	if overrun {
		g.dropped("", "calls came faster than they could be studied for anomalies, so some were not")
	}
	if len(calls) > 0 && l.usual == nil {
		var err error
		if l.usual, err = loadBaseline(g.home, g.pin.Name); err != nil {
			g.dropped("", fmt.Sprintf("anomalies are judged from nothing, since the baseline cannot be read: %v", err))
		}
	}
	for _, call := range calls {
		for _, e := range l.usual.learn(call) {
			g.reportAnomaly(call, e)
		}
		l.unsaved = true
	}
	if l.unsaved && (last || time.Since(l.saved) > saveGap) {
		l.saved, l.unsaved = time.Now(), false
		if err := l.usual.save(); err != nil {
			g.dropped("", fmt.Sprintf("the baseline for anomalies cannot be stored: %v", err))
		}
	}
}

func (g *Guard) reportAnomaly(call sighting, e Event) {
	l := &g.lookout
	if minute := call.time.Unix() / 60; minute != l.minute {
		l.minute, l.reported = minute, 0
	}
	// Volume is reported once a minute for each tool, and is what a flood of the others shows as.
	if l.reported++; l.reported > maxAnomalies && e.Code != anomalyVolume {
		g.dropped("", fmt.Sprintf("more than %d anomalies came in a minute, and the rest of those were not logged", maxAnomalies))
		return
	}
	e.Event, e.Method, e.Kind, e.Name, e.Principal = eventAnomaly, "tools/call", uses["tools/call"], call.tool, call.principal
	e.Version, e.Release = call.version, call.release
	g.record(e)
}
