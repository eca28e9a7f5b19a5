package pgserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	embedded "github.com/fergusstrange/embedded-postgres/v2"

	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	downloadMajor   = 18               // what a new cluster gets when nothing is installed
	downloadTimeout = 15 * time.Minute // the library's two minutes are too few for a slow line
)

// releases lists what can be downloaded. The library compiles in a SHA-256 for each
// release and platform, so a mirror is trusted for nothing but availability.
var releases = map[int]embedded.PostgresVersion{15: embedded.V15, 16: embedded.V16, 17: embedded.V17, 18: embedded.V18}

func download(ctx context.Context, o Options, major int) (installation, error) {
	if major == noCluster {
		major = downloadMajor
	}
	version, ok := releases[major]
	if !ok {
		return installation{}, errors.New("there is no download of that version")
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = filepath.Join(o.Dir, "cache") // a service often has no home
	}
	provider := embedded.DownloadProvider{
		CacheDir: filepath.Join(cache, "assay", "postgres"),
		BaseURL:  o.Mirror,
		Client:   outbound.RedirectingClient(downloadTimeout),
		Offline:  true, // at first, to learn whether there is a wait to announce
	}
	request := embedded.BinaryRequest{Version: version, GOOS: runtime.GOOS, GOARCH: runtime.GOARCH}
	got, err := provider.Acquire(ctx, request)
	if err != nil {
		o.Log.Info("downloading postgres", "version", version, "cache", provider.CacheDir)
		provider.Offline = false
		got, err = provider.Acquire(ctx, request)
	}
	if err != nil {
		return installation{}, fmt.Errorf("could not be fetched: %w", err)
	}
	inst, err := inspect(ctx, filepath.Join(got.Dir, "bin"))
	if err != nil {
		return installation{}, errors.Join(fmt.Errorf("the download is unusable: %w", err), got.Release())
	}
	inst.downloaded, inst.release = true, got.Release
	return inst, nil
}
