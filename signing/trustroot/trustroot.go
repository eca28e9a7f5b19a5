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
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/gofrs/flock"
	"github.com/moby/sys/atomicwriter"
	"github.com/sigstore/sigstore-go/pkg/tuf"
	"github.com/theupdateframework/go-tuf/v2/metadata"
	"github.com/theupdateframework/go-tuf/v2/metadata/config"
	"github.com/theupdateframework/go-tuf/v2/metadata/fetcher"
	"github.com/theupdateframework/go-tuf/v2/metadata/trustedmetadata"
	"github.com/theupdateframework/go-tuf/v2/metadata/updater"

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
	// Warn, if it is not nil, is told when a refresh has failed and the cached copy is used.
	Warn func(message string)
}

// An Instance is what a source gives.
type Instance struct {
	Root *signing.Root
	// SigningConfig is nil unless a TUF repository has one.
	SigningConfig []byte
}

// Load returns the instance. A TUF repository is asked once a day. If that fails while the cached copy is
// valid, Load returns the copy, and asks again after ten minutes.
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

const (
	rootTarget   = "trusted_root.json"
	configTarget = "signing_config.v0.2.json"
	cachedFile   = "current.json"

	refreshAfter = 24 * time.Hour
	retryAfter   = 10 * time.Minute
	// A refresh makes at least four requests. While there is a valid copy to go on with, each has requestWait,
	// so a slow link is enough, and a silent repository delays a start only by that.
	requestWait = 5 * time.Second
	updateWait  = 30 * time.Second
	lockWait    = time.Second
	lockPoll    = 50 * time.Millisecond
)

// cached is the result of the last complete update. The library's own files are used only to notice a rollback,
// because an interrupted update leaves them inconsistent.
type cached struct {
	Root          []byte    `json:"root"`
	SigningConfig []byte    `json:"signingConfig,omitempty"`
	Expires       time.Time `json:"expires"`
	Refresh       time.Time `json:"refresh"`
}

// readCached treats a missing or damaged file as a copy that has expired.
func readCached(dir string) (c cached) {
	if data, err := os.ReadFile(filepath.Join(dir, cachedFile)); err != nil || json.Unmarshal(data, &c) != nil {
		return cached{}
	}
	return c
}

func (c cached) write(dir string) error {
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(filepath.Join(dir, cachedFile), data, 0o600)
}

func (c cached) isValid() bool { return time.Now().Before(c.Expires) }

func (c cached) isFresh() bool { return c.isValid() && time.Now().Before(c.Refresh) }

func (o Options) warn(format string, args ...any) {
	if o.Warn != nil {
		o.Warn(fmt.Sprintf(format, args...))
	}
}

// current returns the cached copy, after a refresh if one is due. A refresh that fails is an error only if there is no
// valid copy to go on with.
func (s Source) current(ctx context.Context, o Options) (cached, error) {
	if o.Cache == "" {
		return cached{}, errors.New("there is no folder for TUF's cache; set ASSAY_HOME")
	}
	dir := filepath.Join(o.Cache, s.Fingerprint().Hex())
	old := readCached(dir)
	switch {
	case old.isFresh() || old.isValid() && o.Offline:
		return old, nil
	case o.Offline:
		return cached{}, fmt.Errorf("%w %s offline, and no copy from it is still valid", ErrUnreachable, s.TUF)
	}
	c, err := s.refresh(ctx, o, dir, old)
	if err != nil && old.isValid() {
		o.warn("cannot refresh Sigstore's trusted root from %s, so the copy that is valid until %s is used: %.300s",
			s.TUF, old.Expires.UTC().Format(time.DateOnly), err.Error())
		return old, nil
	}
	return c, err
}

// refresh replaces the cached copy in dir, unless another process is doing that and the old copy is still valid.
func (s Source) refresh(ctx context.Context, o Options, dir string, old cached) (none cached, _ error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return none, err
	}
	// The lock protects the library's files in the metadata folder during an update.
	lock := flock.New(filepath.Join(dir, "lock"))
	defer lock.Close()
	locking, stopLocking := context.WithTimeout(ctx, lockWait)
	defer stopLocking()
	_, err := lock.TryLockContext(locking, lockPoll)
	held, metadataDir := errors.Is(err, context.DeadlineExceeded), filepath.Join(dir, "metadata")
	switch {
	case held && old.isValid():
		return old, nil
	case held:
		// The lock's holder may be suspended. A copy of its files is enough to notice a rollback.
		if metadataDir, err = copyMetadata(metadataDir); err != nil {
			return none, err
		}
		defer func() { _ = os.RemoveAll(metadataDir) }()
	case err != nil:
		return none, fmt.Errorf("cannot lock %s: %w", dir, err)
	}
	if other := readCached(dir); other.isFresh() {
		return other, nil
	}

	client := new(*o.Client)
	if old.isValid() {
		client.Timeout = requestWait
	}
	ctx, cancel := context.WithTimeout(ctx, updateWait)
	defer cancel()
	c, err := s.update(ctx, client, metadataDir)
	if err != nil {
		postpone(dir)
		return none, s.describeFailure(err)
	}
	c.Refresh = time.Now().Add(refreshAfter)
	if err := c.write(dir); err != nil {
		o.warn("cannot keep a copy of Sigstore's trusted root, so it will be fetched again: %v", err)
	}
	return c, nil
}

// postpone delays the next refresh. It reads the copy again, because another process may have written a newer one.
func postpone(dir string) {
	if c := readCached(dir); c.isValid() && !c.isFresh() {
		c.Refresh = time.Now().Add(retryAfter)
		// If this fails, the next use tries the refresh again.
		_ = c.write(dir)
	}
}

// describeFailure tells an answer that did not arrive from one that is not acceptable.
func (s Source) describeFailure(err error) error {
	switch {
	case errors.As(err, new(*fs.PathError)):
		return fmt.Errorf("cannot use the cache of the TUF repository %s: %w", s.TUF, err)
	case errors.As(err, new(net.Error)), errors.As(err, new(*metadata.ErrDownloadHTTP)),
		errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, context.Canceled):
		return fmt.Errorf("%w %s: %w", ErrUnreachable, s.TUF, err)
	}
	return fmt.Errorf("the TUF repository %s is refused: %w", s.TUF, err)
}

// copyMetadata returns a new folder with the files from which an update starts.
func copyMetadata(dir string) (string, error) {
	copied, err := os.MkdirTemp(filepath.Dir(dir), "metadata-")
	if err != nil {
		return "", err
	}
	for _, role := range metadata.TOP_LEVEL_ROLE_NAMES {
		data, err := os.ReadFile(filepath.Join(dir, role+".json"))
		if err == nil {
			err = os.WriteFile(filepath.Join(copied, role+".json"), data, 0o600)
		}
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return "", errors.Join(err, os.RemoveAll(copied))
		}
	}
	return copied, nil
}

// newestRoot returns the newest root that an earlier update has verified, or else the first one.
func (s Source) newestRoot(dir string) ([]byte, error) {
	path := filepath.Join(dir, "root.json")
	data, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return s.firstRoot(), nil
	} else if err != nil {
		return nil, err
	}
	if _, err := trustedmetadata.New(data); err != nil {
		// Starting again from the first root would accept keys that have been replaced since, so the user decides.
		damaged := errors.New("it is damaged; remove it to start again from the first TUF root")
		return nil, &fs.PathError{Op: "read", Path: path, Err: damaged}
	}
	return data, nil
}

// update follows TUF's procedure.
func (s Source) update(ctx context.Context, httpClient *http.Client, dir string) (c cached, err error) {
	first, err := s.newestRoot(dir)
	if err != nil {
		return c, err
	}
	settings, err := config.New(s.TUF, first)
	if err != nil {
		return c, err
	}
	web := fetcher.NewDefaultFetcher()
	web.SetHTTPClient(boundClient{ctx, httpClient})
	settings.Fetcher, settings.LocalMetadataDir, settings.LocalTargetsDir = web, dir, filepath.Join(dir, "targets")
	client, err := updater.New(settings)
	if err == nil {
		err = client.Refresh()
	}
	if err != nil {
		return c, err
	}
	for name, into := range map[string]*[]byte{rootTarget: &c.Root, configTarget: &c.SigningConfig} {
		if target, ok := client.GetTopLevelTargets()[name]; ok {
			if _, *into, err = client.DownloadTarget(target, "", ""); err != nil {
				return c, err
			}
		}
	}
	set := client.GetTrustedMetadataSet()
	c.Expires = slices.MinFunc([]time.Time{
		set.Root.Signed.Expires, set.Timestamp.Signed.Expires, set.Snapshot.Signed.Expires,
		set.Targets[metadata.TARGETS].Signed.Expires,
	}, time.Time.Compare)
	if _, err := signing.ParseRoot(c.Root); err != nil {
		return c, fmt.Errorf("%s: %w", rootTarget, err)
	}
	return c, nil
}

// boundClient gives a deadline to the library, which takes no context.
type boundClient struct {
	ctx    context.Context
	client *http.Client
}

func (c boundClient) Do(r *http.Request) (*http.Response, error) {
	resp, err := c.client.Do(r.WithContext(c.ctx))
	// The search for a newer root ends at the first one that is missing, for which S3 answers 403.
	if err == nil && resp.StatusCode == http.StatusForbidden && strings.HasSuffix(r.URL.Path, ".root.json") {
		resp.StatusCode = http.StatusNotFound
	}
	return resp, err
}
