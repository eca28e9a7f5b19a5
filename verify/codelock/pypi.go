package codelock

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/launch"
)

// venvFolder is the virtual environment within an install.
const venvFolder = "venv"

// venvProgram returns the path of a program of the virtual environment in dir.
func venvProgram(dir, name string) string {
	if runtime.GOOS == "windows" {
		return filepath.Join(dir, venvFolder, "Scripts", name+".exe")
	}
	return filepath.Join(dir, venvFolder, "bin", name)
}

// makeVenv makes an empty virtual environment, and returns its version of Python. Without options, the user's settings
// choose that.
func (w Workspace) makeVenv(ctx context.Context, options ...string) (python string, err error) {
	if err := os.RemoveAll(filepath.Join(w.Dir, venvFolder)); err != nil {
		return "", err
	}
	command := []string{"uv", "venv", "--quiet", "--no-project", "--relocatable", venvFolder}
	if _, err := w.run(ctx, append(command, options...)...); err != nil {
		return "", err
	}
	config, err := files.Read(filepath.Join(w.Dir, venvFolder, "pyvenv.cfg"), files.MaxBytes)
	return field(config, "version_info ="), err
}

// makeVenvFor takes the Python that the user has chosen, unless that is older than the lock allows.
func (w Workspace) makeVenvFor(ctx context.Context, code *manifest.Code) error {
	if slices.ContainsFunc(w.store.env, func(pair string) bool { return strings.HasPrefix(pair, "UV_PYTHON=") }) {
		chosen, err := w.makeVenv(ctx)
		if order, ok := launch.PyPI.CompareVersions(chosen, OldestPython(code)); err != nil || ok && order >= 0 {
			return err
		}
	}
	_, err := w.makeVenv(ctx, "--python="+code.Python)
	return err
}

// OldestPython returns the lowest version of Python that a lock allows, or "" if it does not begin by naming one.
func OldestPython(code *manifest.Code) string {
	first, _, _ := strings.Cut(code.Python, ",")
	if version, ok := strings.CutPrefix(first, ">="); ok {
		return version
	}
	return ""
}

// venvOption makes uv use the virtual environment.
func (w Workspace) venvOption() string { return "--python=" + venvProgram(w.Dir, "python") }

// noBytecode keeps uv from starting the environment's Python after it has unpacked a wheel. That Python would run the
// wheel's .pth files, unconfined.
const noBytecode = "--no-compile-bytecode"

// A wheel is what a Python package's own files say about it.
type wheel struct {
	Package
	commands commands
	// python is for [manifest.Code.Python].
	python string
}

// unpackWheel makes the virtual environment, and unpacks the package alone beside it.
func (w Workspace) unpackWheel(ctx context.Context, spec Spec) (wheel, error) {
	own, err := w.makeVenv(ctx)
	if err != nil {
		return wheel{}, err
	}
	wanted := strings.TrimSuffix(spec.Name+"=="+spec.Version, "==")
	if _, err := w.UV(ctx, "install", w.venvOption(), noBytecode, "--no-deps", "--target=package", wanted); err != nil {
		return wheel{}, err
	}
	found, _ := fs.Glob(os.DirFS(w.Dir), "package/*.dist-info")
	if len(found) != 1 {
		return wheel{}, fmt.Errorf("uv has not unpacked exactly one package for %s", wanted)
	}
	metadata, metadataErr := files.Read(filepath.Join(w.Dir, found[0], "METADATA"), files.MaxBytes)
	record, recordErr := files.Read(filepath.Join(w.Dir, found[0], "RECORD"), files.MaxBytes)
	if err := cmp.Or(metadataErr, recordErr); err != nil {
		return wheel{}, err
	}
	p := Package{
		Spec:        Spec{manifest.PyPI, normalPyPIName(spec.Name), field(metadata, "Version:")},
		Description: field(metadata, "Summary:"),
	}
	python := pythonRange(own, field(metadata, "Requires-Python:"))
	return wheel{p, recordedCommands(string(record)), python}, nil
}

// recordedCommands returns the scripts in a wheel's RECORD.
func recordedCommands(record string) commands {
	all := commands{}
	for line := range strings.Lines(record) {
		file, _, _ := strings.Cut(line, ",")
		if folder, name := path.Split(filepath.ToSlash(file)); folder == "bin/" || folder == "Scripts/" {
			name = strings.TrimSuffix(name, ".exe")
			all[name] = name
		}
	}
	return all
}

// pythonRange returns the versions of Python for which uv chooses dependencies: its own and all later ones, within the
// package's upper limits.
func pythonRange(own, required string) string {
	major, rest, _ := strings.Cut(own, ".")
	minor, _, _ := strings.Cut(rest, ".")
	limits := []string{">=" + major + "." + minor}
	for limit := range strings.SplitSeq(strings.ReplaceAll(required, " ", ""), ",") {
		if limit != "" && !strings.HasPrefix(limit, ">") {
			limits = append(limits, limit)
		}
	}
	return strings.Join(limits, ",")
}

// field returns the rest of the first line that begins with the label. It stops at an empty line.
func field(text []byte, label string) string {
	for lines := bufio.NewScanner(bytes.NewReader(text)); lines.Scan() && lines.Text() != ""; {
		if value, found := strings.CutPrefix(lines.Text(), label); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func normalPyPIName(name string) string {
	return launch.Package{Registry: launch.PyPI, Identifier: name}.PackageVersion().Name
}

func (w Workspace) resolvePyPI(ctx context.Context, spec Spec) (*manifest.Code, commands, error) {
	own, err := w.unpackWheel(ctx, spec)
	if err != nil {
		return nil, nil, err
	}
	if err := files.WritePrivate(filepath.Join(w.Dir, "server.in"), []byte(spec.Name+"=="+spec.Version)); err != nil {
		return nil, nil, err
	}
	text, err := w.UV(ctx, "compile", w.venvOption(),
		"--universal", "--generate-hashes", "--no-header", "--no-annotate", "--strip-extras", "server.in")
	if err != nil {
		return nil, nil, err
	}
	code := &manifest.Code{Ecosystem: manifest.PyPI, Name: own.Name, Version: own.Version, Python: own.python}
	code.Packages, err = parseRequirements(text)
	return code, own.commands, err
}

// parseRequirements reads what "uv pip compile" writes: NAME==VERSION, an optional marker, and the hashes.
func parseRequirements(text string) (packages []manifest.CodePackage, err error) {
	for line := range strings.Lines(strings.NewReplacer("\\\r\n", " ", "\\\n", " ").Replace(text)) {
		line = strings.TrimSpace(line)
		// The user's settings can make uv write the addresses of its indexes, as options.
		if line == "" || strings.HasPrefix(line, "--") || line[0] == '#' {
			continue
		}
		parts := strings.Split(line, "--hash=")
		requirement, marker, _ := strings.Cut(parts[0], ";")
		name, version, exact := strings.Cut(strings.TrimSpace(requirement), "==")
		if !exact || strings.ContainsAny(name, "@ ") {
			name, _, _ = strings.Cut(name, " @")
			return nil, errForeign(name)
		}
		p := manifest.CodePackage{Name: name, Version: version, Marker: strings.TrimSpace(marker)}
		for _, hash := range parts[1:] {
			if strings.HasPrefix(hash, "sha256:") || strings.HasPrefix(hash, "sha512:") {
				p.Hashes = append(p.Hashes, manifest.Hash(strings.TrimSpace(hash)))
			}
		}
		if p.Hashes == nil {
			return nil, errNoHash(name, version)
		}
		packages = append(packages, p)
	}
	return packages, nil
}

func formatRequirements(packages []manifest.CodePackage) (text []byte) {
	for _, p := range packages {
		text = fmt.Appendf(text, "%s==%s", p.Name, p.Version)
		if p.Marker != "" {
			text = fmt.Appendf(text, " ; %s", p.Marker)
		}
		for _, hash := range p.Hashes {
			text = fmt.Appendf(text, " --hash=%s", hash)
		}
		text = append(text, '\n')
	}
	return text
}

func (w Workspace) installPyPI(ctx context.Context, code *manifest.Code) error {
	if err := w.makeVenvFor(ctx, code); err != nil {
		return err
	}
	// The machine's own Python is found first, because a wheel can replace any file of the environment.
	const findPython = "import os, sys; print(os.path.realpath(sys._base_executable))"
	found, err := w.runPython(ctx, venvProgram(w.Dir, "python"), findPython)
	if err != nil {
		return err
	}
	const list = "requirements.txt"
	if err := files.WritePrivate(filepath.Join(w.Dir, list), formatRequirements(code.Packages)); err != nil {
		return err
	}
	// Files are copied, since an edit to a linked file would also change uv's cache, and so every later install.
	_, err = w.UV(ctx, "sync", w.venvOption(), noBytecode, "--require-hashes", "--link-mode=copy", list)
	if err != nil {
		return err
	}
	// A server may not add bytecode to its install, so it would compile every module at each start. This also
	// replaces the bytecode that came in a wheel, which need not match the source that the reviewer saw.
	const compile = "import compileall; compileall.compile_dir('" + venvFolder + "', force=True, quiet=2, workers=0)"
	_, err = w.runPython(ctx, strings.TrimSpace(found.stdout), compile)
	return err
}

// runPython runs a script that can import only the standard library.
func (w Workspace) runPython(ctx context.Context, python, script string) (output, error) {
	return w.run(ctx, python, "-I", "-S", "-X", "utf8", "-c", script)
}
