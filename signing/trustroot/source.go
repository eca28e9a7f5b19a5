// Package trustroot gets a Sigstore instance's trusted root and signing configuration, from a file
// that arrived out of band or through TUF.
//
// [Source.Load] returns both. Choosing a [Source] decides whom to trust, so it must never come from a bundle, a
// lockfile or the registry that is being checked. There is no default source. The package is not supported API.
package trustroot

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/sigstore/sigstore-go/pkg/tuf"
	"github.com/theupdateframework/go-tuf/v2/metadata/trustedmetadata"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
)

// Public is the TUF repository of Sigstore's public instance.
const Public = tuf.DefaultMirror

// Folder is the name of [Options.Cache] in a client's home, and in a registry's data folder.
const Folder = "sigstore"

// ErrUnreachable means that the TUF repository did not answer, and no copy from it is still valid.
var ErrUnreachable = errors.New("cannot reach Sigstore's TUF repository")

// A Source says where a trusted root comes from: it has Root or TUF.
type Source struct {
	// Root is a trusted_root.json.
	Root []byte `json:"root,omitempty"`
	// TUF is the URL of a TUF repository.
	TUF string `json:"tuf,omitempty"`
	// TUFRoot is that repository's root.json. Without one it must be the public instance's, or a mirror of it.
	TUFRoot []byte `json:"tuf_root,omitempty"`
}

// Check reports whether a source that came from outside is complete.
func (s Source) Check() error {
	switch {
	case (len(s.Root) == 0) == (s.TUF == "") || s.TUF == "" && len(s.TUFRoot) > 0:
		return errors.New("a Sigstore root comes either from a file or from a TUF repository, " +
			"and only the latter has a TUF root")
	case s.TUF == "":
		_, err := signing.ParseRoot(s.Root)
		return err
	}
	if _, err := trustedmetadata.New(s.firstRoot()); err != nil {
		return fmt.Errorf("not a TUF root.json: %.200s", err.Error())
	}
	// TUF does not rely on the transport, so plain HTTP is allowed.
	if u, err := url.Parse(s.TUF); err != nil || u.Host == "" || u.User != nil ||
		u.Scheme != "https" && u.Scheme != "http" {
		return errors.New("a TUF repository's address is an http:// or https:// URL without credentials")
	}
	return nil
}

func (s Source) firstRoot() []byte {
	if len(s.TUFRoot) == 0 {
		return tuf.DefaultRoot()
	}
	return s.TUFRoot
}

// Fingerprint tells sources apart.
func (s Source) Fingerprint() manifest.Digest {
	return manifest.Sum(fmt.Appendf(nil, "%s %s %s", manifest.Sum(s.Root), manifest.Sum(s.TUFRoot), s.TUF))
}

func (s Source) String() string {
	if s.TUF != "" {
		return "the TUF repository " + s.TUF
	}
	return "the trusted root " + manifest.Sum(s.Root).String()
}

// Options say how a source is read.
type Options struct {
	// Cache is a folder that only this user can write to. TUF needs one, to notice a rollback.
	Cache string
	// Offline relies on the cache, for as long as TUF's metadata in it is valid.
	Offline bool
	// Client fetches from the TUF repository. It is required for a source that has one.
	Client *http.Client
}

// An Instance is what a source gives.
type Instance struct {
	Root *signing.Root
	// SigningConfig is nil unless a TUF repository has one.
	SigningConfig []byte
}

// Load returns the instance. A TUF repository is asked once a day. While the cached copy is valid, Load waits at most
// one second for its answer.
func (s Source) Load(ctx context.Context, o Options) (Instance, error) {
	c := cached{Root: s.Root}
	if s.TUF != "" {
		var err error
		if c, err = s.current(ctx, o); err != nil {
			return Instance{}, err
		}
	}
	root, err := signing.ParseRoot(c.Root)
	return Instance{root, c.SigningConfig}, err
}

// Roots returns the source as verification takes it. A nil source has no root.
func (s *Source) Roots(o Options) signing.RootSource {
	if s == nil {
		return nil
	}
	return func() (*signing.Root, error) {
		instance, err := s.Load(context.Background(), o)
		return instance.Root, err
	}
}
