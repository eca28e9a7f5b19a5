package codelock

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/launch"
)

// codeVariables make a runtime load other code than it was asked to.
var codeVariables = []string{
	"NODE_OPTIONS", "NODE_PATH", "PYTHONPATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX", "PYTHONPLATLIBDIR",
	"LD_PRELOAD", "LD_AUDIT", "DYLD_INSERT_LIBRARIES",
}

func loadsCode(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return slices.Contains(codeVariables, strings.ToUpper(name))
}

// IsPackage reports whether p is the package that is locked. An image is compared by its path and its tag.
func IsPackage(code *manifest.Code, p launch.Package) bool {
	v := p.PackageVersion()
	if code.Ecosystem != manifest.OCI {
		registry := launch.Registry(code.Ecosystem)
		return v.Same(launch.Package{Registry: registry, Identifier: code.Name, Version: code.Version}.PackageVersion())
	}
	if v.Registry == launch.OCI && v.Digest != "" {
		return v.Digest == code.Image.String()
	}
	_, path, _ := strings.Cut(v.Name, "/")
	return v.Registry == launch.OCI && path == code.Name && v.Version == code.Version
}

// CheckLaunch says why a launch is not one of the locked code, if it is not. A launch names locked code by the npx, uvx
// or docker command of its package in the document d. The variables are the names that the launch passes on.
func CheckLaunch(code *manifest.Code, d launch.Document, command, variables []string) error {
	c, parsed := launch.ParseCommand(command)
	if !parsed {
		return fmt.Errorf("it is not the npx, uvx or docker command of %s", code)
	}
	// An argument or an option that mentions the package does not run it.
	bare := c
	bare.Options, bare.Arguments = nil, nil
	p, found := d.Find(bare.Words())
	switch {
	case !found || c.Registry != p.Registry || !IsPackage(code, p) || strings.Contains(c.Spec, "["):
		return fmt.Errorf("it runs another package or version than %s", code)
	case c.SelectsOtherCode():
		return errors.New("it has an option that can select other code")
	}
	if i := slices.IndexFunc(variables, loadsCode); i >= 0 {
		return fmt.Errorf("it passes on %s, which can load other code", variables[i])
	}
	return nil
}

// Command is the only place where locked code becomes a command. It takes the target of a launch that has passed
// [CheckLaunch], and returns one that starts the install directly, or the image by its digest. The caller must call
// [Store.Use] before it starts the target. For a nil lock, the target stays as it is.
func (s *Store) Command(code *manifest.Code, t capture.Target) (capture.Target, error) {
	if code == nil {
		return t, nil
	}
	c, ok := launch.ParseCommand(t.Command)
	if !ok || c.SelectsOtherCode() {
		return capture.Target{}, errors.New("with its variables filled in, the command would not run the locked code")
	}
	if code.Ecosystem == manifest.OCI {
		t.Command = c.WithImageDigest(code.Image.String()).Words()
		return t, nil
	}
	dir := s.Dir(code)
	t.Env = slices.DeleteFunc(slices.Clone(t.Env), loadsCode)
	if code.Ecosystem == manifest.NPM {
		t.Command = append([]string{"node", entryPath(dir, code)}, c.Arguments...)
		return t, nil
	}
	// Python would otherwise add files to the install.
	t.Env = append(t.Env, "PYTHONDONTWRITEBYTECODE=1")
	t.Command = append([]string{venvProgram(dir, "python"), entryPath(dir, code)}, c.Arguments...)
	return t, nil
}

func entryPath(dir string, code *manifest.Code) string {
	if code.Ecosystem == manifest.NPM {
		return filepath.Join(dir, "node_modules", code.Name, code.Entry)
	}
	return venvProgram(dir, code.Entry)
}
