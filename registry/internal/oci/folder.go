package oci

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/signing/manifest"
)

type folder string

// Open returns a store in a folder, which it makes if need be.
func Open(dir string) (*Store, error) {
	dir = filepath.Join(dir, "blobs", "sha256")
	return &Store{backend: folder(dir)}, os.MkdirAll(dir, 0o700)
}

func (f folder) open(_ context.Context, digest manifest.Digest) (io.ReadCloser, error) {
	return os.Open(filepath.Join(string(f), digest.Hex()))
}

func (f folder) put(_ context.Context, digest manifest.Digest, data []byte, intact bool) error {
	if !intact {
		if err := atomicwriter.WriteFile(filepath.Join(string(f), digest.Hex()), data, 0o600); err != nil {
			return err
		}
	}
	if runtime.GOOS == "windows" {
		return nil
	}
	// The blob's name must be as durable as the transaction that is about to refer to it.
	dir, err := os.Open(string(f))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
