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

// maxReasons limits the message about a document from which no launch can be derived.
const maxReasons = 4

// DeriveLaunch returns the launch that a server.json describes, or says why there is none. The document is not signed,
// so the launch gets the given variables and headers, and none that the document names. A package is preferred to a
// remote, unless there are headers.
func DeriveLaunch(d launch.Document, given lock.Launch) (lock.Launch, error) {
	l, err := deriveLaunch(d, func(launch.Package) []string { return given.Env })
	if url := firstURL(d); len(given.Headers) > 0 && url != "" {
		l, err = lock.Launch{URL: url}, nil
	}
	if err != nil {
		return l, err
	}
	if l.IsZero() {
		return l, whyNoLaunch(d)
	}
	l = l.WithHeadersOf(given)
	if l.URL != "" {
		l.Env = given.Env
	}
	return l, l.Check()
}

// deriveLaunch returns the first launch that the document describes in full. It returns the zero launch if the document
// has nothing that Assay can start, and an error if a package has a part that a command cannot keep.
func deriveLaunch(d launch.Document, variables func(launch.Package) []string) (lock.Launch, error) {
	var refused []launch.PackageVersion
	var refusal error
	for _, p := range d.Packages {
		// Another variant of a refused package could be the one with more rights, so it is not used instead.
		if p.CheckStartable() != nil || slices.ContainsFunc(refused, p.PackageVersion().SamePackage) {
			continue
		}
		env := slices.Compact(slices.Sorted(slices.Values(variables(p))))
		command, err := p.Command(env)
		if err == nil {
			return lock.Launch{Command: command, Env: env}, nil
		}
		refused = append(refused, p.PackageVersion())
		if refusal != nil {
			continue
		}
		refusal = fmt.Errorf("no launch is derived from the document, since %w; give one with -- COMMAND", err)
		if errors.Is(err, launch.ErrNeedsArguments) {
			start, _ := p.Start(env)
			refusal = fmt.Errorf("%w; end the command with: -- %s ARGUMENTS", err, lock.Launch{Command: start})
		}
	}
	if url := firstURL(d); url != "" {
		return lock.Launch{URL: url}, nil
	}
	return lock.Launch{}, refusal
}

func firstURL(d launch.Document) string {
	for _, r := range d.Remotes {
		if url, err := r.FixedURL(); err == nil {
			return url
		}
	}
	return ""
}

// whyNoLaunch explains why [deriveLaunch] has returned the zero launch.
func whyNoLaunch(d launch.Document) error {
	var reasons []string
	for _, p := range d.Packages {
		reasons = append(reasons, fmt.Sprint(p.CheckStartable()))
	}
	for _, r := range d.Remotes {
		_, err := r.FixedURL()
		reasons = append(reasons, fmt.Sprint(err))
	}
	reasons = slices.Compact(reasons)
	if len(reasons) == 0 {
		reasons = []string{"it names no package and no remote"}
	}
	reasons = reasons[:min(len(reasons), maxReasons)]
	return fmt.Errorf("%s; import it alone, with -- COMMAND or --url URL", strings.Join(reasons, "; "))
}

// chooseLaunch returns the launch for a new pin of m: the one given, else the previous pin's moved
// to the new version, else one derived from m. Both manifests are nil for an unsigned pin.
func (s pinStore) chooseLaunch(given lock.Launch, old *lock.Pin, before, m *manifest.Manifest) (lock.Launch, error) {
	if !given.IsZero() {
		return given, nil
	}
	d, err := documentOf(m)
	if err != nil {
		return given, err
	}
	if old == nil || old.Launch.IsZero() {
		return firstLaunch(given, d, m)
	}
	// An edited lockfile must not get its launch allowed, or run, by a routine update.
	if len(s.checkAllowed(*old)) > 0 {
		return given, problemf(NotAllowed, "you have not allowed the present pin of %s, "+
			"so its launch is not carried over; allow it first, or give --signed-launch, -- COMMAND or --url URL",
			old.Name)
	}
	l := old.Launch
	if len(given.Headers) > 0 {
		l = l.WithHeadersOf(given)
	}
	if m != nil {
		if l, err = updateLaunch(l, before, m); err != nil {
			return given, err
		}
	}
	if len(given.Env) > 0 {
		l.Env = given.Env
		_, isPackage := d.Find(l.Command)
		if c, ok := launch.ParseCommand(l.Command); ok && isPackage {
			l.Command = c.WithVariables(l.Env).Words()
		}
	}
	return l, nil
}

// firstLaunch derives a launch from d, the document of m, with all variables that it leaves to the user.
func firstLaunch(given lock.Launch, d launch.Document, m *manifest.Manifest) (lock.Launch, error) {
	if m != nil {
		d = onlyLocked(d, m.Contents().Code)
	}
	l, err := deriveLaunch(d, func(p launch.Package) []string {
		names := slices.Clone(given.Env)
		for _, variable := range p.OpenVariables() {
			names = append(names, variable.Name)
		}
		return names
	})
	if errors.Is(err, launch.ErrNeedsArguments) {
		err = fmt.Errorf("%w; or give each with --arg", err)
	}
	l = l.WithHeadersOf(given)
	if l.Command == nil {
		l.Env = given.Env
	}
	return l, err
}

// signedLaunch is [pinStore.chooseLaunch] with the options that only a signed release has.
func (s pinStore) signedLaunch(o PinOptions, old *lock.Pin, before, m *manifest.Manifest) (l lock.Launch, err error) {
	if len(o.Arguments) == 0 {
		l, err = s.chooseLaunch(o.Launch, old, before, m)
	} else {
		d, _ := documentOf(m)
		if l, err = firstLaunch(o.Launch, d.WithoutOpenArguments(), m); err == nil && l.IsZero() {
			err = fmt.Errorf("%s has no package that could take arguments; give -- COMMAND instead", m.Ref())
		}
		l.Command, l.Dir = append(l.Command, o.Arguments...), o.Launch.Dir
	}
	l.Unlocked = *cmp.Or(o.Unlocked, &l.Unlocked) && m.Contents().Code != nil
	return l, err
}

// updateLaunch moves a launch from one release to another, for a person to review. It fails if the pin would name the
// new release and still run the old one.
func updateLaunch(l lock.Launch, before, m *manifest.Manifest) (lock.Launch, error) {
	// No launch can have named a package of a malformed document.
	earlier, _ := documentOf(before)
	later, err := documentOf(m)
	switch {
	case err != nil:
		return l, err
	case before != nil && before.Digest() == m.Digest():
	case l.URL != "":
		l.URL, err = launch.MoveURL(earlier, later, l.URL, len(l.Variables()) > 0)
	default:
		var move launch.Move
		move, err = launch.MoveCommand(earlier, later, l.Command)
		l.Command = move.Command
	}
	if err != nil {
		return l, problemf(LaunchChanged, "the launch cannot move to %s, since %v; "+
			"pin it with -- COMMAND or --url URL, or unpin it first", m.Ref(), err)
	}
	return l, nil
}

// followLaunch is [updateLaunch] for a following pin, where no person sees the change. The registry's review covers the
// definitions and the version. Only the user decides which credentials a server gets, where they are sent, and which
// restrictions it runs with, so a release that changes those is not followed.
func followLaunch(l lock.Launch, earlier, later launch.Document) (lock.Launch, error) {
	if l.URL != "" {
		_, was := earlier.FindRemote(l.URL)
		if _, is := later.FindRemote(l.URL); was && !is {
			return l, errors.New("the pinned URL is not among the manifest's remotes")
		}
		return l, nil
	}
	move, err := launch.MoveCommand(earlier, later, l.Command)
	if err != nil {
		return l, err
	}
	if move.Drops {
		return l, errors.New("it drops or changes an argument or a variable that the pinned package fixes")
	}
	lacking := func(p launch.Package) (names []string) {
		for _, variable := range p.OpenVariables() {
			if variable.IsRequired() && !slices.Contains(l.Env, variable.Name) {
				names = append(names, variable.Name)
			}
		}
		return names
	}
	before := lacking(move.From)
	for _, name := range lacking(move.To) {
		if !slices.Contains(before, name) {
			return l, fmt.Errorf("it needs the variable %.80q", name)
		}
	}
	l.Command = move.Command
	return l, nil
}

// chooseGuard keeps the previous pin's guard settings only if this user has allowed that pin, because an edit to the
// lockfile could have loosened them.
func (s pinStore) chooseGuard(given lock.Guard, old *lock.Pin) lock.Guard {
	if old != nil && len(s.checkAllowed(*old)) == 0 {
		given.OnChange = cmp.Or(given.OnChange, old.Guard.OnChange)
		given.AllowUndeclared = given.AllowUndeclared || old.Guard.AllowUndeclared
		given.CoerceArguments = given.CoerceArguments || old.Guard.CoerceArguments
		if given.Methods == nil {
			given.Methods = old.Guard.Methods
		}
	}
	given.Methods = slices.Compact(slices.Sorted(slices.Values(given.Methods)))
	return given
}
