package oci

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
)

// An endless backend gives any blob as bytes without end, as a compressed bomb inflates.
type endless struct{ backend }

func (e endless) open(context.Context, manifest.Digest) (io.ReadCloser, error) {
	return io.NopCloser(e), nil
}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestAnEndlessBlobIsNotKept(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := newStore(endless{}).Get(EmptyConfig)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, ErrCorrupt) || allocated > 8*usualBlobBytes {
		t.Errorf("got %v after allocating %d bytes", err, allocated)
	}
}

func TestALargeBlobIsReadWhole(t *testing.T) {
	s := newStore(folder(t.TempDir()))
	for _, size := range []int{usualBlobBytes, usualBlobBytes + 1} {
		want := bytes.Repeat([]byte("a"), size)
		digest, err := s.Put(want)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := s.Get(digest); err != nil || !bytes.Equal(got, want) {
			t.Errorf("got %d of %d bytes: %v", len(got), size, err)
		}
	}
}
