package verify

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/sandbox"
	"github.com/assay-mcp/assay/verify/secret"
)

// Permissions returns what the release's command may reach: what is signed, and what its pin grants. It is nil if the
// command runs unconfined.
func (r *Release) Permissions() *manifest.Permissions {
	return r.manifest.Contents().Permissions.Union(r.launch.Permissions)
}

// checkConfinement applies the trust settings about confinement. Whether this machine can confine a server shows only
// when one is started.
func (r *Release) checkConfinement(t Trust) error {
	signed, granted := r.manifest.Contents().Permissions, r.launch.Permissions
	switch {
	case len(r.launch.Command) == 0:
		return nil
	case t.RequireConfined && r.Permissions() == nil:
		return problemf(Unconfined, "%s runs unconfined, and your trust settings allow only confined servers; "+
			"pin a release that has permissions, or pin it with --sandbox", r.manifest.Ref().Name)
	case granted == nil || r.approval == nil || isTrue(t.AllowPinHosts):
		return nil
	case signed == nil && !t.RequireConfined:
		// Without the pin's permissions, the server would reach every host.
		return nil
	}
	signed = cmp.Or(signed, &manifest.Permissions{})
	// A placeholder for a variable that the release does not protect only narrows what the server has.
	isOwn := func(s manifest.Secret) bool { return !signed.IsSecret(s.Variable) }
	network := manifest.Permissions{Hosts: granted.Hosts}
	network.Secrets = slices.DeleteFunc(slices.Clone(granted.Secrets), isOwn)
	if added := network.Beyond(signed); len(added) > 0 {
		return problemf(LaunchChanged, "with this pin the server %s, which its release does not permit; "+
			`to let pins add hosts, run "assay trust set --allow-pin-hosts"`, strings.Join(added, " and "))
	}
	return nil
}

// checkSameFolders fails if a following pin's command has gained arguments, and the permissions grant the folders that
// those name. The permissions would look the same, and yet be wider.
func checkSameFolders(p *manifest.Permissions, before, after lock.Launch) error {
	grantsArguments := p != nil && slices.Contains(slices.Concat(p.Read, p.Write), manifest.Arguments)
	if grantsArguments && len(after.Command) > len(before.Command) {
		return errors.New("it adds an argument, and the server is granted the folders in its arguments")
	}
	return nil
}

// confine is the only place where a pin's command gets its sandbox. The code may be nil.
func (c runContext) confine(
	t capture.Target, name manifest.Name, p *manifest.Permissions, code *manifest.Code,
) (capture.Target, error) {
	if p == nil || len(t.Command) == 0 {
		return t, nil
	}
	project, projectErr := filepath.Abs(c.base)
	lockfile, lockErr := filepath.Abs(c.lockfile)
	home, homeErr := filepath.Abs(c.home)
	data, err := files.LockfileFolder(filepath.Join(home, "data"), lockfile)
	if err := cmp.Or(projectErr, lockErr, homeErr, err); err != nil {
		return capture.Target{}, err
	}
	t.Sandbox = &sandbox.Spec{
		Permissions: *p, Project: project, Optional: c.mayRunUnconfined,
		DataDir: filepath.Join(data, strings.TrimSuffix(files.Name("server", name), ".json")),
		Hidden:  []string{home}, Protected: []string{lockfile, lockfile + ".d"}, Code: c.code.CodeFolders(code),
	}
	return t, nil
}

// withheldVariables returns the launch's credentials for which the permissions have neither a placeholder nor the real
// value. A launch that is derived from a document names all its variables, so being named is not consent.
func withheldVariables(d launch.Document, l lock.Launch, p *manifest.Permissions) []string {
	marked := markedVariables(d)
	return slices.DeleteFunc(l.Variables(), func(name string) bool {
		isCredential := secret.IsName(name) || slices.Contains(marked, name)
		return !isCredential || p.IsSecret(name) || slices.Contains(p.Exposed, name)
	})
}

// markedVariables returns the variables that a server.json marks as secret.
func markedVariables(d launch.Document) (names []string) {
	for _, pkg := range d.Packages {
		for _, variable := range pkg.Variables {
			if variable.Secret {
				names = append(names, variable.Name)
			}
		}
	}
	return names
}

// withGrants returns a new pin's launch with its permissions. signed has those of the release, and may be nil.
// The previous pin's grants stay, unless the user gives both a command and new grants.
func (o PinOptions) withGrants(l lock.Launch, past pinHistory, signed *manifest.Permissions) lock.Launch {
	l.Permissions = o.Grants
	replaced := o.DropGrants || o.Grants != nil && !o.Launch.IsZero()
	if past.isAllowed && len(l.Command) > 0 && !replaced {
		l.Permissions = past.pin.Launch.Permissions.Union(o.Grants)
	}
	all := signed.Union(l.Permissions)
	if all == nil || len(l.Command) == 0 {
		return l
	}
	// The user has named these variables, and so lets the server have their values.
	named := slices.DeleteFunc(o.Launch.Variables(), func(name string) bool {
		return all.IsSecret(name) || slices.Contains(all.Exposed, name)
	})
	if len(named) > 0 {
		l.Permissions = l.Permissions.Union(&manifest.Permissions{Exposed: named})
	}
	variables := slices.Clone(l.Env)
	for _, credential := range all.Secrets {
		variables = append(variables, credential.Variable)
	}
	l.Env = slices.Compact(slices.Sorted(slices.Values(variables)))
	return l
}

// scriptSandbox returns what the install scripts of the release may reach. They are confined even if it is not.
func (r *Release) scriptSandbox() *sandbox.Spec {
	spec := &sandbox.Spec{Optional: r.runContext.mayRunUnconfined}
	if r.Code() != nil {
		spec.Permissions = *cmp.Or(r.Permissions(), &spec.Permissions)
	}
	return spec
}
