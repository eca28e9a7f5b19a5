package oci

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/assay-mcp/assay/signing/manifest"
)

// A silent backend answers nothing until its channel is closed.
type silent struct {
	backend
	back chan struct{}
}

func (s silent) open(ctx context.Context, _ manifest.Digest) (io.ReadCloser, error) {
	select {
	case <-s.back:
		return io.NopCloser(strings.NewReader(emptyConfig)), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestOnlyOneCallerWaitsForAStalledBackend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back, probed := make(chan struct{}), make(chan error)
		s := &Store{backend: silent{back: back}}
		get := func() error {
			_, err := s.Get(EmptyConfig)
			return err
		}
		if err := get(); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		go func() { probed <- get() }()
		synctest.Wait()
		if err := get(); !errors.Is(err, errStalled) {
			t.Errorf("a second caller gets %v", err)
		}
		close(back)
		if err := <-probed; err != nil || s.stalled.Load() {
			t.Errorf("the backend is back, and the store says %v", err)
		}
	})
}
