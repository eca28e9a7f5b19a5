package trustroot

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gofrs/flock"

	"github.com/assay-mcp/assay/signing/trustroot/tuftest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var nextYear = time.Now().AddDate(1, 0, 0)

type client struct {
	*testing.T
	*tuftest.Repository
	Source
	Options
}

func newClient(t *testing.T) client {
	r := tuftest.New(t)
	source := Source{TUF: r.Server.URL, TUFRoot: r.FirstRoot}
	return client{t, r, source, Options{Cache: t.TempDir(), Client: http.DefaultClient}}
}

func (c client) gets(want string) {
	c.Helper()
	if got, err := c.Load(c.Context(), c.Options); err != nil || got.Root == nil || string(got.SigningConfig) != want {
		c.Fatalf("got %q and %v, want %q", got.SigningConfig, err, want)
	}
}

func (c client) refuses(want string) error {
	c.Helper()
	got, err := c.Load(c.Context(), c.Options)
	if err == nil || got.Root != nil || !strings.Contains(err.Error(), want) {
		c.Fatalf("got %v, want %q", err, want)
	}
	return err
}

// age makes the cached copy due for a refresh, or also expired.
func (c client) age(expired bool) {
	dir := filepath.Join(c.Cache, c.Fingerprint().Hex())
	held := readCached(dir)
	if held.Refresh = (time.Time{}); expired {
		held.Expires = time.Time{}
	}
	must(0, held.write(dir))
}

func TestCacheServesUntilItExpires(t *testing.T) {
	c := newClient(t)
	soon := time.Now().Add(48 * time.Hour).Truncate(time.Second)
	c.Publish("one", soon)
	offline := c
	offline.Offline = true
	_ = offline.refuses("offline")
	c.gets("one")
	if got := readCached(filepath.Join(c.Cache, c.Fingerprint().Hex())).Expires; !got.Equal(soon) {
		t.Errorf("the copy expires at %v, and the timestamp at %v", got, soon)
	}
	before := c.Requests()
	c.gets("one")
	c.age(false)
	if offline.gets("one"); c.Requests() != before {
		t.Error("the repository was asked")
	}
	c.Server.Close()
	c.gets("one")
	c.age(true)
	if err := c.refuses("cannot reach"); !errors.Is(err, ErrUnreachable) {
		t.Errorf("got %v", err)
	}
}

func TestRotationIsFollowed(t *testing.T) {
	c := newClient(t)
	c.Publish("one", nextYear)
	c.gets("one")
	leaked := c.Key
	c.Rotate()
	c.Publish("two", nextYear)
	c.age(true)
	c.gets("two")

	// The first root does not come back into force, even if the second is no longer served.
	c.Remove("2.root.json")
	c.Key = leaked
	c.Publish("forged", nextYear)
	c.age(true)
	_ = c.refuses("not enough signatures")
}

func TestRollbackIsRefused(t *testing.T) {
	c := newClient(t)
	first := c.Publish("one", nextYear)
	c.Publish("two", nextYear)
	c.gets("two")
	c.Serve(first)
	c.age(false)
	c.gets("two")
	c.age(true)
	_ = c.refuses("version")
}

func TestExpiredRepositoryIsRefused(t *testing.T) {
	c := newClient(t)
	c.Publish("one", time.Now().Add(-time.Hour))
	_ = c.refuses("expired")
}

func TestChangedTargetIsRefused(t *testing.T) {
	c := newClient(t)
	for name := range c.Publish("one", nextYear) {
		if strings.HasSuffix(name, configTarget) {
			c.Serve(map[string][]byte{name: []byte("two")})
		}
	}
	_ = c.refuses("hash")
}

func TestAnotherRepositoryIsRefused(t *testing.T) {
	c := newClient(t)
	c.Publish("one", nextYear)
	c.TUFRoot = tuftest.New(t).FirstRoot
	_ = c.refuses("not enough signatures")
}

func TestIncompleteSources(t *testing.T) {
	for want, s := range map[string]Source{
		"either":                     {},
		"only the latter":            {Root: tuftest.TrustedRoot(), TUFRoot: []byte("{}")},
		"not a TUF root":             {TUF: "http://127.0.0.1:1", TUFRoot: []byte("{}")},
		"an http:// or https:// URL": {TUF: "file:///repository"},
		"needs a certificate authority": {
			Root: []byte(`{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}`),
		},
	} {
		if err := s.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestHeldLockStopsNoUpdateAndHidesNoRollback(t *testing.T) {
	c := newClient(t)
	later := time.Now().Add(48 * time.Hour)
	older := c.Publish("one", later)
	c.Publish("two", later)
	c.gets("two")

	held := flock.New(filepath.Join(c.Cache, c.Fingerprint().Hex(), "lock"))
	must(0, held.Lock())
	defer held.Close()
	c.age(true)
	c.Publish("three", later)
	c.gets("three")

	c.age(true)
	c.Serve(older)
	_ = c.refuses("version")
}

// through returns a client whose answers pass through change.
func (c client) through(change func(*http.Response)) client {
	c.Client = &http.Client{Transport: changingTransport(change)}
	return c
}

type changingTransport func(*http.Response)

func (change changingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := http.DefaultTransport.RoundTrip(r)
	if err == nil {
		change(resp)
	}
	return resp, err
}

func TestFailedRefreshIsReported(t *testing.T) {
	c := newClient(t)
	var warnings []string
	c.Warn = func(message string) { warnings = append(warnings, message) }
	c.Publish("one", nextYear)
	c.gets("one")
	c.Server.Close()
	c.age(false)
	c.gets("one")
	c.gets("one")
	if len(warnings) != 1 || !strings.Contains(warnings[0], "cannot refresh") {
		t.Errorf("got the warnings %q", warnings)
	}
}

func TestMirrorMayDenyWhatItLacks(t *testing.T) {
	c := newClient(t).through(func(resp *http.Response) {
		if resp.StatusCode == http.StatusNotFound {
			resp.StatusCode = http.StatusForbidden
		}
	})
	_ = c.refuses("403")
	c.Rotate()
	c.Publish("one", nextYear)
	c.gets("one")
}

func TestCacheThatCannotBeWrittenStopsNothing(t *testing.T) {
	c := newClient(t)
	var warnings []string
	c.Warn = func(message string) { warnings = append(warnings, message) }
	dir := filepath.Join(c.Cache, c.Fingerprint().Hex())
	// A folder in a file's place fails each write, also for root.
	must(0, os.MkdirAll(filepath.Join(dir, cachedFile), 0o700))
	c.Publish("one", nextYear)
	c.gets("one")

	must(0, os.Remove(filepath.Join(dir, cachedFile)))
	c.gets("one")
	c.age(false)
	must(0, os.Remove(filepath.Join(dir, "lock")))
	must(0, os.Symlink(filepath.Join(dir, "absent", "lock"), filepath.Join(dir, "lock")))
	c.gets("one")
	if len(warnings) != 2 || !strings.Contains(warnings[0], "cannot keep") || !strings.Contains(warnings[1], "lock") {
		t.Errorf("got the warnings %q", warnings)
	}
}

func TestDamagedRootInTheCacheIsNamed(t *testing.T) {
	c := newClient(t)
	c.Publish("one", nextYear)
	c.gets("one")
	c.age(true)
	path := filepath.Join(c.Cache, c.Fingerprint().Hex(), "metadata", "root.json")
	must(0, os.Truncate(path, 10))
	_ = c.refuses(path + ": it is damaged; remove it")
	must(0, os.Remove(path))
	c.gets("one")
}

func TestAnswerThatIsCutShortCountsAsNoAnswer(t *testing.T) {
	c := newClient(t).through(func(resp *http.Response) {
		_ = resp.Body.Close()
		resp.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	})
	c.Publish("one", nextYear)
	if err := c.refuses("unexpected EOF"); !errors.Is(err, ErrUnreachable) {
		t.Errorf("got %v", err)
	}
}
