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
func readCached(path string) (c cached) {
	if data, err := os.ReadFile(path); err != nil || json.Unmarshal(data, &c) != nil {
		return cached{}
	}
	return c
}

func (c cached) write(path string) error {
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, data, 0o600)
}

func (s Source) current(ctx context.Context, o Options) (cached, error) {
	if o.Cache == "" {
		return cached{}, errors.New("there is no folder for TUF's cache; set ASSAY_HOME")
	}
	dir := filepath.Join(o.Cache, s.Fingerprint().Hex())
	path := filepath.Join(dir, "current.json")
	now, old := time.Now(), readCached(path)
	valid, client := now.Before(old.Expires), o.Client
	switch {
	case valid && (o.Offline || now.Before(old.Refresh)):
		return old, nil
	case o.Offline:
		return cached{}, fmt.Errorf("%w %s offline, and no copy from it is still valid", ErrUnreachable, s.TUF)
	case valid:
		client = new(*o.Client)
		client.Timeout = requestWait
	}
	ctx, cancel := context.WithTimeout(ctx, updateWait)
	defer cancel()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return cached{}, err
	}
	// The lock protects the library's files in the metadata folder during an update.
	lock := flock.New(filepath.Join(dir, "lock"))
	defer lock.Close()
	locking, stopLocking := context.WithTimeout(ctx, lockWait)
	defer stopLocking()
	metadataDir := filepath.Join(dir, "metadata")
	if _, err := lock.TryLockContext(locking, lockPoll); err != nil && valid {
		return old, nil
	} else if errors.Is(err, context.DeadlineExceeded) {
		// The lock's holder may be suspended. A copy of its files is enough to notice a rollback.
		if metadataDir, err = copyMetadata(metadataDir); err != nil {
			return cached{}, err
		}
		defer func() { _ = os.RemoveAll(metadataDir) }()
	} else if err != nil {
		return cached{}, fmt.Errorf("cannot lock %s: %w", dir, err)
	}
	// Another process may have updated it meanwhile, and its copy must not be replaced by ours.
	if other := readCached(path); now.Before(other.Expires) && now.Before(other.Refresh) {
		return other, nil
	}
	c, err := s.update(ctx, client, metadataDir)
	switch {
	case err == nil:
		c.Refresh = now.Add(refreshAfter)
	case valid:
		c, c.Refresh = old, now.Add(retryAfter)
		if o.Warn != nil {
			o.Warn(fmt.Sprintf("cannot refresh Sigstore's trusted root from %s, so the copy that is valid until %s "+
				"is used: %.300s", s.TUF, old.Expires.UTC().Format(time.DateOnly), err.Error()))
		}
	case errors.As(err, new(*url.Error)) || errors.As(err, new(*metadata.ErrDownloadHTTP)) || ctx.Err() != nil:
		return cached{}, fmt.Errorf("%w %s: %w", ErrUnreachable, s.TUF, err)
	default:
		return cached{}, fmt.Errorf("the TUF repository %s is refused: %w", s.TUF, err)
	}
	return c, c.write(path)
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

// update follows TUF's procedure, from the newest root that an earlier update has verified.
func (s Source) update(ctx context.Context, httpClient *http.Client, dir string) (c cached, err error) {
	first, err := os.ReadFile(filepath.Join(dir, "root.json"))
	if errors.Is(err, os.ErrNotExist) {
		first, err = s.firstRoot(), nil
	}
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
