package pgserver

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
)

// oldestMajor is the oldest Postgres with which a new cluster is created.
const oldestMajor = 14

// An installation is a folder that holds initdb and postgres.
type installation struct {
	bin        string
	major      int
	downloaded bool         // bin's parent is self-contained, and public
	release    func() error // ends the lease on a download; otherwise nil
}

func (i installation) program(name string) string {
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	return filepath.Join(i.bin, name)
}

func (i installation) suits(major int) bool {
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
		if !inst.suits(major) {
			return installation{}, fmt.Errorf("%s, but %s holds Postgres %d; change --postgres-bin", need, o.Bin, inst.major)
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
	if err != nil {
		return installation{}, fmt.Errorf("%s, which is not installed, and %w; install it, or set --postgres-bin or --postgres-mirror", need, err)
	}
	return inst, nil
}

// findInstalled prefers the user's choice, which is PATH, and then the newest version.
func findInstalled(ctx context.Context, major int) (installation, bool) {
	for _, dirs := range searchPath() {
		var found []installation
		for _, dir := range dirs {
			if inst, err := inspect(ctx, dir); err == nil && inst.suits(major) {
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
		if filepath.IsAbs(dir) { // as in os/exec: the working folder supplies no programs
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
		patterns = []string{filepath.Join(cmp.Or(os.Getenv("ProgramFiles"), `C:\Program Files`), "PostgreSQL", "*", "bin")}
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
