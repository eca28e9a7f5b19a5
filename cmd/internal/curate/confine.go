package curate

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/sandbox"
	"github.com/assay-mcp/assay/verify/secret"
)

// A Confinement says how a server is confined while it is captured, and which permissions its release gets.
type Confinement struct {
	// Grants has absolute paths and roles. If it is nil, the release has no permissions.
	Grants *manifest.Permissions `json:"grants,omitzero"`
	// Off captures the server unconfined. Its release still gets the permissions.
	Off bool `json:"off,omitzero"`
}

func (c Confinement) equal(other Confinement) bool {
	return c.Off == other.Off && c.Grants.Equal(other.Grants)
}

// For returns the confinement of one launch. The server holds the variables that the launch names, unless they are
// secrets, and it has no secret that the launch does not name. A URL has no permissions.
func (c Confinement) For(l lock.Launch) Confinement {
	if c.Grants == nil || l.URL != "" {
		return Confinement{Off: c.Off && l.URL == ""}
	}
	c.Grants = c.Grants.Union(&manifest.Permissions{Exposed: l.Variables()})
	c.Grants.Secrets = slices.DeleteFunc(c.Grants.Secrets, func(s manifest.Secret) bool {
		return !slices.Contains(l.Env, s.Variable)
	})
	return c
}

// Signed returns the permissions for the manifest, which names folders by their roles. The notes name the folders that
// have no role, and so are granted only for the capture.
func (c Confinement) Signed(l lock.Launch) (signed *manifest.Permissions, notes []string) {
	if c.Grants == nil {
		return nil, nil
	}
	var arguments []manifest.Folder
	for _, word := range sandbox.FolderArguments(l.Command, l.Dir) {
		if !filepath.IsAbs(word) {
			word = filepath.Join(l.Dir, word)
		}
		path, _ := filepath.Abs(word)
		arguments = append(arguments, manifest.Folder(path))
	}
	roles := func(flag string, folders []manifest.Folder) (kept []manifest.Folder) {
		for _, f := range folders {
			switch {
			case f.IsRole():
				kept = append(kept, f)
			case slices.Contains(arguments, f):
				kept = append(kept, manifest.Arguments)
			default:
				notes = append(notes, fmt.Sprintf("%q is granted only for the capture, because a release names "+
					"folders by role; a pin can grant it with %s", f, flag))
			}
		}
		return kept
	}
	p := *c.Grants
	p.Read, p.Write = roles("--read", p.Read), roles("--write", p.Write)
	return p.Union(nil), notes
}

// Confines reports whether a launch is captured in the sandbox. A package always is, unless that is turned off.
func (c Confinement) Confines(l lock.Launch, isPackage bool) bool {
	return len(l.Command) > 0 && !c.Off && (isPackage || c.Grants != nil)
}

// Confine gives the target of a launch its sandbox. The server has no data folder, and cannot read the hidden paths.
func (c Confinement) Confine(t capture.Target, l lock.Launch, hidden ...string) capture.Target {
	spec := &sandbox.Spec{Permissions: *c.Grants.Union(&manifest.Permissions{Exposed: l.Variables()})}
	for _, path := range hidden {
		if absolute, err := filepath.Abs(path); err == nil && path != "" {
			spec.Hidden = append(spec.Hidden, absolute)
		}
	}
	// Many servers check that the folders in their arguments exist before they list their tools.
	spec.Empty, t.Sandbox = sandbox.FolderArguments(t.Command, t.Dir), spec
	return t
}

// describe says in a plan how the server is captured.
func (c Confinement) describe(l lock.Launch, isPackage bool) string {
	switch {
	case l.URL != "":
		return ""
	case !c.Confines(l, isPackage):
		return "with all your rights"
	}
	return c.Grants.Union(&manifest.Permissions{Exposed: l.Variables()}).String()
}

// isPackage reports whether a package's code is run, and not a command that the curator has written.
func (c confirmation) isPackage() bool { return !c.Typed || c.ByName || c.Lock != nil }

func (c confirmation) confine(t capture.Target, hidden []string) capture.Target {
	t = c.Sandbox.Confine(t, c.Launch, hidden...)
	// A package is captured in a folder of Assay's own, which is no project.
	if p := &t.Sandbox.Permissions; c.Launch.Dir == "" {
		isProject := func(f manifest.Folder) bool { return f == manifest.Project }
		p.Read, p.Write = slices.DeleteFunc(p.Read, isProject), slices.DeleteFunc(p.Write, isProject)
	}
	return t
}

// describePermissions says how the release runs. It says nothing of a URL.
func (c confirmation) describePermissions() (text string, notes []string) {
	if c.Launch.URL != "" {
		return "", nil
	}
	signed, notes := c.Sandbox.Signed(c.Launch)
	return signed.String(), notes
}

// confineAdvice names the flags that would give the release permissions. It returns "" if it has some, or if its
// launch could not run confined: an unlocked package downloads itself, and an image takes no host or folder.
func (c confirmation) confineAdvice() string {
	command, _ := launch.ParseCommand(c.Launch.Command)
	if c.Sandbox.Grants != nil || c.Lock == nil || command.Registry == launch.OCI {
		return ""
	}
	flags := []string{"--host HOST for each host"}
	for _, name := range c.Launch.Variables() {
		if secret.IsName(name) {
			flags = append(flags, fmt.Sprintf("--secret %s=HOST in place of --env %[1]s", name))
		}
	}
	return "to confine it on your users' machines, import it with --sandbox, and grant what it needs: " +
		strings.Join(flags, ", ") + ", and --read or --write with @arguments or @project for its folders"
}
