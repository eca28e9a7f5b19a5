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
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/outbound"
)

// maxBlobBytes is far above any manifest, so that lowering that limit loses no stored release.
const maxBlobBytes = 256 << 20

// usualBlobBytes is the default limit on a manifest. Larger blobs are read twice.
const usualBlobBytes = 8 << 20

const blobType = "application/vnd.assay.blob.v1"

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
	timeout time.Duration
	// A backend may answer reads while its writes hang.
	reads, writes *breaker
}

func newStore(b backend) *Store {
	s := &Store{backend: b, timeout: callTimeout}
	s.reads = &breaker{probe: func(ctx context.Context) error {
		_, err := s.read(ctx, EmptyConfig)
		return err
	}}
	s.writes = &breaker{probe: func(ctx context.Context) error {
		return b.put(ctx, EmptyConfig, []byte(emptyConfig), false)
	}}
	return s
}

// WithTimeout returns the same store with another limit on the time of each operation.
func (s *Store) WithTimeout(timeout time.Duration) *Store {
	other := *s
	other.timeout = timeout
	return &other
}

// Put stores data durably, and replaces a damaged copy where the backend allows that.
func (s *Store) Put(data []byte) (manifest.Digest, error) {
	digest := manifest.Sum(data)
	_, err := s.Get(digest)
	// If the credentials are wrong, the write is refused too.
	if err != nil && !errors.Is(err, ErrCorrupt) && !isDenied(err) {
		return digest, err
	}
	put := func(ctx context.Context) error { return s.backend.put(ctx, digest, data, err == nil) }
	return digest, s.writes.call(s.timeout, put)
}

// Get returns the blob with that digest.
func (s *Store) Get(digest manifest.Digest) (data []byte, err error) {
	err = s.reads.call(s.timeout, func(ctx context.Context) error {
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
	return newStore(folder(dir)), os.MkdirAll(dir, 0o700)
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

// A Remote is a path in an OCI registry. Approved releases are stored below it under their own names.
// All blobs, including those of pending releases, are in one repository that no server's name can equal.
type Remote struct {
	host   name.Registry
	prefix string
	// transport carries every request, also those for tokens and those that follow a redirect.
	transport http.RoundTripper
}

// OpenRemote returns a store at HOST/PATH, which signs in with Docker's credential helpers.
// It speaks plain HTTP only if the reference starts with "http://", or names loopback without a scheme.
func OpenRemote(reference string) (*Store, *Remote, error) {
	options := []name.Option{name.StrictValidation}
	reference, secure := strings.CutPrefix(reference, "https://")
	reference, plain := strings.CutPrefix(reference, "http://")
	allowed := func(u *url.URL) bool { return u.Scheme == "https" }
	switch {
	case secure:
	case plain:
		options, allowed = append(options, name.Insecure), func(*url.URL) bool { return true }
	case outbound.IsLoopbackURL("http://" + reference):
		options, allowed = append(options, name.Insecure), outbound.IsConfidential
	}
	host, prefix, _ := strings.Cut(strings.TrimSuffix(reference, "/"), "/")
	// Without a dot or a port, the client would take the host for a path on a public registry.
	repository, err := name.NewRepository(path.Join(host, prefix, "assay"), options...)
	if err != nil || !strings.ContainsAny(host, ".:") && host != "localhost" {
		return nil, nil, errors.New("oci-repository must be HOST[:PORT]/PATH in lower case, " +
			"such as registry.acme.example/mcp")
	}
	r := &Remote{repository.Registry, prefix, schemeCheck{allowed, remote.DefaultTransport}}
	return newStore(r), r, nil
}

// A schemeCheck refuses plain HTTP where it is not allowed. Without it, the OCI client falls back
// to plain HTTP for every private IP address, and sends the credentials there.
type schemeCheck struct {
	allowed func(*url.URL) bool
	next    http.RoundTripper
}

func (c schemeCheck) RoundTrip(req *http.Request) (*http.Response, error) {
	if c.allowed(req.URL) {
		return c.next.RoundTrip(req)
	}
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return nil, errors.New("plain HTTP would expose the credentials; to accept that, start oci-repository with http://")
}

func (r *Remote) blobs() name.Repository { return r.host.Repo(r.prefix, "assay/blobs/sha256") }

// options turns retries off, because other approvals may be waiting for this call. The caller tries again.
func (r *Remote) options(ctx context.Context) []remote.Option {
	return []remote.Option{
		remote.WithContext(ctx), remote.WithTransport(r.transport), remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithRetryBackoff(remote.Backoff{Steps: 1}),
	}
}

func hasStatus(err error, statuses ...int) bool {
	var refusal *transport.Error
	return errors.As(err, &refusal) && slices.Contains(statuses, refusal.StatusCode)
}

// isDenied reports whether an OCI registry has refused access. Harbor and Artifactory can give the same answer for a
// repository that does not exist yet.
func isDenied(err error) bool { return hasStatus(err, http.StatusUnauthorized, http.StatusForbidden) }

// deniedAsMissing is the transport of a push. The OCI client first asks whether the content is there, and would give up
// if that is denied. The upload that follows shows whether the credentials are right.
type deniedAsMissing struct{ next http.RoundTripper }

func (d deniedAsMissing) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := d.next.RoundTrip(req)
	if err == nil && req.Method == http.MethodHead &&
		(resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden) {
		resp.StatusCode = http.StatusNotFound
	}
	return resp, err
}

func (r *Remote) open(ctx context.Context, digest manifest.Digest) (io.ReadCloser, error) {
	layer, err := remote.Layer(r.blobs().Digest(digest.String()), r.options(ctx)...)
	if err != nil {
		return nil, err
	}
	blob, err := layer.Compressed()
	if hasStatus(err, http.StatusNotFound) {
		err = fs.ErrNotExist
	}
	return blob, err
}

// put gives each blob a tagged image of its own, so that the OCI registry's garbage collection keeps it.
func (r *Remote) put(ctx context.Context, digest manifest.Digest, data []byte, intact bool) error {
	tag := r.blobs().Tag(digest.Hex())
	if intact {
		if _, err := remote.Head(tag, r.options(ctx)...); err == nil {
			return nil
		}
	}
	return r.push(ctx, tag, newImage(blobType, data, "", nil, nil))
}

type rawManifest struct {
	data      []byte
	mediaType types.MediaType
}

func (m rawManifest) RawManifest() ([]byte, error)        { return m.data, nil }
func (m rawManifest) MediaType() (types.MediaType, error) { return m.mediaType, nil }

func (r *Remote) push(ctx context.Context, to name.Reference, image Image) error {
	options := append(r.options(ctx), remote.WithTransport(deniedAsMissing{r.transport}))
	for _, blob := range [][]byte{[]byte(emptyConfig), image.layer} {
		layer := static.NewLayer(blob, "application/octet-stream")
		if err := remote.WriteLayer(to.Context(), layer, options...); err != nil {
			return err
		}
	}
	return remote.Put(to, rawManifest{image.Manifest, types.OCIManifestSchema1}, options...)
}
