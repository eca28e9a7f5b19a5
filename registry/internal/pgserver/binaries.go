package pgserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"time"

	embedded "github.com/fergusstrange/embedded-postgres/v2"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/verify/outbound"
)

// oldestMajor is the oldest Postgres with which a new cluster is created.
const oldestMajor = 14

// An installation is a folder that holds initdb and postgres.
type installation struct {
	bin        string
	major      int
	downloaded bool         // if so, bin's parent is self-contained and holds nothing private
	release    func() error // lets the cache remove a download again; nil for other installations
}

func (i installation) program(name string) string {
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	return filepath.Join(i.bin, name)
}

func (i installation) canRun(major int) bool {
	return i.major == major || major == noCluster && i.major >= oldestMajor
}

// locate returns binaries for a cluster of the given major version, or for a new one.
func locate(ctx context.Context, o Options, major int) (installation, error) {
	need := fmt.Sprintf("the data in %s needs Postgres %d", o.Dir, major)
	if major == noCluster {
		need = fmt.Sprintf("assay needs Postgres %d or newer", oldestMajor)
	}
	if o.Bin != "" {
		inst, err := inspect(ctx, o.Bin)
		if err != nil {
			return installation{}, fmt.Errorf("--postgres-bin must be a folder with initdb and postgres: %w", err)
		}
		if !inst.canRun(major) {
			return installation{}, fmt.Errorf("%s, but %s holds Postgres %d; change --postgres-bin",
				need, o.Bin, inst.major)
		}
		return inst, nil
	}
	if inst, ok := findInstalled(ctx, major); ok {
		return inst, nil
	}
	if ctx.Err() != nil {
		return installation{}, context.Cause(ctx)
	}
	inst, err := download(ctx, o, major)
	if errors.Is(err, errLibc) {
		return installation{}, fmt.Errorf("%s, which is not installed, and %w; the download needs glibc 2.36 or "+
			"musl 1.2.4, so install your distribution's Postgres, or set --database-url", need, err)
	}
	if err != nil {
		return installation{}, fmt.Errorf("%s, which is not installed, and %w; "+
			"install it, or set --postgres-bin or --postgres-mirror", need, err)
	}
	return inst, nil
}

// findInstalled prefers the user's choice, which is PATH, and then the newest version.
func findInstalled(ctx context.Context, major int) (installation, bool) {
	for _, dirs := range searchPath() {
		var found []installation
		for _, dir := range dirs {
			if inst, err := inspect(ctx, dir); err == nil && inst.canRun(major) {
				found = append(found, inst)
			}
		}
		if len(found) > 0 {
			return slices.MaxFunc(found, func(a, b installation) int { return cmp.Compare(a.major, b.major) }), true
		}
	}
	return installation{}, false
}

// searchPath returns groups of folders, best group first. Tests replace it.
var searchPath = func() (groups [][]string) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(dir) { // as in os/exec, no program is run from the working folder
			groups = append(groups, []string{dir})
		}
	}
	patterns := []string{
		"/usr/lib/postgresql/*/bin", // Debian, Ubuntu
		"/usr/pgsql-*/bin",          // RHEL, Fedora
		"/usr/libexec/postgresql*",  // Alpine
		"/usr/local/pgsql/bin",      // built from source
		"/opt/homebrew/opt/postgresql*/bin",
		"/usr/local/opt/postgresql*/bin",
		"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
		"/Applications/Postgres.app/Contents/Versions/*/bin",
	}
	if runtime.GOOS == "windows" {
		programs := cmp.Or(os.Getenv("ProgramFiles"), `C:\Program Files`)
		patterns = []string{filepath.Join(programs, "PostgreSQL", "*", "bin")}
	}
	var usual []string
	for _, pattern := range patterns {
		dirs, _ := filepath.Glob(pattern)
		usual = append(usual, dirs...)
	}
	if conda := os.Getenv("CONDA_PREFIX"); conda != "" {
		usual = append(usual, filepath.Join(conda, "bin"), filepath.Join(conda, "Library", "bin"))
	}
	return append(groups, usual)
}

var versionLine = regexp.MustCompile(`\(PostgreSQL\) (\d{1,4})`)

var (
	errLibc = errors.New("cannot run on this system's C library")
	// libcComplaint matches what the loaders of glibc and musl print about a program that needs a newer library.
	libcComplaint = lazy.Regexp(`GLIBC_[\w.]+' not found|Error relocating`)
)

// inspect runs the binary, because a folder's name neither gives the version nor shows that it loads.
func inspect(ctx context.Context, dir string) (installation, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return installation{}, err
	}
	// Postgres looks for its other files beside the real binary, not beside a link to it.
	target, err := filepath.EvalSymlinks(installation{bin: dir}.program("postgres"))
	if err != nil {
		return installation{}, err
	}
	inst := installation{bin: filepath.Dir(target)}
	if _, err := os.Stat(inst.program("initdb")); err != nil {
		return installation{}, err
	}
	cmd := exec.CommandContext(ctx, inst.program("postgres"), "--version")
	cmd.Env = environment()
	out, err := cmd.CombinedOutput()
	// The program exists, so what the system cannot find is its loader, which belongs to the C library.
	if err != nil && (errors.Is(err, fs.ErrNotExist) || libcComplaint().Match(out)) {
		return installation{}, fmt.Errorf("%s %w (%.200q)", cmd.Path, errLibc, cmp.Or(string(out), err.Error()))
	}
	if err != nil {
		return installation{}, fmt.Errorf("%s does not run (%w): %.200q", cmd.Path, err, out)
	}
	match := versionLine.FindSubmatch(out)
	if match == nil {
		return installation{}, fmt.Errorf("%s gives its version as %.200q", cmd.Path, out)
	}
	inst.major, err = strconv.Atoi(string(match[1]))
	return inst, err
}

const (
	downloadMajor   = 18               // the version for a new cluster when nothing is installed
	downloadTimeout = 15 * time.Minute // the library's two minutes are too short for a slow connection
)

// releases lists what can be downloaded. The library compiles in a SHA-256 for each
// release and platform, so a mirror cannot change what is installed.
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
		Offline:  true, // the cache is tried first, so that only a real download is announced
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
