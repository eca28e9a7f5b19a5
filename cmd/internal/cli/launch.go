package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/secret"
)

// LaunchFlags say how to reach a live server.
type LaunchFlags struct {
	url                   string
	headers, env, dynamic []string
}

// Define defines the flags that [LaunchFlags.Launch] uses.
func (l *LaunchFlags) Define(f *pflag.FlagSet) {
	f.StringVar(&l.url, "url", "", "`URL` of a Streamable HTTP server, instead of a command")
	f.StringArrayVar(&l.headers, "header", nil,
		"HTTP `header` that takes its value from the environment, such as 'Authorization: Bearer ${TOKEN}'")
	f.StringSliceVar(&l.env, "env", nil, "`name` of an environment variable that the command needs")
}

// DefineDynamic defines the flag that [LaunchFlags.DynamicKinds] uses.
func (l *LaunchFlags) DefineDynamic(f *pflag.FlagSet) {
	f.StringSliceVar(&l.dynamic, "dynamic", nil, "leave the server's `resources` unsigned, because they are user data")
}

// Launch returns the launch that the flags and the arguments after "--" describe.
func (l *LaunchFlags) Launch(cmd *cobra.Command, args []string) (launch lock.Launch, err error) {
	launch = lock.Launch{URL: l.url, Env: slices.Compact(slices.Sorted(slices.Values(l.env)))}
	if launch.Command, err = AfterDash(cmd, args); err != nil {
		return launch, err
	}
	return launch.ParseHeaders(l.headers)
}

// DynamicKinds returns the kinds of definition that are left unsigned.
func (l *LaunchFlags) DynamicKinds() ([]manifest.Kind, error) {
	if len(l.dynamic) == 0 {
		return nil, nil
	}
	want := manifest.KindResource.List()
	if slices.ContainsFunc(l.dynamic, func(list string) bool { return list != want }) {
		return nil, fmt.Errorf("--dynamic takes only %q", want)
	}
	return []manifest.Kind{manifest.KindResource}, nil
}

// GrantFlags say what a confined server may reach.
type GrantFlags struct {
	// Sandbox is the flag itself. Each of the others implies it.
	Sandbox                            bool
	hosts, read, write, secrets, tools []string
}

// DefineGrants defines the flags that [GrantFlags.Grants] uses.
func (g *GrantFlags) DefineGrants(f *pflag.FlagSet) {
	const roles = ", or " + string(manifest.Project) + " or " + string(manifest.Arguments)
	f.BoolVar(&g.Sandbox, "sandbox", false, "confine the server to the hosts, folders and credentials that you grant")
	f.StringSliceVar(&g.hosts, "host", nil, "`HOST[:PORT]` that the confined server may reach, such as *.example.com")
	f.StringArrayVar(&g.read, "read", nil, "`folder` that the confined server may read"+roles)
	f.StringArrayVar(&g.write, "write", nil, "`folder` that the confined server may write"+roles)
	f.StringArrayVar(&g.secrets, "secret", nil,
		"`VARIABLE=HOST[:PORT]` gives the server a placeholder, which becomes the real value only at that host")
	f.StringArrayVar(&g.tools, "secret-tool", nil, "`VARIABLE=TOOL` limits a --secret to calls of that tool")
}

// Grants returns the permissions that the flags give, or nil if there are none of the flags. A folder inside project
// is made relative to it, and any other absolute. project may be empty.
func (g *GrantFlags) Grants(project string) (p *manifest.Permissions, err error) {
	if !g.Sandbox && len(slices.Concat(g.hosts, g.read, g.write, g.secrets, g.tools)) == 0 {
		return nil, nil
	}
	p = &manifest.Permissions{}
	folder := func(text string) (manifest.Folder, error) { return parseFolder(text, project) }
	var hostsErr, readErr, writeErr error
	p.Hosts, hostsErr = ParseEach(g.hosts, manifest.ParseHost)
	p.Read, readErr = ParseEach(g.read, folder)
	p.Write, writeErr = ParseEach(g.write, folder)
	p.Secrets, err = ParseEach(g.secrets, parseSecret)
	if err := cmp.Or(hostsErr, readErr, writeErr, err); err != nil {
		return nil, err
	}
	for _, pair := range slices.Compact(slices.Sorted(slices.Values(g.tools))) {
		variable, tool, _ := strings.Cut(pair, "=")
		if tool == "" || !p.IsSecret(variable) {
			return nil, errors.New("--secret-tool takes VARIABLE=TOOL, for a variable that --secret names")
		}
		for i, s := range p.Secrets {
			if s.Variable == variable {
				p.Secrets[i].Tools = append(s.Tools, tool)
			}
		}
	}
	for _, s := range p.Secrets {
		p.Hosts = append(p.Hosts, s.Host)
	}
	return p.Union(nil), p.Check()
}

// parseSecret repeats none of its text, which may hold the credential by mistake.
func parseSecret(text string) (manifest.Secret, error) {
	variable, host, _ := strings.Cut(text, "=")
	h, err := manifest.ParseHost(host)
	if err != nil || !strings.ContainsAny(host, ".:") || host != strings.ToLower(host) && secret.LooksRandom(host) {
		return manifest.Secret{}, errors.New("--secret takes a variable's name and a host, " +
			"as in GITHUB_TOKEN=api.github.com; the credential itself stays in the environment")
	}
	return manifest.Secret{Variable: variable, Host: h}, nil
}

func parseFolder(text, project string) (manifest.Folder, error) {
	if f := manifest.Folder(text); f.IsRole() || strings.HasPrefix(text, "~/") {
		return f, nil
	}
	path, err := filepath.Abs(text)
	if err == nil {
		_, err = os.Stat(text)
	}
	if err != nil {
		return "", fmt.Errorf("%q cannot be granted: %w; give a folder that exists, %s or %s",
			text, errors.Unwrap(err), manifest.Project, manifest.Arguments)
	}
	if relative, err := filepath.Rel(project, path); err == nil && filepath.IsLocal(relative) {
		if path = filepath.ToSlash(relative); strings.ContainsAny(path[:1], "@~") {
			path = "./" + path
		}
	}
	return manifest.Folder(path), nil
}

// WorkingDir returns the folder to record in a pin, relative to its lockfile, for a command that was typed here.
// It is empty unless the command names a relative path.
func WorkingDir(command []string, lockfile string) (string, error) {
	relative := slices.ContainsFunc(command, func(word string) bool {
		if _, value, found := strings.Cut(word, "="); found {
			word = value
		}
		_, err := os.Stat(word)
		return err == nil && !filepath.IsAbs(word)
	})
	if !relative {
		return "", nil
	}
	here, err := os.Getwd()
	if err != nil {
		return "", err
	}
	if lockfile, err = filepath.Abs(lockfile); err != nil {
		return "", err
	}
	dir, err := filepath.Rel(filepath.Dir(lockfile), here)
	if dir == "." {
		dir = ""
	}
	return filepath.ToSlash(dir), err
}
