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

// makeVenv makes an empty virtual environment, with the default Python if the range of versions is empty.
func (s *Store) makeVenv(ctx context.Context, dir, python string) error {
	command := []string{"uv", "venv", "--quiet", "--no-project", "--relocatable", venvFolder}
	if python != "" {
		command = append(command, "--python="+python)
	}
	_, err := s.runInstaller(ctx, dir, command...)
	return err
}

// uvPip runs "uv pip" on the virtual environment in dir. It takes only wheels, since building a package runs its code.
func (s *Store) uvPip(ctx context.Context, dir, verb string, args ...string) (output, error) {
	command := []string{"uv", "pip", verb, "--only-binary=:all:", "--python=" + venvProgram(dir, "python")}
	return s.runInstaller(ctx, dir, append(command, args...)...)
}

// describePyPI unpacks the package alone, because only its wheel says which commands it has.
func (s *Store) describePyPI(ctx context.Context, dir string, spec Spec) (Package, error) {
	if err := s.makeVenv(ctx, dir, ""); err != nil {
		return Package{}, err
	}
	wanted := strings.TrimSuffix(spec.Name+"=="+spec.Version, "==")
	if _, err := s.uvPip(ctx, dir, "install", "--no-deps", "--target=package", wanted); err != nil {
		return Package{}, err
	}
	found, _ := fs.Glob(os.DirFS(dir), "package/*.dist-info")
	if len(found) != 1 {
		return Package{}, fmt.Errorf("uv has not unpacked exactly one package for %s", wanted)
	}
	metadata, metadataErr := files.Read(filepath.Join(dir, found[0], "METADATA"), files.MaxBytes)
	record, recordErr := files.Read(filepath.Join(dir, found[0], "RECORD"), files.MaxBytes)
	config, configErr := files.Read(filepath.Join(dir, venvFolder, "pyvenv.cfg"), files.MaxBytes)
	if err := cmp.Or(metadataErr, recordErr, configErr); err != nil {
		return Package{}, err
	}
	p := Package{
		Spec:        Spec{manifest.PyPI, normalPyPIName(spec.Name), field(metadata, "Version:")},
		Description: field(metadata, "Summary:"), commands: map[string]string{},
	}
	for line := range strings.Lines(string(record)) {
		file, _, _ := strings.Cut(line, ",")
		if folder, name := path.Split(filepath.ToSlash(file)); folder == "bin/" || folder == "Scripts/" {
			name = strings.TrimSuffix(name, ".exe")
			p.commands[name] = name
		}
	}
	// uv chooses dependencies for this version of Python and all later ones.
	major, rest, _ := strings.Cut(field(config, "version_info ="), ".")
	minor, _, _ := strings.Cut(rest, ".")
	p.python = ">=" + major + "." + minor
	for limit := range strings.SplitSeq(strings.ReplaceAll(field(metadata, "Requires-Python:"), " ", ""), ",") {
		if limit != "" && !strings.HasPrefix(limit, ">") {
			p.python += "," + limit
		}
	}
	return p, nil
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

func (s *Store) resolvePyPI(ctx context.Context, dir string, p Package) ([]manifest.CodePackage, error) {
	if err := s.makeVenv(ctx, dir, ""); err != nil {
		return nil, err
	}
	if err := files.WritePrivate(filepath.Join(dir, "server.in"), []byte(p.Name+"=="+p.Version+"\n")); err != nil {
		return nil, err
	}
	out, err := s.uvPip(ctx, dir, "compile",
		"--universal", "--generate-hashes", "--no-header", "--no-annotate", "--strip-extras", "server.in")
	if err != nil {
		return nil, err
	}
	return parseRequirements(out.stdout)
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

func (s *Store) installPyPI(ctx context.Context, dir string, code *manifest.Code) error {
	if err := s.makeVenv(ctx, dir, code.Python); err != nil {
		return err
	}
	const list = "requirements.txt"
	if err := files.WritePrivate(filepath.Join(dir, list), formatRequirements(code.Packages)); err != nil {
		return err
	}
	// Files are copied, since an edit to a linked file would also change uv's cache, and so every later install.
	_, err := s.uvPip(ctx, dir, "sync", "--require-hashes", "--link-mode=copy", "--compile-bytecode", list)
	return err
}
