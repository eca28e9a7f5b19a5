// Package oci stores releases as OCI artifacts, in a folder of blobs that are named by digest.
// The storage is not trusted: everything read is checked against its digest.
package oci

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/signing/manifest"
)

// maxBlobBytes is far above any manifest, so that lowering that limit loses no stored release.
const maxBlobBytes = 256 << 20

// ErrCorrupt means that a blob is missing, or is not what its name says.
var ErrCorrupt = errors.New("the registry's storage is damaged")

// A Store is a folder of blobs.
type Store struct{ dir string }

// Open makes the folder if need be.
func Open(dir string) (*Store, error) {
	s := &Store{filepath.Join(dir, "blobs", "sha256")}
	return s, os.MkdirAll(s.dir, 0o700)
}

// Put stores data durably, and mends a damaged copy.
func (s *Store) Put(data []byte) (manifest.Digest, error) {
	digest := manifest.Sum(data)
	if old, err := s.Get(digest); err != nil || !bytes.Equal(old, data) {
		if err := atomicwriter.WriteFile(filepath.Join(s.dir, digest.Hex()), data, 0o600); err != nil {
			return digest, err
		}
	}
	return digest, s.sync()
}

// sync makes the blob's name as durable as the transaction that is about to refer to it.
func (s *Store) sync() error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// Get returns the blob with that digest.
func (s *Store) Get(digest manifest.Digest) ([]byte, error) {
	f, err := os.Open(filepath.Join(s.dir, digest.Hex()))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: the blob %s is missing", ErrCorrupt, digest)
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxBlobBytes))
	if err != nil {
		return nil, err
	}
	if manifest.Sum(data) != digest {
		return nil, fmt.Errorf("%w: the blob %s does not match its digest", ErrCorrupt, digest)
	}
	return data, nil
}
