package verify

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/codelock"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

const boundRule = "your trust settings allow only signed launches, and "

// documentOf returns the packages and remotes of a manifest. A nil manifest has none.
func documentOf(m *manifest.Manifest) (launch.Document, error) {
	if m == nil {
		return launch.Document{}, nil
	}
	d, err := launch.Parse(m.Contents().Server)
	if err != nil {
		return d, problemf(LaunchChanged, "no launch can be checked against the manifest, since %v", err)
	}
	return d, nil
}

// checkLaunch compares the release's launch with its manifest, as strictly as the trust requires.
func (r *Release) checkLaunch(t Trust) error {
	l := r.launch
	d, err := documentOf(r.manifest)
	if err := cmp.Or(err, r.checkConfinement(t)); err != nil || l.IsZero() || r.runContext.inImage {
		return err
	}
	if err := checkCodeLaunch(r, d, t); err != nil {
		return err
	}
	_, isRemote := d.FindRemote(l.URL)
	if l.URL != "" && !isRemote && len(d.Remotes) > 0 {
		return problemf(LaunchChanged, "%s is not among the manifest's remotes, such as %.200q",
			lock.Launch{URL: l.URL}, d.Remotes[0].URL)
	}
	if err := d.CheckExact(l.Command); err != nil {
		return problemf(LaunchChanged, "%v", err)
	}
	if t.BoundLaunches {
		_, err := checkBound(d, l, nil, lock.Environment{})
		return err
	}
	if d.IsZero() || l.URL != "" && isRemote || r.Code() != nil && r.Code().Ecosystem != manifest.OCI {
		return nil
	}
	if _, err := d.Runs(l.Command); errors.Is(err, launch.ErrNoPackage) {
		r.note(problemf(Unbound, "the launch is not bound by the signature: "+
			"it is none of the manifest's packages or remotes"))
	} else if err != nil {
		r.note(problemf(Unbound, "the launch is not bound by the signature: %v", err))
	}
	return nil
}

// checkBound applies [Trust.BoundLaunches]: the publisher must have signed everything that decides what runs. It is
// applied to a pin, and again after the variables are filled in, because a repository's editor configuration can supply
// their values. Errors repeat none of those values. The package is zero for a URL.
func checkBound(
	d launch.Document, l lock.Launch, filled *capture.Target, env lock.Environment,
) (p launch.Package, err error) {
	if slices.ContainsFunc(l.Headers, func(h lock.Header) bool { return strings.EqualFold(h.Name, "Host") }) {
		return p, problemf(LaunchChanged, boundRule+"a Host header could lead to another server at the same address")
	}
	call, request, when := launch.Invocation{Command: l.Command, Named: l.Env}, launch.Request{URL: l.URL}, ""
	if filled != nil {
		call.Command, call.Env = filled.Command, filled.Env
		request.Getenv, request.Header = env.Get, filled.Header
		when = "with its variables filled in, "
	}
	if l.URL != "" {
		_, err = d.BindRemote(request)
	} else {
		p, err = d.Bind(call)
	}
	switch {
	case errors.Is(err, launch.ErrNoPackage), errors.Is(err, launch.ErrNoRemote):
		return p, problemf(LaunchChanged, boundRule+"%s is none of the manifest's packages or remotes",
			lock.Launch{Command: l.Command, URL: l.URL})
	case err != nil:
		return p, problemf(LaunchChanged, boundRule+"%s%v", when, err)
	}
	return p, nil
}

// A runContext says where a pin's command runs, and with which variables.
type runContext struct {
	// base is the folder that the launch's folder is relative to. If it is empty, that is the current folder.
	base string
	// isolatedDir, if set, is a folder in ASSAY_HOME where the command runs instead.
	isolatedDir string
	// inImage means that this machine is a container of the release's locked image.
	inImage bool
	env     lock.Environment
	code    *codelock.Store
	// home, lockfile and mayRunUnconfined are for the sandbox.
	home, lockfile   string
	mayRunUnconfined bool
}

func newRunContext(lockfile string, l lock.Launch, t Trust, o Options) runContext {
	c := runContext{base: filepath.Dir(lockfile), env: o.Env, code: codelock.NewStore(o.Home, o.Env, o.Progress)}
	c.home, c.lockfile, c.mayRunUnconfined = o.Home, lockfile, isTrue(t.AllowUnconfined)
	// Many servers treat their folder as the user's project, and ASSAY_HOME must never be that.
	if l.Dir == "" && sameFolder(c.base, o.Home) {
		c.base = ""
	}
	// In a repository, npx would run its node_modules, or download from where its .npmrc says.
	if t.BoundLaunches {
		c.isolatedDir = filepath.Join(o.Home, "run")
	}
	return c
}

func sameFolder(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// target fills in the launch. For an isolated folder, it makes the relative paths in the command absolute.
func (c runContext) target(l lock.Launch) (capture.Target, error) {
	t, err := l.TargetIn(c.env, c.base)
	if err != nil || c.isolatedDir == "" || len(t.Command) == 0 {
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
	t.Dir = c.isolatedDir
	return t, os.MkdirAll(c.isolatedDir, 0o700)
}

func (r *Release) target() (capture.Target, error) {
	if r.launch.IsZero() {
		return capture.Target{}, errors.New("the pin has no command or URL, so the live server cannot be checked; " +
			"pin it again with one, or use --no-connect")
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
		// A document may list a package more than once. The fixed values must come from the entry that matched.
		d.Packages = []launch.Package{bound}
	}
	t, err := r.runContext.target(r.launch)
	if p, ok := d.Find(r.launch.Command); ok && err == nil {
		err = p.CheckRequired(t.Env, r.launch.Env)
	}
	if err != nil {
		return capture.Target{}, err
	}
	if t, err = r.runContext.code.Command(r.Code(), withFixedValues(d, r.launch, t)); err != nil {
		return capture.Target{}, err
	}
	if t, err = r.runContext.confine(t, r.pin.Name, r.Permissions(), r.Code()); t.Sandbox != nil {
		t.Sandbox.Withheld = withheldVariables(d, r.launch, r.Permissions())
	}
	return t, err
}

// WithFixedValues returns the target of a launch with the variables and headers whose values a server.json fixes.
// A pin names variables and never holds their values, so these come from the document at each start.
func WithFixedValues(server []byte, l lock.Launch, t capture.Target) (capture.Target, error) {
	d, err := launch.Parse(server)
	if err != nil {
		return capture.Target{}, fmt.Errorf("the server.json cannot be used: %w", err)
	}
	return withFixedValues(d, l, t), nil
}

func withFixedValues(d launch.Document, l lock.Launch, t capture.Target) capture.Target {
	if remote, ok := d.FindRemote(l.URL); ok && l.URL != "" {
		remote.AddHeaders(t.Header)
	} else if p, ok := d.Find(l.Command); ok {
		t.Env = p.Environ(t.Env, l.Env)
	}
	return t
}
