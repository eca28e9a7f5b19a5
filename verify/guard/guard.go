// Package guard checks the messages between an MCP client and one pinned server.
//
// [New] verifies the pin and keeps that decision current. [Guard.ServeStdio], [Guard.ServeHTTP] or
// [Guard.Connect] then carries a client's connection. The client is given only signed definitions, in
// their signed bytes, and can call nothing else. What a call returns is not signed. The guard hides the
// pin's secrets in it, and applies the policy's "results". docs/guard.md is the manual.
// The package is not supported API.
//
// To read the code, begin with pipeline.go, through which every request and every result passes.
// A pinState says whether the server may be used at all. A session is one connection to the server,
// and consists of an upstream (the transport), a lister (the verified lists), a contentChecker and an
// inbound (what the server sends by itself).
package guard

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/destination"
	"github.com/assay-mcp/assay/verify/inventory"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/telemetry"
)

const (
	defaultSpeaker = "assay guard"
	// closeWait bounds how long [Guard.Close] waits for goroutines that are stuck.
	closeWait = 2 * time.Second
)

// Options configure a [Guard]. A zero field takes its default.
type Options struct {
	// Command, if not nil, must be the pin's.
	Command []string
	// AllowExec uses the pin's launch even if this user has not allowed it.
	AllowExec bool
	// AnyHost serves HTTP under any host name, for a guard that other machines may reach.
	AnyHost bool
	// Interval is the time between two requests for the registry's status. The default is 15 seconds.
	Interval time.Duration
	// Began is the time from which intervals are counted. Guards that have the same one and the same verifier share
	// their requests. The default is now.
	Began time.Time
	// EventLog and EventLogBytes are as Path and MaxBytes in [telemetry.Options].
	EventLog      string
	EventLogBytes int
	// Policy is the user's own, and may be nil. It decides on each call together with the organisation's. Principal is
	// the caller while nobody is signed in.
	Policy    *policy.Policy
	Principal policy.Principal
	// PolicyState is shared by the guards of a gateway. If it is nil, the guard has its own.
	PolicyState *PolicyState
	// Collectors sends events to the collectors that organisations name. If it is nil, the guard has its own.
	Collectors *telemetry.Collectors
	// Timeout bounds one listing, with all its pages. The default is 30 seconds.
	Timeout time.Duration
	Limits  manifest.Limits
	// MaxPages bounds each list. The default is 1,000.
	MaxPages int
	// MaxMessageBytes bounds one JSON-RPC message. The default is 32 MiB.
	MaxMessageBytes int
	// Budget bounds the large messages that are held at once. It may be nil.
	Budget *mcp.Budget
	// Speaker begins each error that a client is given. The default is "assay guard".
	Speaker string
	// ServerStderr receives the unchecked text that a stdio server writes there. It may be nil.
	ServerStderr io.Writer
	// Notice receives messages for a person, which quote no unsigned text. OnEvent receives each event
	// that is logged. Either may be nil, and neither may block.
	Notice  func(string)
	OnEvent func(telemetry.Event)
	// Inventory reports the guard in this machine's check-ins. It may be nil.
	Inventory *inventory.Reporter
}

func (o Options) withDefaults() Options {
	o.Interval = cmp.Or(o.Interval, 15*time.Second)
	o.Began = cmp.Or(o.Began, time.Now())
	o.Timeout = cmp.Or(o.Timeout, 30*time.Second)
	o.Limits = o.Limits.WithDefaults()
	o.MaxPages = cmp.Or(o.MaxPages, 1000)
	o.MaxMessageBytes = cmp.Or(o.MaxMessageBytes, mcp.DefaultMaxMessageBytes)
	o.Speaker = cmp.Or(o.Speaker, defaultSpeaker)
	return o
}

// A Guard guards one pin, for any number of connections.
type Guard struct {
	options  Options
	events   *telemetry.Recorder
	state    *pinState
	rules    *ruleKeeper
	sessions *sessionSet
	tracker  *inventory.Tracker
	clients  httpClients
	schemas  schemaCache
	// folder is nil for a gateway's guard.
	folder *destination.Folder
	// oneUser is false for a gateway's guard.
	oneUser bool
	// ownCollectors is used if the options have none.
	ownCollectors telemetry.Collectors
	// lastTool is the tool that the guard's one user called last. A gateway keeps its own for each client.
	lastTool atomic.Pointer[string]
	// Only tests change these two.
	drainWait, answerTime time.Duration
}

// New checks the pin and starts no server yet. It fails if the pin itself is wrong, or not allowed.
// If the release is blocked or withdrawn, or there is no status, New succeeds and [Guard.Err] says so.
// The caller must call [Guard.Close].
func New(ctx context.Context, v *verify.Verifier, pin lock.Pin, o Options) (*Guard, error) {
	g := &Guard{options: o.withDefaults(), drainWait: drainWait, answerTime: policy.AnswerTime}
	g.options.Collectors, g.oneUser = cmp.Or(o.Collectors, &g.ownCollectors), o.PolicyState == nil
	g.rules, g.tracker = newRuleKeeper(&g.options, pin), o.Inventory.Track(v, pin)
	logging := telemetry.Options{
		Path: o.EventLog, MaxBytes: o.EventLogBytes, Notice: o.Notice, OnEvent: g.publish,
	}
	events, err := telemetry.NewRecorder(v.Home(), pin, logging)
	if err != nil {
		g.tracker.Stop()
		return nil, withAdvice(err, pin)
	}
	g.events, g.sessions = events, newSessionSet(context.WithoutCancel(ctx))
	g.clients.legacy.Max, g.clients.budget = maxClients, mcp.NewBudget()
	if err := g.start(ctx, v, pin); err != nil {
		events.Record(telemetry.Event{Event: telemetry.EventRefused, Code: verify.CodeOf(err), Reason: err.Error()})
		release, code := pin.Release, cmp.Or(verify.CodeOf(err), verify.Unreachable)
		if g.state != nil {
			release, _ = g.standing()
		}
		g.tracker.Start(func() (ledger.Release, verify.Code) { return release, code })
		g.Close()
		return nil, withAdvice(err, pin)
	}
	g.tracker.Start(g.standing)
	return g, nil
}

func (g *Guard) publish(e telemetry.Event) {
	g.tracker.Observe(e)
	g.rules.publish(e)
}

// standing is the guard's [inventory.Standing].
func (g *Guard) standing() (ledger.Release, verify.Code) {
	m := g.state.release().Manifest()
	release := ledger.Release{Ref: m.Ref(), Digest: m.Digest()}
	if g.state.block.problem.Load() != nil {
		return release, verify.Blocked
	}
	return release, verify.CodeOf(g.Err())
}

func (g *Guard) start(ctx context.Context, v *verify.Verifier, pin lock.Pin) (err error) {
	g.state, err = newPinState(v, pin, &g.options, g.events, g.sessions)
	if err != nil {
		// A policy that this machine has not seen yet may let the pin run.
		_ = v.RefreshPolicies(ctx)
		g.state, err = newPinState(v, pin, &g.options, g.events, g.sessions)
	}
	if err != nil {
		return err
	}
	g.state.rules = g.rules
	if g.oneUser {
		// The first check waits only briefly, and a client lists its tools right after it.
		v.SignIns().Person(ctx)
		if g.options.Policy.HasLimits() {
			g.events.Notice("the policy's limits are ignored, because only the gateway applies them")
		}
		if g.options.PolicyState, err = newPolicyState(); err != nil {
			return err
		}
		g.shareDestinations(v.Home())
	}
	fresh, err := g.state.firstCheck(ctx)
	if err == nil && g.Err() == nil {
		err = g.state.code.checkAtStart(ctx, g.state.release())
	}
	if err == nil {
		g.joinDestinations(ctx)
		g.sessions.spawn(func() { g.poll(fresh) })
	}
	return err
}

// poll asks the registry for its status until the guard is closed.
func (g *Guard) poll(fresh bool) {
	// A registry that was only too slow for the first check is asked again at once.
	fresh = fresh || g.state.check(pollWait, 0)
	for {
		interval, now := g.options.Interval, time.Now()
		if !fresh {
			interval = min(interval, retryInterval)
		}
		wait := g.state.watch.Interval(interval - now.Sub(g.options.Began)%interval)
		if !await.Sleep(g.sessions.ctx, wait) {
			return
		}
		g.events.Reopen()
		g.clients.legacy.Expire()
		fresh = g.state.poll(now.Add(wait))
		// The check may have brought an organisation's policy that needs the records.
		g.joinDestinations(g.sessions.ctx)
	}
}

// Err returns why the server may not be used now, wrapping a [*verify.Problem], or nil.
func (g *Guard) Err() error { return g.state.err() }

// Signed returns the contents of the pinned release. The caller must not change them.
func (g *Guard) Signed() manifest.Contents { return g.state.release().Manifest().Contents() }

// Remote returns the URL of a remote server, and the headers that its pin gives it. Both may hold secrets.
func (g *Guard) Remote() (url string, header http.Header) {
	t := g.state.current.Load().target
	return t.URL, t.Header
}

// IsConfined reports whether the server's command runs in a sandbox.
func (g *Guard) IsConfined() bool { return g.state.current.Load().target.Sandbox != nil }

// Close ends every session, and returns when the servers that the guard started have ended. An install of the next
// release may go on.
func (g *Guard) Close() {
	if g.state != nil {
		g.state.code.finish(g.sessions)
	}
	g.sessions.close()
	if g.folder != nil {
		g.folder.Close()
	}
	g.events.Close()
	g.tracker.Stop()
	g.ownCollectors.Close()
}

// A sessionSet has a guard's open sessions and its background goroutines.
type sessionSet struct {
	// ctx ends when the guard is closed.
	ctx    context.Context
	cancel context.CancelFunc
	// servers counts the sessions whose server has not ended, and background the other goroutines.
	servers, background sync.WaitGroup

	// mu guards open. It is also held while a goroutine is started, so that none starts once close waits.
	mu   sync.Mutex
	open map[*session]bool
}

func newSessionSet(ctx context.Context) *sessionSet {
	set := &sessionSet{open: map[*session]bool{}}
	set.ctx, set.cancel = context.WithCancel(ctx)
	return set
}

// add connects a session to its server. It holds the lock meanwhile, so a refusal is either seen by
// connect, or finds the session in the set and ends it.
func (set *sessionSet) add(connect func() (*session, error)) (*session, error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if err := set.ctx.Err(); err != nil {
		return nil, err
	}
	s, err := connect()
	if err != nil {
		return nil, err
	}
	set.open[s] = true
	set.servers.Add(1)
	s.server.closeAtEnd(func() {
		defer set.servers.Done()
		set.mu.Lock()
		defer set.mu.Unlock()
		delete(set.open, s)
	})
	return s, nil
}

// spawn runs work in a goroutine that close waits for. It does nothing once the guard is closed.
func (set *sessionSet) spawn(work func()) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.ctx.Err() == nil {
		set.background.Go(work)
	}
}

func (set *sessionSet) all() []*session {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.Collect(maps.Keys(set.open))
}

func (set *sessionSet) close() {
	set.mu.Lock()
	set.cancel()
	set.mu.Unlock()
	set.servers.Wait()
	// The other goroutines may be stuck on a client that does not read, or on another process's lock.
	done := make(chan struct{})
	go func() {
		set.background.Wait()
		close(done)
	}()
	await.Closed(done, closeWait)
}
