package codelock

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
)

// npmOptions override the settings that would change what is installed, or where. The user's registry, login, cache
// and proxy still apply.
const npmOptions = `--ignore-scripts --global=false --workspaces=false --dry-run=false --package-lock=true
	--package-lock-only=false --lockfile-version=3 --install-strategy=hoisted --include=optional --include=peer
	--prefer-online --prefer-offline=false --fetch-retry-mintimeout=200 --fetch-retry-maxtimeout=2000 --bin-links
	--git=assay-runs-no-git --no-audit --no-fund --no-update-notifier --json=false --loglevel=warn`

// npm returns an npm command.
func npm(args ...string) []string {
	return slices.Concat([]string{"npm", args[0]}, strings.Fields(npmOptions), args[1:])
}

// An npmLock is a package-lock.json of version 3. The entry at the path "" is the project's package.json.
type npmLock struct {
	Version  int                 `json:"lockfileVersion"`
	Packages map[string]npmEntry `json:"packages"`
}

type npmEntry struct {
	Name         string            `json:"name,omitempty"`
	Version      string            `json:"version,omitempty"`
	Integrity    string            `json:"integrity,omitempty"`
	Dependencies map[string]string `json:"dependencies,omitempty"`
	Commands     commands          `json:"bin,omitempty"`

	// The other members are only read. Resolved is set for a package that does not come from the registry.
	Resolved   string   `json:"resolved,omitempty"`
	Link       bool     `json:"link,omitzero"`
	Bundled    bool     `json:"inBundle,omitzero"`
	HasScripts bool     `json:"hasInstallScript,omitzero"`
	Dev        bool     `json:"dev,omitzero"`
	Extraneous bool     `json:"extraneous,omitzero"`
	OS         textList `json:"os,omitempty"`
	CPU        textList `json:"cpu,omitempty"`
}

// A textList is a list of strings, which a package.json may also write as one string.
type textList []string

func (l *textList) UnmarshalJSON(data []byte) error {
	if jsontext.Value(data).Kind() == '"' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]string)(l))
}

func (w Workspace) describeNPM(ctx context.Context, spec Spec) (Package, error) {
	wanted := spec.Name + "@" + cmp.Or(spec.Version, "latest")
	text, err := w.NPM(ctx, "view", "--json", wanted)
	if err != nil {
		return Package{}, err
	}
	var view struct {
		Name        string         `json:"name"`
		Version     string         `json:"version"`
		Description jsontext.Value `json:"description"`
		Deprecated  jsontext.Value `json:"deprecated"`
	}
	if json.Unmarshal([]byte(text), &view) != nil || view.Name != spec.Name {
		return Package{}, fmt.Errorf("the package registry has no single version %s; give one such as 1.4.0", wanted)
	}
	p := Package{Spec: Spec{manifest.NPM, view.Name, view.Version}}
	// Members of another type than the usual one count as absent.
	_ = json.Unmarshal(view.Description, &p.Description)
	_ = json.Unmarshal(view.Deprecated, &p.Deprecated)
	return p, nil
}

func (w Workspace) resolveNPM(ctx context.Context, spec Spec) (*manifest.Code, commands, error) {
	project := npmEntry{Dependencies: map[string]string{spec.Name: spec.Version}}
	if err := files.WriteJSON(filepath.Join(w.Dir, "package.json"), project); err != nil {
		return nil, nil, err
	}
	out, err := w.run(ctx,
		npm("install", "--package-lock-only", "--omit-lockfile-registry-resolved", "--save", "--loglevel=silly")...)
	if err != nil {
		return nil, nil, cmp.Or(findForeignDependency(out.stderr), err)
	}
	data, err := files.Read(filepath.Join(w.Dir, "package-lock.json"), files.MaxBytes)
	if err != nil {
		return nil, nil, err
	}
	code, err := parseNPMLock(data, spec.Name)
	if err != nil {
		return nil, nil, err
	}
	return code, code.Root().Commands, nil
}

// findForeignDependency names a dependency from git, a URL or a file that npm has failed to fetch. Only npm's log has
// its name.
func findForeignDependency(log string) error {
	for line := range strings.Lines(log) {
		_, spec, found := strings.Cut(strings.TrimSpace(line), " fetch manifest ")
		if !found || spec == "" {
			continue
		}
		name, source, _ := strings.Cut(spec[1:], "@")
		if !strings.HasPrefix(source, "npm:") && strings.ContainsAny(source, ":/") {
			return errForeign(spec[:1] + name)
		}
	}
	return nil
}

func errForeign(name string) error {
	return fmt.Errorf("the dependency %.200q comes from git, a URL or a file, and a lock takes only packages of the "+
		"registry; ask the author to publish it there, or use --no-lock", name)
}

func errNoHash(name, version string) error {
	return fmt.Errorf("the package registry gives no hash (SHA-256 or SHA-512) for %.200q, so it cannot be locked; "+
		"use a registry or mirror that does, or --no-lock", name+"@"+version)
}

// parseNPMLock takes from a package-lock.json where each package goes. It drops the dependencies between packages,
// which matter only for choosing them.
func parseNPMLock(data []byte, name string) (*manifest.Code, error) {
	var l npmLock
	if err := json.Unmarshal(data, &l); err != nil || l.Version != 3 {
		return nil, errors.New("npm has not written a package-lock.json of version 3; use npm 9 or later")
	}
	root := l.Packages["node_modules/"+name]
	code := &manifest.Code{Ecosystem: manifest.NPM, Name: name, Version: root.Version}
	for _, at := range slices.Sorted(maps.Keys(l.Packages)) {
		e := l.Packages[at]
		// A link's target has an entry outside node_modules, and is reported with the link.
		if !strings.HasPrefix(at, "node_modules/") || e.Dev || e.Extraneous {
			continue
		}
		p := manifest.CodePackage{
			Name: cmp.Or(e.Name, folderName(at)), Version: e.Version, Path: at, Hashes: parseIntegrity(e.Integrity),
			Bundled: e.Bundled && e.Integrity == "", HasScripts: e.HasScripts, Commands: e.Commands,
			OS: e.OS, CPU: e.CPU,
		}
		switch {
		case p.Bundled:
		case e.Link || e.Resolved != "" || e.Version == "":
			return nil, errForeign(folderName(at))
		case p.Hashes == nil:
			return nil, errNoHash(p.Name, p.Version)
		}
		code.Packages = append(code.Packages, p)
	}
	return code, nil
}

// folderName returns the name by which the package at a path is imported. It differs from the package's for an alias.
func folderName(path string) string {
	const folder = "node_modules/"
	return path[strings.LastIndex("/"+path, "/"+folder)+len(folder):]
}

// parseIntegrity returns the strongest hash in npm's notation, or nil. SHA-1 does not count.
func parseIntegrity(integrity string) []manifest.Hash {
	for _, algorithm := range []string{"sha512", "sha256"} {
		for word := range strings.FieldsSeq(integrity) {
			text, found := strings.CutPrefix(word, algorithm+"-")
			if sum, err := base64.StdEncoding.DecodeString(text); found && err == nil {
				return []manifest.Hash{manifest.Hash(algorithm + ":" + hex.EncodeToString(sum))}
			}
		}
	}
	return nil
}

func (w Workspace) installNPM(ctx context.Context, code *manifest.Code) error {
	// npm comes first, so that a machine without it is told that.
	if _, err := (process{command: []string{"npm"}, env: w.store.env}).find(); err != nil {
		return err
	}
	out, err := w.run(ctx, "node", "--print", "process.platform+','+process.arch")
	if err != nil {
		return err
	}
	system, cpu, _ := strings.Cut(strings.TrimSpace(out.stdout), ",")
	packages := packagesFor(code, system, cpu)
	root := code.Root()
	if !slices.ContainsFunc(packages, func(p manifest.CodePackage) bool { return p.Path == root.Path }) {
		return fmt.Errorf("%w: %s does not run on %s with %s", ErrUnavailable, code, system, cpu)
	}
	l := newNPMLock(packages)
	err = cmp.Or(files.WriteJSON(filepath.Join(w.Dir, "package.json"), l.Packages[""]),
		files.WriteJSON(filepath.Join(w.Dir, "package-lock.json"), l))
	if err != nil {
		return err
	}
	if _, err := w.NPM(ctx, "ci"); err != nil {
		return err
	}
	var withScripts []string
	for _, p := range packages {
		if _, err := os.Stat(filepath.Join(w.Dir, p.Path, "package.json")); err != nil && !p.Bundled {
			return fmt.Errorf("%w: npm has left out %s; check your settings for npm", ErrUnavailable, p)
		}
		if p.HasScripts && slices.Contains(code.Scripts, p.Name) {
			withScripts = append(withScripts, "./"+p.Path)
		}
	}
	if withScripts == nil {
		return nil
	}
	// npm would take this summary in place of the packages' own package.json, and it has no scripts.
	if err := os.RemoveAll(filepath.Join(w.Dir, "node_modules", ".package-lock.json")); err != nil {
		return err
	}
	w.store.progress("running the install scripts of %s", strings.Join(code.Scripts, ", "))
	rebuild := npm("rebuild", "--ignore-scripts=false", "--rebuild-bundle=false")
	return w.runScripts(ctx, append(rebuild, withScripts...)...)
}

// packagesFor returns the packages that one platform gets. Choosing them here leaves npm with no optional package,
// whose failure it would pass over in silence.
func packagesFor(code *manifest.Code, system, cpu string) (packages []manifest.CodePackage) {
	kept := map[string]bool{"": true}
	byPath := func(a, b manifest.CodePackage) int { return cmp.Compare(a.Path, b.Path) }
	for _, p := range slices.SortedFunc(slices.Values(code.Packages), byPath) {
		if kept[p.ParentPath()] && allowsPlatform(p.OS, system) && allowsPlatform(p.CPU, cpu) {
			kept[p.Path], packages = true, append(packages, p)
		}
	}
	return packages
}

// allowsPlatform reads a list such as ["darwin", "linux"] or ["!win32"].
func allowsPlatform(list []string, name string) bool {
	onlyExcludes := !slices.ContainsFunc(list, func(item string) bool { return !strings.HasPrefix(item, "!") })
	listed := slices.Contains(list, name) || slices.Contains(list, "any")
	return !slices.Contains(list, "!"+name) && (onlyExcludes || listed)
}

// newNPMLock returns a package-lock.json in which each package depends on exactly those in its own node_modules. npm
// then has nothing to choose. Packages must come after those that contain them.
func newNPMLock(packages []manifest.CodePackage) npmLock {
	l := npmLock{Version: 3, Packages: map[string]npmEntry{"": {Dependencies: map[string]string{}}}}
	for _, p := range packages {
		if p.Bundled {
			continue
		}
		algorithm, digits := p.Hashes[0].Parts()
		sum, _ := hex.DecodeString(digits)
		l.Packages[p.Path] = npmEntry{
			Name: p.Name, Version: p.Version, Integrity: algorithm + "-" + base64.StdEncoding.EncodeToString(sum),
			Dependencies: map[string]string{}, Commands: p.Commands,
		}
		wanted := p.Version
		if folderName(p.Path) != p.Name {
			wanted = "npm:" + p.String()
		}
		l.Packages[p.ParentPath()].Dependencies[folderName(p.Path)] = wanted
	}
	return l
}
