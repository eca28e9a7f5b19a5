package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// A bench is one run.
type bench struct {
	// ctx ends at an interrupt, or at the run's limit.
	ctx context.Context
	// time is how long each side of a figure is measured.
	time time.Duration
	// assay is the binary. It is also first on PATH, where package rig looks.
	assay string
	// work is removed after the run, and data is kept.
	work, data string
	// servers is the size of the smaller registry. sites has those that are running, by size.
	servers int
	sites   map[int]*site
	// machines is the size of the larger fleet.
	machines int
	// people is the number of the gateway's sessions.
	people int

	json     bool
	row      string
	missed   bool
	cleanups []func()
}

func (b *bench) open() (err error) {
	if b.work, err = os.MkdirTemp("", "assay-bench-run-"); err != nil {
		return err
	}
	b.cleanup(func() { os.RemoveAll(b.work) })
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if strings.HasPrefix(name, "ASSAY_") && !strings.HasPrefix(name, "ASSAY_POSTGRES_") {
			os.Unsetenv(name)
		}
	}
	if b.assay == "" {
		b.assay, err = b.build("./cmd/assay")
	} else if b.assay, err = filepath.Abs(b.assay); err == nil {
		err = os.Symlink(b.assay, filepath.Join(b.work, "assay"))
	}
	if err != nil {
		return err
	}
	b.heading()
	return os.Setenv("PATH", b.work+string(filepath.ListSeparator)+os.Getenv("PATH"))
}

// cleanup has f run at the end of the run, before those that were given earlier.
func (b *bench) cleanup(f func()) { b.cleanups = append(b.cleanups, f) }

func (b *bench) close() {
	for _, f := range slices.Backward(b.cleanups) {
		f()
	}
}

// build compiles a command of this checkout, such as "./cmd/assay", and returns its path.
func (b *bench) build(pkg string) (string, error) {
	cmd := exec.CommandContext(b.ctx, "go", "build", "-o", b.work+string(filepath.Separator), pkg)
	cmd.Dir = rig.Root()
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build %s: %w\n%s", pkg, err, out)
	}
	return exec.LookPath(filepath.Join(b.work, filepath.Base(pkg)))
}

// A user runs the binary in a folder, with an ASSAY_HOME, of their own.
type user struct {
	bench *bench
	dir   string
	env   []string
}

func (b *bench) newUser(env ...string) (*user, error) {
	dir, err := os.MkdirTemp(b.work, "user-")
	return &user{b, dir, slices.Concat(os.Environ(), []string{"ASSAY_HOME=" + filepath.Join(dir, "home")}, env)}, err
}

func (u *user) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(u.bench.ctx, u.bench.assay, args...)
	cmd.Dir, cmd.Env = u.dir, u.env
	return cmd
}

// assay runs a command that must succeed.
func (u *user) assay(args ...string) error {
	if out, err := u.command(args...).CombinedOutput(); err != nil {
		return fmt.Errorf("assay %s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return nil
}

// memory returns a figure from the status of a running process, in MB. VmHWM is the peak of its
// resident memory, and RssAnon is what is resident now and not shared with other processes.
func memory(pid int, field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, found := bytes.Cut(status, []byte(field+":"))
	if err != nil || !found {
		return 0, fmt.Errorf("cannot read a process's resident memory on %s", runtime.GOOS)
	}
	kib, err := strconv.ParseFloat(string(bytes.Fields(rest)[0]), 64)
	return kib * 1024 / 1e6, err
}
