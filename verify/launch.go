package verify

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

const boundRule = "the trust here allows only launches that the signature binds, and "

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

// checkLaunch holds the release's launch against its manifest, as strictly as the trust says.
func (r *Release) checkLaunch(t Trust) error {
	l := r.launch
	d, err := documentOf(r.manifest)
	if err != nil || l.IsZero() {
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
	if d.IsZero() || l.URL != "" && isRemote {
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

// checkBound is the rule of bound launches: all that decides what runs must be the publisher's word. It is applied to
// a pin, and again to the filled target, since a repository's entry supplies the values. Errors repeat none of those.
// The package is zero for a URL.
func checkBound(d launch.Document, l lock.Launch, filled *capture.Target, env lock.Environment) (launch.Package, error) {
	var p launch.Package
	var err error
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
