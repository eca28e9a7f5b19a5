package oci

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
)

// A silent backend answers each kind of operation only once its channel is closed.
type silent struct{ reads, writes chan struct{} }

func awaitClose(ctx context.Context, back chan struct{}) error {
	select {
	case <-back:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s silent) open(ctx context.Context, _ manifest.Digest) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader(emptyConfig)), awaitClose(ctx, s.reads)
}

func (s silent) put(ctx context.Context, _ manifest.Digest, _ []byte, _ bool) error {
	return awaitClose(ctx, s.writes)
}

func TestOnlyTheFirstCallerWaitsForAStalledBackend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := silent{make(chan struct{}), make(chan struct{})}
		s := newStore(b)
		// The clock here is not real.
		expect := func(want error, wait time.Duration, call func() error) {
			t.Helper()
			began := time.Now()
			if err := call(); !errors.Is(err, want) || time.Since(began) != wait {
				t.Errorf("got %v after %v, want %v after %v", err, time.Since(began), want, wait)
			}
		}
		get := func() error {
			_, err := s.WithTimeout(5 * time.Second).Get(EmptyConfig)
			return err
		}
		put := func() error {
			_, err := s.Put([]byte(emptyConfig))
			return err
		}
		expect(context.DeadlineExceeded, 5*time.Second, get)
		expect(errStalled, probeWait, get)
		expect(errStalled, 0, put)
		time.Sleep(callTimeout)
		expect(errStalled, probeWait, put)

		close(b.reads)
		synctest.Wait()
		expect(nil, 0, get)
		expect(context.DeadlineExceeded, callTimeout, put)
		expect(nil, 0, get)
		expect(errStalled, probeWait, put)

		// The first call after the backend is back works, although no probe was running.
		time.Sleep(callTimeout)
		close(b.writes)
		expect(nil, 0, put)
	})
}
