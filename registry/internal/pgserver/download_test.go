package pgserver

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"testing"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
)

func mirror(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func failing(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }

// cacheVariables are what os.UserCacheDir reads on Linux, macOS and Windows.
var cacheVariables = []string{"XDG_CACHE_HOME", "HOME", "LocalAppData"}

func TestBadMirror(t *testing.T) {
	skipIfShort(t)
	usual := searchPath
	searchPath = func() [][]string { return nil }
	t.Cleanup(func() { searchPath = usual })

	for want, handler := range map[string]http.HandlerFunc{
		"SHA-256 mismatch": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("other bytes")) },
		"HTTP 404":         http.NotFound,
		"HTTP 503":         failing,
		"download failed":  func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		t.Run(want, func(t *testing.T) {
			home := t.TempDir()
			for _, name := range cacheVariables {
				t.Setenv(name, home)
			}
			refused(t, Options{Dir: filepath.Join(home, "pg"), Mirror: mirror(t, handler)}, want, "not installed",
				"--postgres-mirror")
			check(t, filepath.WalkDir(home, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && !entry.IsDir() && entry.Name() != "lock" && filepath.Ext(path) != ".lock" {
					t.Errorf("the refused download left %s", path)
				}
				return err
			}))
		})
	}
}

func TestEveryPlatformHasAPin(t *testing.T) {
	if _, ok := releases[downloadMajor]; !ok {
		t.Errorf("no release of Postgres %d", downloadMajor)
	}
	for _, target := range []string{
		"x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", "x86_64-unknown-linux-musl",
		"aarch64-unknown-linux-musl",
		"x86_64-apple-darwin", "aarch64-apple-darwin", "x86_64-pc-windows-msvc",
	} {
		for _, version := range releases {
			// Offline, the library gets as far as the cache only if it has a checksum to look for.
			provider := embedded.DownloadProvider{CacheDir: t.TempDir(), Target: target, Offline: true}
			_, err := provider.Acquire(t.Context(),
				embedded.BinaryRequest{Version: version, GOOS: runtime.GOOS, GOARCH: runtime.GOARCH})
			if err == nil {
				t.Fatal("an empty cache supplied binaries")
			}
			contains(t, err.Error(), "is not cached")
		}
	}
}
