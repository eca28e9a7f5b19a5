package verify

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// A runContext says where a pin's command runs, and with which variables.
type runContext struct {
	// base is the folder that the launch's own is relative to; empty for this process's.
	base string
	// isolatedDir, if set, is where it runs instead.
	isolatedDir string
	// env has the variables that fill in the launch.
	env lock.Environment
}

// GlobalLockfile returns the path of the lockfile for the servers that this user has in every folder.
func (v *Verifier) GlobalLockfile() string { return filepath.Join(v.options.Home, lock.FileName) }

func (v *Verifier) placeOf(t Trust, file string, l lock.Launch) runContext {
	p := runContext{base: filepath.Dir(file), env: v.options.Env}
	// Many servers take their folder for the user's project, and ASSAY_HOME must never be that.
	if l.Dir == "" && sameFolder(p.base, v.options.Home) {
		p.base = ""
	}
	// npx would run a repository's own node_modules, or fetch from where its .npmrc says.
	if t.BoundLaunches {
		p.isolatedDir = filepath.Join(v.options.Home, "run")
	}
	return p
}

func sameFolder(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

func (p runContext) target(l lock.Launch) (capture.Target, error) {
	t, err := l.TargetIn(p.env, p.base)
	if err != nil || p.isolatedDir == "" || len(t.Command) == 0 {
		return t, err
	}
	for i, word := range t.Command {
		option := ""
		if name, value, joined := strings.Cut(word, "="); joined && strings.HasPrefix(name, "-") {
			option, word = name+"=", value
		}
		if first, _, _ := strings.Cut(filepath.ToSlash(word), "/"); first == "." || first == ".." {
			if word, err = filepath.Abs(filepath.Join(t.Dir, word)); err != nil {
				return t, err
			}
			t.Command[i] = option + word
		}
	}
	t.Dir = p.isolatedDir
	return t, os.MkdirAll(p.isolatedDir, 0o700)
}

func (r *Release) target() (capture.Target, error) {
	if r.launch.IsZero() {
		return capture.Target{}, errors.New("the pin has no command or URL, so the live server cannot be checked; pin it again with one, or use --no-connect")
	}
	d, err := documentOf(r.manifest)
	if err != nil {
		return capture.Target{}, err
	}
	if r.runContext.isolatedDir != "" {
		filled, err := r.launch.TargetIn(r.runContext.env, "")
		if err != nil {
			return capture.Target{}, err
		}
		bound, err := checkBound(d, r.launch, &filled, r.runContext.env)
		if err != nil {
			return capture.Target{}, err
		}
		// A document may list the package more than once, and the values must be those of the listing that binds it.
		d.Packages = []launch.Package{bound}
	}
	t, err := r.runContext.target(r.launch)
	if err != nil {
		return capture.Target{}, err
	}
	return withFixedValues(d, r.launch, t), nil
}
