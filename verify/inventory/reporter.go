// Package inventory tells a registry which servers this machine runs, if the registry's policy asks for that.
//
// A process has one [Reporter], and each of its guards has a [Tracker]. All processes of one ASSAY_HOME add to one
// file there, and each check-in reports that whole file. So what happened offline is reported later.
//
// All work happens in the background, and a failure stops no server. The package is not supported API.
package inventory

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/endpoint"
)

const (
	// saveInterval is how often counts are saved, and how soon a failed check-in is tried again.
	saveInterval = time.Minute
	// minGap lets the events of a busy moment share one check-in.
	minGap = time.Second
	// closeWait bounds how long the last check-in can delay the end of the process.
	closeWait = 3 * time.Second
)

// Options configure a [Reporter].
type Options struct {
	// Machine returns the description of this machine, without its policy. It gets the projects in which guards have
	// run, and is called only for a check-in.
	Machine func(projects []string) checkin.Machine
	// Gateway makes check-ins name the people who call.
	Gateway bool
	// Notice receives a message for a person when check-ins begin to fail.
	Notice func(string)
}

// A Reporter sends the check-ins of one process.
type Reporter struct {
	options Options
	wake    chan struct{}
	// ctx ends a check-in that takes too long at the end. closing asks for the last one, and done follows it.
	ctx           context.Context
	cancel        context.CancelFunc
	closing, done chan struct{}
	failing       atomic.Bool

	// mu guards the fields below. It is never held while calling into another package.
	mu       sync.Mutex
	verifier *verify.Verifier
	trackers []*Tracker
}

// NewReporter starts a reporter. The caller must call [Reporter.Close], after closing the guards.
func NewReporter(o Options) *Reporter {
	r := &Reporter{options: o, wake: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{})}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	go r.run()
	return r
}

// Close saves the counts, and waits a moment for the last check-in.
func (r *Reporter) Close() {
	defer r.cancel()
	close(r.closing)
	await.Closed(r.done, closeWait)
}

func (r *Reporter) notify() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *Reporter) run() {
	defer close(r.done)
	var sending sync.WaitGroup
	defer sending.Wait()
	for closed := false; !closed; {
		select {
		case <-r.wake:
		case <-time.After(saveInterval):
		case <-r.closing:
			closed = true
		}
		// Saving never waits for sending, so a registry that does not answer costs no counts.
		for _, send := range r.save() {
			sending.Go(func() { r.note(send()) })
		}
		await.Closed(r.closing, minGap)
	}
}

// save adds the guards' news to each registry's file, and returns the functions that send the check-ins that are due.
func (r *Reporter) save() (sends []func() error) {
	r.mu.Lock()
	v, trackers := r.verifier, slices.Clone(r.trackers)
	r.mu.Unlock()
	if len(trackers) == 0 {
		return nil
	}
	// A guard refuses its server if the policy cannot be read, and says so itself.
	recipients, _ := v.Recipients()
	if len(recipients) == 0 {
		r.forget(slices.DeleteFunc(trackers, func(t *Tracker) bool { return !t.isStopped() }))
		return nil
	}
	var news []update
	var stopped []*Tracker
	for _, t := range trackers {
		if t.isStopped() {
			stopped = append(stopped, t)
		}
		news = append(news, t.withCredentials(t.take())...)
	}
	r.forget(stopped)
	for _, to := range recipients {
		s := store{folder: filepath.Join(v.Home(), "inventory"), to: to}
		due, key, err := s.add(news, time.Now())
		if err != nil {
			r.note(err)
		} else if due != nil {
			sends = append(sends, func() error { return r.send(s, due, key) })
		}
	}
	return sends
}

func (r *Reporter) forget(stopped []*Tracker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trackers = slices.DeleteFunc(r.trackers, func(t *Tracker) bool { return slices.Contains(stopped, t) })
}

func (r *Reporter) send(s store, h *history, key *signing.Key) error {
	report := checkin.Report{
		Origin: s.to.Origin, Sequence: h.Sequence,
		Machine: r.options.Machine(h.projects()), Servers: h.servers(s.to.Withdrawal, time.Now()),
	}
	report.Policy = s.to.Digest
	isFull := func(s checkin.Server) bool {
		return len(s.Callers) == checkin.MaxCallers || len(s.Credentials) == checkin.MaxCredentials
	}
	report.Truncated = slices.ContainsFunc(report.Servers, isFull)
	signed, err := report.Sign(key)
	if err != nil {
		return err
	}
	err = s.to.Send(r.ctx, signed)
	// A conflict means that a newer check-in has arrived first, or that the registry wants no more.
	if refusal, ok := errors.AsType[*endpoint.Error](err); err != nil && (!ok || refusal.Code != "conflict") {
		return err
	}
	return s.markSent(h.Sequence, time.Now())
}

// note reports the first of a run of failures.
func (r *Reporter) note(err error) {
	if wasFailing := r.failing.Swap(err != nil); err != nil && !wasFailing && r.ctx.Err() == nil {
		r.options.Notice(fmt.Sprintf("cannot check in with the registry, and will try again: %v", err))
	}
}
