package test

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

const modulePath = "github.com/assay-mcp/assay"

// gitUser has none of this machine's configuration for git.
func gitUser(t *testing.T) (u *rig.User, git func(args ...string) string) {
	rig.Tool(t, "git")
	u = rig.NewUser(t)
	config := filepath.Join(t.TempDir(), "gitconfig")
	u.Env = append(u.Env, "GIT_CONFIG_GLOBAL="+config, "GIT_CONFIG_NOSYSTEM=1")
	git = func(args ...string) string { return strings.TrimSpace(u.Exits(0, "git", args...).Stdout) }
	git("config", "--global", "user.name", "test")
	git("config", "--global", "user.email", "test@example.com")
	return u, git
}

func runsDemo(t *testing.T, program string) {
	t.Helper()
	contains(t, rig.NewUser(t).Exits(0, program, "demo").Stdout, "changed", "revoked")
}

func TestInstallFromAGitURL(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	u, git := gitUser(t)
	// The repository has the files as they are now, committed or not.
	repository := filepath.Join(u.Dir, "assay.git")
	git("init", "--quiet", "--bare", repository)
	git("--git-dir", repository, "--work-tree", rig.Root(), "add", "--all")
	git("--git-dir", repository, "--work-tree", rig.Root(), "commit", "--quiet", "--message", u.Dir)
	commit := git("--git-dir", repository, "rev-parse", "HEAD")
	git("config", "--global", "url.file://"+filepath.ToSlash(repository)+".insteadOf", "https://"+modulePath)

	// The dependencies come from the module cache, whose paths the build cache knows. Git may use no network.
	cache := strings.TrimSpace(u.Exits(0, "go", "env", "GOMODCACHE").Stdout)
	t.Cleanup(func() { forgetCommit(t, cache, commit) })
	u.Env = append(
		u.Env,
		"GOBIN="+filepath.Join(u.Dir, "bin"),
		"GOPRIVATE="+modulePath,
		"GOSUMDB=off",
		"GIT_ALLOW_PROTOCOL=file",
		"GOPROXY=file://"+filepath.ToSlash(filepath.Join(cache, "cache", "download"))+","+strings.TrimSpace(
			u.Exits(0, "go", "env", "GOPROXY").Stdout,
		),
	)
	u.Exits(0, "go", "install", modulePath+"/cmd/assay@"+commit)
	program := filepath.Join(u.Dir, "bin", "assay")
	contains(t, u.Exits(0, program, "--version").Stdout, commit[:12])
	runsDemo(t, program)
}

// forgetCommit takes the test's own version of this module out of the module cache.
func forgetCommit(t *testing.T, cache, commit string) {
	for _, pattern := range []string{
		modulePath + "@*-" + commit[:12], "cache/download/" + modulePath + "/@v/*-" + commit[:12] + ".*",
	} {
		paths, _ := filepath.Glob(filepath.Join(cache, pattern))
		for _, path := range paths {
			_ = filepath.WalkDir(path, func(path string, _ os.DirEntry, _ error) error { return os.Chmod(path, 0o700) })
			if err := os.RemoveAll(path); err != nil {
				t.Log(err)
			}
		}
	}
}

func TestInstallFromAnArchive(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	rig.Tool(t, "goreleaser")
	rig.Tool(t, "sha256sum")
	u := rig.NewUser(t)
	maintainer := &rig.User{T: t, Dir: rig.Root(), Env: u.Env}
	// Another platform takes minutes to compile, so this builds the release for the host alone.
	config := regexp.MustCompile(`goos: \[.*\]\s+goarch: \[.*\]`).ReplaceAllString(maintainer.Read(".goreleaser.yaml"),
		"targets: ["+runtime.GOOS+"_"+runtime.GOARCH+"]")
	if !strings.Contains(config, "targets:") {
		t.Fatal(".goreleaser.yaml has no list of platforms to narrow")
	}
	u.Write("host.yaml", config+"dist: "+filepath.Join(u.Dir, "dist")+"\nsnapshot: {version_template: 0.0.0-archive}\n")
	maintainer.Exits(0, "goreleaser", "release", "--snapshot", "--config", filepath.Join(u.Dir, "host.yaml"))

	archive := "assay_0.0.0-archive_" + runtime.GOOS + "_" + runtime.GOARCH + ".tar.gz"
	u.Dir = filepath.Join(u.Dir, "dist")
	contains(t, u.Exits(0, "sha256sum", "--check", "--ignore-missing", "checksums.txt").Stdout, archive+": OK")
	home := t.TempDir()
	contains(t, u.Exits(0, "tar", "-xvzf", archive, "-C", home).Stdout, "NOTICE", "docs/install.md")
	contains(t, u.Exits(0, filepath.Join(home, "assay"), "version").Stdout, "0.0.0-archive")
	runsDemo(t, filepath.Join(home, "assay"))
}

// Git for Windows turns line ends into CRLF by default, and signed bytes must come through that.
func TestPinsSurviveACRLFCheckout(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	u, git := gitUser(t)
	git("config", "--global", "core.autocrlf", "true")
	git("init", "--quiet")
	u.Write("tools.json",
		`{"tools": [{"name": "search", "description": "Search.\nThen stop.", "inputSchema": {"type": "object"}}]}`)
	u.Assay("pin", "notes", "--unsigned", "--yes", "--", "fakeserver", "tools.json")
	git("add", "--all")
	git("commit", "--quiet", "--message", "Pin")
	clone := t.TempDir()
	git("clone", "--quiet", u.Dir, clone)
	u.Dir = clone
	contains(t, u.Read("mcp-tools.lock"), "\r\n")
	u.Assay("allow", "--yes")
	u.Assay("verify")
}
