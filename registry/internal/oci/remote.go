package oci

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/outbound"
)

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
	return &Store{backend: r}, r, nil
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

// options turns retries off, because a call may be made under the ledger's lock. The caller tries again.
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
	return r.push(ctx, tag, newImage("application/vnd.assay.blob.v1", data, "", nil, nil))
}

type rawManifest struct {
	data      []byte
	mediaType types.MediaType
}

func (m rawManifest) RawManifest() ([]byte, error)        { return m.data, nil }
func (m rawManifest) MediaType() (types.MediaType, error) { return m.mediaType, nil }

func (r *Remote) push(ctx context.Context, to name.Reference, image Image) error {
	for _, blob := range [][]byte{[]byte(emptyConfig), image.layer} {
		layer := static.NewLayer(blob, "application/octet-stream")
		if err := remote.WriteLayer(to.Context(), layer, r.options(ctx)...); err != nil {
			return err
		}
	}
	return remote.Put(to, rawManifest{image.Manifest, types.OCIManifestSchema1}, r.options(ctx)...)
}
