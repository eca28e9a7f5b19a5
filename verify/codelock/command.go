package codelock

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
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
		// Node.js is found before the PATH changes, so that no package can put its own command in that place.
		// If it is missing, the install or the start reports that.
		t.Command = append([]string{"node", entryPath(dir, code)}, c.Arguments...)
		if node, err := (process{command: t.Command, env: t.Env}).find(); err == nil && node.Err == nil {
			t.Command[0] = node.Path
			t.Env = prependToPath(t.Env, filepath.Join(dir, "node_modules", ".bin"))
		}
		return t, nil
	}
	// Python would otherwise add files to the install.
	t.Env = append(t.Env, "PYTHONDONTWRITEBYTECODE=1")
	python := venvProgram(dir, "python")
	t.Env = prependToPath(t.Env, filepath.Dir(python))
	t.Command = append([]string{python, entryPath(dir, code)}, c.Arguments...)
	return t, nil
}

// prependToPath makes a server find its packages' commands before the machine's, as it does under npx and uvx.
func prependToPath(env []string, dir string) []string {
	// A PATH cannot name such a folder.
	if strings.ContainsRune(dir, filepath.ListSeparator) {
		return env
	}
	for i, pair := range slices.Backward(env) {
		name, value, _ := strings.Cut(pair, "=")
		if value != "" && (name == "PATH" || runtime.GOOS == "windows" && strings.EqualFold(name, "PATH")) {
			env[i] = name + "=" + dir + string(filepath.ListSeparator) + value
			return env
		}
	}
	return append(env, "PATH="+dir)
}

func entryPath(dir string, code *manifest.Code) string {
	if code.Ecosystem == manifest.NPM {
		return filepath.Join(dir, "node_modules", code.Name, code.Entry)
	}
	return venvProgram(dir, code.Entry)
}
