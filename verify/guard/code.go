package guard

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/telemetry"
)

const (
	// startCheckLife is how long the check at a guard's start also counts for its first session.
	startCheckLife = time.Second
	// finishWait is how long a closing guard waits for an install in the background. The install would go on
	// without it, but nobody would hear of a failure.
	finishWait = 5 * time.Second
	// A failed install in the background is tried again after a pause, which doubles up to the limit.
	firstInstallPause, maxInstallPause = time.Second, 10 * time.Minute
)

// errReleaseMoved means that the pin has followed to other code while a session's code was being checked.
var errReleaseMoved = errors.New("the pin has moved to another release")

// A codeState checks locked code before each start, and installs the next release of a following pin.
type codeState struct {
	installs verify.Installs
	events   *telemetry.Recorder
	// startCheck is the check that was made at the guard's start, until a session takes it.
	startCheck atomic.Pointer[codeCheck]

	// mu guards the fields below. It is never held during an install.
	mu sync.Mutex
	// installing is closed when the install in the background ends. It is nil while there is none.
	installing chan struct{}
	// failed is the lock whose install failed last, and pause is how long to wait since then.
	failed codeCheck
	pause  time.Duration
}

type codeCheck struct {
	lock manifest.Digest
	time time.Time
}

// checkAtStart makes a guard refuse at once if its code has changed, or cannot be installed.
func (c *codeState) checkAtStart(ctx context.Context, r *verify.Release) error {
	release, err := c.installs.Use(ctx, r)
	if err == nil {
		release()
		c.startCheck.Store(&codeCheck{r.Code().Digest(), time.Now()})
	}
	return err
}

// use checks the code for one session, and keeps it installed until release is called.
func (c *codeState) use(ctx context.Context, r *verify.Release) (release func(), err error) {
	last := c.startCheck.Swap(nil)
	if last != nil && last.lock == r.Code().Digest() && time.Since(last.time) < startCheckLife {
		return c.installs.Hold(r)
	}
	return c.installs.Use(ctx, r)
}

// installNext installs a pending release in the background, and then calls installed. next may be nil.
func (c *codeState) installNext(sessions *sessionSet, next *verify.Release, installed func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if next == nil || c.installing != nil {
		return
	}
	digest := next.Code().Digest()
	if c.failed.lock != digest {
		c.pause = 0
	} else if time.Since(c.failed.time) < c.pause {
		return
	}
	done := make(chan struct{})
	c.installing = done
	sessions.spawn(func() {
		defer close(done)
		release, err := c.installs.UseDetached(sessions.ctx, next)
		if err == nil {
			installed()
			c.installs.Prune()
			release()
		} else if sessions.ctx.Err() == nil {
			reason := fmt.Sprintf("%s is approved but not installed, so the last good release stays in use: %v",
				next.Manifest().Ref(), err)
			failure := telemetry.Event{Event: telemetry.EventStatus, Code: verify.CodeOf(err), Reason: reason}
			c.events.Announce(failure, "")
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.installing = nil
		if err != nil {
			c.failed, c.pause = codeCheck{digest, time.Now()}, min(max(2*c.pause, firstInstallPause), maxInstallPause)
		}
	})
}

// finish gives an install in the background a moment to end. It ends the sessions first, so that no server waits.
func (c *codeState) finish(sessions *sessionSet) {
	c.mu.Lock()
	installing := c.installing
	c.mu.Unlock()
	if installing == nil || sessions.ctx.Err() != nil {
		return
	}
	for _, s := range sessions.all() {
		s.state.end(context.Canceled)
	}
	await.Closed(installing, finishWait)
}
