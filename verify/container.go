package verify

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

// A Container is a server that a platform such as Kubernetes starts from an image.
type Container struct {
	// Ref may lack a version, and then means the newest approved release.
	Ref manifest.Ref
	// Image is the reference that the platform will pull.
	Image string
	// Launch has the command inside the container, or the URL at which the container listens.
	Launch lock.Launch
}

// CheckContainer decides whether a container may start. If it succeeds, the platform lists the release in the
// container's [Trust.Admitted]. Errors are as for [Verifier.Check].
func (v *Verifier) CheckContainer(ctx context.Context, c Container) (*Release, error) {
	r, err := v.Resolve(ctx, c.Ref)
	if err != nil {
		return nil, err
	}
	ref := r.manifest.Ref()
	if image, locked := lockedImage(r.manifest); locked && !strings.HasSuffix(c.Image, "@"+image.String()) {
		const text = "%.300q is not the locked image of %s; name the image with @%s, or name the image's own release"
		return nil, asProblem(ref.Name, problemf(CodeChanged, text, c.Image, ref, image))
	}
	t, err := v.Trust()
	if err != nil {
		return nil, err
	}
	if c.Launch.URL != "" {
		if err := t.checkHTTPContainer(r.manifest); err != nil {
			return nil, asProblem(ref.Name, err)
		}
	}
	// The guard in the container will make this check too.
	t.Admitted = []manifest.Ref{ref}
	pin := lock.NewPin(v.GlobalLockfile(), r.manifest)
	pin.Launch, pin.Registry, pin.Signer = c.Launch, r.approval.Origin, &r.approval.Signer
	if err := r.attachPin(pin, t, v.options); err != nil {
		return nil, asProblem(ref.Name, err)
	}
	return r, nil
}

// checkHTTPContainer applies the settings about locked code and confinement to a server that its guard does not
// start. To the guard it is a remote server, which those settings do not cover.
func (t Trust) checkHTTPContainer(m *manifest.Manifest) error {
	if _, locked := lockedImage(m); t.RequireLocked && !locked {
		return problemf(LaunchChanged, "your trust settings allow only locked code, and %s locks no image", m.Ref())
	}
	if t.RequireConfined || m.Contents().Permissions != nil && !isTrue(t.AllowUnconfined) {
		return problemf(Unconfined, "%s must run confined, and a guard can confine only a server on stdio", m.Ref())
	}
	return nil
}

func lockedImage(m *manifest.Manifest) (_ manifest.Digest, locked bool) {
	if code := m.Contents().Code; code != nil && code.Ecosystem == manifest.OCI {
		return code.Image, true
	}
	return manifest.Digest{}, false
}

// runsImageOf reports whether this machine is a container of the image that a release locks. Whatever a launch starts
// there is then the locked code.
func (t Trust) runsImageOf(m *manifest.Manifest) bool {
	_, locked := lockedImage(m)
	return locked && slices.Contains(t.Admitted, m.Ref())
}

// PinContainer pins the release that was admitted to this container in the global lockfile, with the container's own
// command or URL. It returns the Verifier with which to guard that pin. A pin from before a restart is kept, and so is
// its block.
func (pr Pinner) PinContainer(ctx context.Context, ref manifest.Ref, l lock.Launch) (*Verifier, lock.Pin, error) {
	v := pr.verifier
	t, err := v.Trust()
	if err != nil {
		return nil, lock.Pin{}, err
	}
	if !slices.Contains(t.Admitted, ref) {
		return nil, lock.Pin{}, problemf(Unapproved, "the machine-wide trust file does not admit %s to this pod", ref)
	}
	if len(l.Command) > 0 {
		// The server gets the container's variables, as it would without a guard.
		l.Env = v.options.Env.Passable()
	}
	l, arguments := withoutValues(l)
	v = v.WithVariables(arguments)
	pins, _ := lock.Read(v.GlobalLockfile())
	if pin, found := lock.Lookup(pins, ref.Name); found && pin.Ref == ref && pin.Launch.Equal(l) {
		return v, pin, nil
	}
	p, err := v.Pinner().ProposePin(ctx, PinOptions{File: v.GlobalLockfile(), Ref: ref, Launch: l, KeepBlock: true})
	if err != nil {
		return nil, lock.Pin{}, err
	}
	return v, p.Pin, p.Accept()
}

// withoutValues moves a command's arguments into variables if a pin may not hold them as they are. Kubernetes has
// already filled in the pod's secrets, and a "${" in an argument is only text.
func withoutValues(l lock.Launch) (lock.Launch, map[string]string) {
	values := map[string]string{}
	if l.RefuseSecrets() == nil && len(lock.Launch{Command: l.Command}.Variables()) == 0 {
		return l, values
	}
	l.Command = slices.Clone(l.Command)
	for i, word := range l.Command {
		if name := fmt.Sprint("CONTAINER_ARGUMENT_", i); i > 0 && word != "" {
			values[name], l.Command[i] = word, "${"+name+"}"
		}
	}
	return l, values
}
