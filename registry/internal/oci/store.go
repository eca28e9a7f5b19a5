// Package oci stores releases as OCI artifacts: in a folder of blobs, or in any OCI registry.
//
// [Open] and [OpenRemote] return a [Store]. The storage is not trusted: all that is read is checked against its digest.
package oci

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/signing/manifest"
)

// maxBlobBytes is far above any manifest, so that lowering that limit loses no stored release.
const maxBlobBytes = 256 << 20

// usualBlobBytes is the default limit on a manifest. Larger blobs are read twice.
const usualBlobBytes = 8 << 20

// ErrCorrupt means that a blob is missing, or does not match its digest.
var ErrCorrupt = errors.New("the registry's storage is damaged")

// A backend keeps blobs durably. For one that it lacks, open fails with [fs.ErrNotExist].
type backend interface {
	open(ctx context.Context, digest manifest.Digest) (io.ReadCloser, error)
	// put may skip the write if intact is true, which means that the stored copy has just been verified.
	put(ctx context.Context, digest manifest.Digest, data []byte, intact bool) error
}

// A Store keeps blobs by digest.
type Store struct {
	backend backend
	// stalled is true after a timeout. Then only the holder of probe waits for the backend. Each caller holds a
	// database connection, so a few that wait would otherwise block every status and withdrawal.
	stalled atomic.Bool
	probe   sync.Mutex
}

var errStalled = errors.New("the registry's storage does not answer")

func (s *Store) call(f func(context.Context) error) error {
	if s.stalled.Load() {
		if !s.probe.TryLock() {
			return errStalled
		}
		defer s.probe.Unlock()
	}
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	err := f(ctx)
	var late net.Error
	s.stalled.Store(err != nil && (ctx.Err() != nil || errors.As(err, &late) && late.Timeout()))
	return err
}

// callTimeout bounds one operation on a backend, since some happen under the ledger's lock.
const callTimeout = 20 * time.Second

// Put stores data durably, and replaces a damaged copy where the backend allows that.
func (s *Store) Put(data []byte) (manifest.Digest, error) {
	digest := manifest.Sum(data)
	_, err := s.Get(digest)
	if err != nil && !errors.Is(err, ErrCorrupt) {
		return digest, err
	}
	return digest, s.call(func(ctx context.Context) error { return s.backend.put(ctx, digest, data, err == nil) })
}

// Get returns the blob with that digest.
func (s *Store) Get(digest manifest.Digest) (data []byte, err error) {
	err = s.call(func(ctx context.Context) error {
		data, err = s.read(ctx, digest)
		return err
	})
	return data, err
}

// read keeps a large blob in memory only after a first reading has shown that it matches its digest.
func (s *Store) read(ctx context.Context, digest manifest.Digest) ([]byte, error) {
	data, size, err := s.readUpTo(ctx, digest, usualBlobBytes)
	if err == nil && size > usualBlobBytes {
		data, _, err = s.readUpTo(ctx, digest, size)
	}
	return data, err
}

// readUpTo checks the whole blob, and returns its size and its first bytes.
func (s *Store) readUpTo(ctx context.Context, digest manifest.Digest, keep int64) ([]byte, int64, error) {
	blob, err := s.backend.open(ctx, digest)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, fmt.Errorf("%w: the blob %s is missing", ErrCorrupt, digest)
	}
	if err != nil {
		return nil, 0, err
	}
	defer blob.Close()
	var rest int64
	hash := sha256.New()
	data, err := io.ReadAll(io.TeeReader(io.LimitReader(blob, keep), hash))
	if err == nil && int64(len(data)) == keep {
		rest, err = io.Copy(hash, io.LimitReader(blob, maxBlobBytes-keep))
	}
	// The OCI client checks digests too, and says so only in its message.
	if err != nil && !strings.Contains(err.Error(), "error verifying") {
		return nil, 0, err
	}
	if manifest.Digest(hash.Sum(nil)) != digest {
		return nil, 0, fmt.Errorf("%w: the blob %s does not match its digest", ErrCorrupt, digest)
	}
	return data, int64(len(data)) + rest, nil
}

type folder string

// Open returns a store in a folder, and creates the folder if needed.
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
