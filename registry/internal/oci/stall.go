package oci

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	// callTimeout bounds one operation on a backend.
	callTimeout = 20 * time.Second
	// probeWait is how long after a probe's start callers still wait for it.
	probeWait = time.Second
)

var errStalled = errors.New("the registry's storage does not answer")

// An operation is one use of a backend.
type operation func(context.Context) error

// run also reports whether the operation failed for lack of an answer.
func (op operation) run(timeout time.Duration) (timedOut bool, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	err := op(ctx)
	late, isNetwork := errors.AsType[net.Error](err)
	return err != nil && (ctx.Err() != nil || isNetwork && late.Timeout()), err
}

// A breaker keeps callers from waiting for a backend that has stopped answering. Callers queue for database
// connections, so without it their waits would add up.
type breaker struct {
	// probe is a small operation that runs in the background, and shows whether the backend answers again.
	probe operation

	// mu guards the rest. It is never held while the backend is used.
	mu      sync.Mutex
	stalled bool
	// probing is nil unless a probe runs. It ends with the probe, or after probeWait.
	probing context.Context
}

// call runs op, unless an earlier operation has timed out and no probe has been answered since.
func (b *breaker) call(timeout time.Duration, op operation) error {
	if probing := b.probeIfStalled(); probing != nil {
		<-probing.Done()
		if b.isStalled() {
			return errStalled
		}
	}
	timedOut, err := op.run(timeout)
	if timedOut {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.stalled = true
	}
	return err
}

func (b *breaker) isStalled() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.stalled
}

// probeIfStalled starts a probe if one is needed, and returns b.probing.
func (b *breaker) probeIfStalled() context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stalled && b.probing == nil {
		probing, done := context.WithTimeout(context.Background(), probeWait)
		b.probing = probing
		go func() {
			defer done()
			timedOut, _ := b.probe.run(callTimeout)
			b.mu.Lock()
			defer b.mu.Unlock()
			b.stalled, b.probing = timedOut, nil
		}()
	}
	return b.probing
}
