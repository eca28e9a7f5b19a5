package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/telemetry/internal/eventlog"
)

const (
	maxNameRunes = 200
	// MaxReported bounds the events that a server can cause within reportPeriod. Without it, a server
	// that invents new tools for each list would push its calls out of the log in seconds.
	MaxReported  = 2000
	reportPeriod = 24 * time.Hour
	// maxNotices bounds the different texts that [Recorder.NoticeOnce] shows in a minute.
	maxNotices = 32
)

var pid = os.Getpid()

// Options configure a [Recorder]. A zero field takes its default.
type Options struct {
	// Path is the event log. The default is events.jsonl in the home folder.
	Path string
	// MaxBytes is the size at which the log starts a new file. The default is 16 MiB.
	MaxBytes int
	// Notice receives messages for a person, and OnEvent each event. Neither may block.
	Notice  func(string)
	OnEvent func(Event)
}

// LogPath returns the path of the event log: the given one, or else the default in home.
func LogPath(home, path string) string { return cmp.Or(path, filepath.Join(home, "events.jsonl")) }

// A Recorder records the events of one pinned server. It is safe for use by several goroutines.
type Recorder struct {
	options   Options
	server    manifest.Name
	lockfile  string
	release   atomic.Pointer[ledger.Release]
	log       *eventlog.Log
	anomalies anomalyDetector

	// mu guards the fields below. It is never held while writing.
	mu sync.Mutex
	// reported has the events that RecordOnce has logged, and fullSince is when it reached MaxReported.
	reported  map[manifest.Digest]bool
	fullSince time.Time
	// noticed has the texts that NoticeOnce has shown in the last minute.
	noticed map[string]time.Time
}

// NewRecorder opens no file yet. The caller must call [Recorder.Close].
func NewRecorder(home string, pin lock.Pin, o Options) (*Recorder, error) {
	lockfile, err := canonicalPath(pin.File)
	if err != nil {
		return nil, err
	}
	r := &Recorder{
		options: o, server: pin.Name, lockfile: lockfile,
		log:      eventlog.New(LogPath(home, o.Path), int64(cmp.Or(o.MaxBytes, 16<<20))),
		reported: map[manifest.Digest]bool{}, noticed: map[string]time.Time{},
	}
	r.anomalies.home, r.anomalies.events = home, r
	r.SetRelease(pin.Release)
	return r, nil
}

// canonicalPath gives a lockfile one name in the event log, by whichever path it was reached.
func canonicalPath(lockfile string) (string, error) {
	path, err := filepath.Abs(lockfile)
	if err != nil {
		return "", err
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	return filepath.Join(dir, filepath.Base(path)), err
}

// SetRelease sets the release for events that do not name one.
func (r *Recorder) SetRelease(release ledger.Release) { r.release.Store(&release) }

// complete adds the fields that every event has.
func (r *Recorder) complete(e *Event) {
	e.Time, e.PID, e.Lockfile, e.Server = time.Now().UTC(), pid, r.lockfile, r.server
	e.Name, e.Method = truncate(e.Name), truncate(e.Method)
	if e.Release.IsZero() {
		release := r.release.Load()
		e.Version, e.Release = release.Version, release.Digest
	}
}

func truncate(s string) string {
	if len(s) <= maxNameRunes {
		return s
	}
	return fmt.Sprintf("%.*s", maxNameRunes, s)
}

// Record logs an event on which nothing depends. It does not wait for a log that is stuck.
func (r *Recorder) Record(e Event) {
	r.complete(&e)
	r.log.Post(e.line())
	r.publish(e)
}

// RecordOrFail logs an event that must be in the log before the caller goes on.
func (r *Recorder) RecordOrFail(ctx context.Context, e Event) error {
	r.complete(&e)
	err := r.log.Append(ctx, e.line())
	if err == nil {
		r.publish(e)
	}
	return err
}

func (r *Recorder) publish(e Event) {
	if r.options.OnEvent != nil {
		r.options.OnEvent(e)
	}
}

// RecordOnce logs an event unless it has been logged before, so that a server which repeats itself
// cannot push other events out of the log. It reports whether the event was new.
func (r *Recorder) RecordOnce(e Event) bool {
	key := manifest.Sum(fmt.Append(nil, e.Event, e.Definition, e.Reason))
	r.mu.Lock()
	if len(r.reported) > MaxReported && time.Since(r.fullSince) > reportPeriod {
		clear(r.reported)
	}
	if r.reported[key] || len(r.reported) > MaxReported {
		r.mu.Unlock()
		return false
	}
	r.reported[key] = true
	if len(r.reported) > MaxReported {
		r.fullSince = time.Now()
		const reason = "too much was withheld, replaced or dropped, so no more of that is logged for a day"
		e = Event{Event: EventDropped, Reason: reason}
	}
	r.mu.Unlock()
	r.Record(e)
	return true
}

// Dropped logs the first message that is dropped for each reason. The method may be empty.
func (r *Recorder) Dropped(method, reason string) {
	r.RecordOnce(Event{Event: EventDropped, Method: method, Reason: reason})
}

// Announce logs an event and shows its reason to the user, followed by the advice if there is any.
func (r *Recorder) Announce(e Event, advice string) {
	r.Record(e)
	if advice != "" {
		e.Reason += "; " + advice
	}
	r.Notice(e.Reason)
}

// Notice shows a message to the user.
func (r *Recorder) Notice(text string) {
	if r.options.Notice != nil {
		r.options.Notice(text)
	}
}

// NoticeOnce shows a message unless it has been shown in the last minute.
func (r *Recorder) NoticeOnce(text string) {
	r.mu.Lock()
	maps.DeleteFunc(r.noticed, func(_ string, at time.Time) bool { return time.Since(at) > time.Minute })
	_, repeated := r.noticed[text]
	show := !repeated && len(r.noticed) < maxNotices
	if show {
		r.noticed[text] = time.Now()
	}
	r.mu.Unlock()
	if show {
		r.Notice(text)
	}
}

// Observe queues a call to be checked for anomalies. It does not wait for the check.
func (r *Recorder) Observe(call ToolCall) { r.anomalies.add(call) }

// Reopen makes the next event open the log again, in case someone has moved or removed the file.
func (r *Recorder) Reopen() { r.log.Close() }

// Close checks the calls that are still queued, and closes the log.
func (r *Recorder) Close() {
	r.anomalies.analyze(true)
	r.log.Close()
}
