// Package guard stands between an MCP client and one pinned server. docs/guard.md is its manual.
//
// [New] makes package verify's decision and keeps it current; [Guard.ServeStdio] or
// [Guard.ServeHTTP] carries the connection. For as long as it lasts, the client is given only
// signed definitions, in their signed bytes, and can call nothing else. What a call returns is
// not signed, and passes unread. Every request takes one way to the server, which is in pipeline.go.
package guard

import (
	"cmp"
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/internal/drift"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// Options configure a [Guard]. A zero field takes its default.
type Options struct {
	// Command, if not nil, must be the pin's.
	Command []string
	// AllowExec uses the pin's launch though this user has not allowed it.
	AllowExec bool
	// Interval is the time between two requests for the registry's status; 15 seconds.
	Interval time.Duration
	// EventLog is the log's path; events.jsonl in the verifier's home.
	EventLog string
	// EventLogBytes is the size at which the log starts a new file; 16 MiB.
	EventLogBytes int
	// Policy decides on each call, for Principal. If it is nil, calls are only held against their schema.
	Policy    *policy.Policy
	Principal policy.Principal
	// PolicyState is shared by the guards of a gateway. If it is nil, the guard has its own.
	PolicyState *PolicyState
	// Timeout bounds one listing, with all its pages; 30 seconds.
	Timeout time.Duration
	Limits  manifest.Limits
	// MaxPages bounds each list; 1,000.
	MaxPages int
	// MaxMessageBytes bounds one JSON-RPC message; 32 MiB.
	MaxMessageBytes int
	// ServerStderr gets what a stdio server writes there, which nobody has checked. It may be nil.
	ServerStderr io.Writer
	// Notice is told what a person should know, in words that quote no unsigned text. It must not
	// wait, and may be nil.
	Notice func(string)
	// OnEvent is given each event that is logged, and must not wait. It may be nil.
	OnEvent func(telemetry.Event)
}

func (o Options) withDefaults() Options {
	o.Interval = cmp.Or(o.Interval, 15*time.Second)
	o.Timeout = cmp.Or(o.Timeout, 30*time.Second)
	o.Limits = o.Limits.WithDefaults()
	o.MaxPages = cmp.Or(o.MaxPages, 1000)
	o.MaxMessageBytes = cmp.Or(o.MaxMessageBytes, defaultMessageBytes)
	if o.Notice == nil {
		o.Notice = func(string) {}
	}
	return o
}

const defaultMessageBytes = 32 << 20

// A Guard guards one pin, for any number of connections.
type Guard struct {
	options     Options
	home        string
	pin         lock.Pin
	onChange    lock.OnChange
	events      *telemetry.Recorder
	lastTool    atomic.Pointer[string]
	schemas     schemaCache
	policyState *PolicyState
	// These are the constants, except in tests.
	drainWait, answerTime time.Duration

	// ctx ends with Close. servers counts the processes and sessions, and running all other goroutines.
	ctx              context.Context
	cancel           context.CancelFunc
	servers, running sync.WaitGroup

	// offer is what a new session starts.
	offer atomic.Pointer[offer]

	checking sync.Mutex
	watch    *verify.Watch
	notes    map[verify.Code]bool
	// checkBegan is when the last check asked the registry, and checkedAt when it ended.
	checkBegan time.Time
	checkedAt  atomic.Int64
	// refused follows the checks, and blocked lasts until a release answers for what was sighted.
	refused, blocked atomic.Pointer[verify.Problem]
	sighted          atomic.Pointer[drift.Record]
	// blocking is held while a block is set, read from the disk or lifted, so that a guard never
	// takes its own block for another's, or lifts one that it has not looked at.
	blocking sync.Mutex

	mu       sync.Mutex
	sessions map[*session]bool
	clients  httpClients
}

// New checks the pin and starts nothing yet. It fails if the pin itself is wrong, or not allowed.
// A guard whose release is blocked, withdrawn or without a status is made, and [Guard.Err] says so.
// The caller must call [Guard.Close].
func New(ctx context.Context, v *verify.Verifier, pin lock.Pin, o Options) (*Guard, error) {
	g := &Guard{
		options: o.withDefaults(), home: v.Home(), pin: pin, drainWait: drainWait, answerTime: policy.AnswerTime,
		sessions: map[*session]bool{},
	}
	var err error
	logging := telemetry.Options{Path: o.EventLog, MaxBytes: o.EventLogBytes, Notice: o.Notice, OnEvent: o.OnEvent}
	if g.events, err = telemetry.NewRecorder(v.Home(), pin, logging); err != nil {
		return nil, &advised{err, advice(codeOf(err), pin)}
	}
	g.clients.legacy.Max = maxClients
	g.ctx, g.cancel = context.WithCancel(context.WithoutCancel(ctx))
	if err := g.start(ctx, v); err != nil {
		g.cancel()
		g.events.Record(telemetry.Event{Event: telemetry.EventRefused, Code: codeOf(err), Reason: err.Error()})
		g.events.Close()
		return nil, &advised{err, advice(codeOf(err), pin)}
	}
	return g, nil
}

func (g *Guard) start(ctx context.Context, v *verify.Verifier) error {
	if err := g.prepare(v); err != nil {
		return err
	}
	// Only the first check shows which release a following pin stands for.
	g.checkBegan = time.Now()
	notes, refusal := g.watch.Check(ctx, startWait)
	if err := g.recordOrRefuse(ctx, telemetry.Event{Event: telemetry.EventStarted}.ForRelease(g.watch.Release())); err != nil {
		return err
	}
	fresh := g.apply(notes, refusal)
	g.running.Go(func() { g.poll(fresh) })
	return nil
}

func (g *Guard) prepare(v *verify.Verifier) (err error) {
	g.pin, err = lock.Retry(g.pin, func(pin lock.Pin) (err error) {
		if g.watch, err = v.Watch(pin); err != nil {
			return err
		}
		return g.takeOffer()
	})
	if err != nil {
		return err
	}
	if g.onChange, err = g.watch.OnChange(); err != nil {
		return err
	}
	for _, note := range g.release().Notes() {
		g.options.Notice(note.Message)
	}
	if g.policyState = g.options.PolicyState; g.policyState != nil {
		return nil
	}
	if g.options.Policy.HasLimits() {
		g.options.Notice("the policy's limits are left aside: only the gateway applies them")
	}
	g.policyState, err = newPolicyState()
	return err
}

// Err returns why the server may not be used now, wrapping a [*verify.Problem], or nil.
func (g *Guard) Err() error {
	if p := cmp.Or(g.blocked.Load(), g.refused.Load()); p != nil {
		return &advised{p, advice(p.Code, g.pin)}
	}
	return nil
}

// Close ends every session, and returns when the processes that the guard started have ended.
func (g *Guard) Close() {
	// Under the lock, so that no session starts once the wait has begun.
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.servers.Wait()
	// What is left may be stuck on a client that does not read, or on another process's lock.
	done := make(chan struct{})
	go func() {
		defer close(done)
		g.running.Wait()
	}()
	select {
	case <-done:
	case <-time.After(2 * time.Second):
	}
	g.events.Close()
}
