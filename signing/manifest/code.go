package manifest

import (
	"cmp"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// KindCode is the kind of a change or a finding that concerns the code lock. No definition has it.
const KindCode Kind = "code"

// An Ecosystem is a kind of package registry, spelled like the registryType of a server.json.
type Ecosystem string

// The ecosystems whose code can be locked.
const (
	NPM  Ecosystem = "npm"
	PyPI Ecosystem = "pypi"
	OCI  Ecosystem = "oci"
)

// A Code is a code lock: every package that is installed to run a release, or the digest of its image. It names no
// host, and serves every platform.
type Code struct {
	Ecosystem Ecosystem `json:"ecosystem"`
	// Name and Version are those of the server's own package. For an image they are its path without the host, and
	// its tag if it has one.
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	// Image is the digest of an image's index, or of its manifest if it has no index.
	Image Digest `json:"image,omitzero"`
	// Entry is what is started: a file of the npm package, or a console script of the Python package.
	Entry string `json:"entry,omitempty"`
	// Python has the versions of Python that the packages were chosen for, such as ">=3.11".
	Python string `json:"python,omitempty"`
	// Scripts names the npm packages whose install scripts may run.
	Scripts []string `json:"scripts,omitempty"`
	// Packages includes the server's own.
	Packages []CodePackage `json:"packages,omitempty"`
}

// A CodePackage is one package of a lock. A lock may have a package at several versions, and npm may put one version
// at several paths.
type CodePackage struct {
	// Name is in its normal form for PyPI: lower case, with hyphens.
	Name    string `json:"name"`
	Version string `json:"version"`
	// Hashes has the hash of the npm archive, or of each file that PyPI has for this version.
	Hashes []Hash `json:"hashes,omitempty"`

	// Path is where npm puts the package, such as "node_modules/a/node_modules/b".
	Path string `json:"path,omitempty"`
	// Bundled says that the package comes inside the archive of one that contains its path. It has no hash of its own.
	Bundled bool `json:"bundled,omitzero"`
	// HasScripts says that the package has install scripts. They run only if [Code.Scripts] names it.
	HasScripts bool `json:"hasScripts,omitzero"`
	// Commands has the file of each command that npm links for the package, as "bin" in a package.json.
	Commands map[string]string `json:"commands,omitempty"`
	// OS and CPU limit the platforms that get the package, as in a package.json.
	OS  []string `json:"os,omitempty"`
	CPU []string `json:"cpu,omitempty"`

	// Marker limits the platforms that get a Python package. It is an environment marker of PEP 508.
	Marker string `json:"marker,omitempty"`
}

// String returns a text such as "notes@1.0.0".
func (p CodePackage) String() string { return p.Name + "@" + p.Version }

// ParentPath returns the path of the npm package that contains this one, or "" at the top level.
func (p CodePackage) ParentPath() string {
	return p.Path[:max(0, strings.LastIndex(p.Path, "/node_modules/"))]
}

// A Hash is "sha256:" or "sha512:", followed by lower-case hex digits.
type Hash string

// Parts returns the name of the algorithm and the hex digits.
func (h Hash) Parts() (algorithm, digits string) {
	algorithm, digits, _ = strings.Cut(string(h), ":")
	return algorithm, digits
}

// Matches reports whether data has this hash.
func (h Hash) Matches(data []byte) bool {
	if algorithm, digits := h.Parts(); algorithm == "sha512" {
		sum := sha512.Sum512(data)
		return hex.EncodeToString(sum[:]) == digits
	}
	return string(h) == Sum(data).String()
}

func (h Hash) valid() bool {
	algorithm, digits := h.Parts()
	size := map[string]int{"sha256": sha256.Size, "sha512": sha512.Size}[algorithm]
	return size > 0 && len(digits) == 2*size && strings.Trim(digits, "0123456789abcdef") == ""
}

// Digest returns the SHA-256 of the lock's compact JSON form, which names its install. It is zero for a nil lock.
func (c *Code) Digest() Digest {
	if c == nil {
		return Digest{}
	}
	return Sum(c.encode())
}

func (c *Code) encode() []byte {
	// With this option nothing can fail. [Code.Check] refuses the replacement character.
	data, _ := json.Marshal(c, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	return data
}

// Root returns the server's own package. It is zero for an image.
func (c *Code) Root() CodePackage {
	for _, p := range c.Packages {
		if p.Name == c.Name && p.Version == c.Version && (c.Ecosystem != NPM || p.Path == "node_modules/"+c.Name) {
			return p
		}
	}
	return CodePackage{}
}

// String returns the server's own package, such as "npm:notes@1.0.0", "pypi:notes==1.0" or "oci:acme/notes:1.0".
func (c *Code) String() string {
	separator := map[Ecosystem]string{NPM: "@", PyPI: "==", OCI: ":"}[c.Ecosystem]
	return strings.TrimSuffix(string(c.Ecosystem)+":"+c.Name+separator+c.Version, separator)
}

// Summary describes a release's code in one line, for every view of it. c is nil for a release without a lock.
func (c *Code) Summary() string {
	switch {
	case c == nil:
		return "not locked: the signature covers the definitions, and not the code"
	case c.Ecosystem == OCI:
		return fmt.Sprintf("locked: %s at %s", c, c.Image)
	}
	text := fmt.Sprintf("locked: %s, with %d other packages", c, len(c.Packages)-1)
	switch len(c.Packages) {
	case 1:
		text = fmt.Sprintf("locked: %s, which needs no other package", c)
	case 2:
		text = fmt.Sprintf("locked: %s, with 1 other package", c)
	}
	if len(c.Scripts) > 0 {
		text += "; runs the install scripts of " + strings.Join(c.Scripts, ", ")
	}
	return text
}

// maxCodePackages bounds a lock. The largest real servers have under a thousand packages.
const maxCodePackages = 10_000

// A codeGrammar keeps the text of a lock from becoming an option, a URL or a path outside the install.
type codeGrammar struct{ name, version, entry, command, commandFile, path, platform, marker, python *regexp.Regexp }

var codeGrammars = sync.OnceValue(func() map[Ecosystem]codeGrammar {
	whole := func(expression string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + expression + `)$`) }
	const npmName = `(@[\w~][\w.~-]*/)?[\w~][\w.~-]*`
	// A file's name is more than dots and spaces, and has no separator of any platform.
	const fileName = `[. ]*[^\pC\x{fffd}/\\:. ][^\pC\x{fffd}/\\:]*`
	empty := whole(``)
	return map[Ecosystem]codeGrammar{
		NPM: {
			name: whole(npmName), version: whole(`\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?`),
			entry: whole(`(\.?[\w@+-][\w@+. -]*/)*\.?[\w@+-][\w@+. -]*`), platform: whole(`!?[\w-]+`),
			path: whole(`node_modules/` + npmName + `(/node_modules/` + npmName + `)*`), marker: empty, python: empty,
			command: whole(fileName), commandFile: whole(`(\./)?(` + fileName + `/)*` + fileName + `/?`),
		},
		PyPI: {
			name: whole(`[a-z0-9]+(-[a-z0-9]+)*`), version: whole(`\d[0-9a-z.!+]*`), entry: whole(`\w[\w.-]*`),
			marker: whole(`([\w('](\w-|[\w ().'<>=!~*+])*)?`), python: whole(`[<>=!~][\d.*<>=!~,]*`),
			path: empty, platform: empty, command: empty, commandFile: empty,
		},
		OCI: {
			name: whole(`[a-z0-9][\w.-]*(/[a-z0-9][\w.-]*)*`), version: whole(`(\w[\w.-]*)?`),
			entry: empty, python: empty,
		},
	}
})

// maxCodeText bounds each name, version, path and marker.
const maxCodeText = 2000

func checkCodeText(grammar *regexp.Regexp, what, text string) error {
	if len(text) > maxCodeText || !grammar.MatchString(text) {
		return fmt.Errorf("%.80q is not allowed as its %s", text, what)
	}
	return nil
}

// Check reports whether the lock is well formed, and leaves no package without a hash.
func (c *Code) Check() error {
	g, known := codeGrammars()[c.Ecosystem]
	if !known {
		return fmt.Errorf("its ecosystem %.40q is none of npm, pypi and oci", c.Ecosystem)
	}
	err := cmp.Or(checkCodeText(g.name, "name", c.Name), checkCodeText(g.version, "version", c.Version),
		checkCodeText(g.entry, "entry", c.Entry), checkCodeText(g.python, "range of Python versions", c.Python))
	switch isImage := c.Ecosystem == OCI; {
	case err != nil:
		return err
	case isImage == c.Image.IsZero() || isImage && len(c.Packages)+len(c.Scripts) > 0:
		return errors.New("an image is locked by its digest alone, and other code by its packages")
	case isImage:
		return nil
	case len(c.Packages) > maxCodePackages:
		return fmt.Errorf("it has more than the limit of %d packages", maxCodePackages)
	case c.Root().Name == "":
		return fmt.Errorf("its packages do not include %s", c)
	}
	return c.checkPackages(g)
}

func (c *Code) checkPackages(g codeGrammar) error {
	byPlace, hasScripts := map[string]CodePackage{}, map[string]bool{}
	for _, p := range c.Packages {
		place := cmp.Or(p.Path, p.Name+";"+p.Marker)
		if _, twice := byPlace[place]; twice {
			return fmt.Errorf("it has %.200q twice", strings.TrimSuffix(place, ";"))
		}
		byPlace[place], hasScripts[p.Name] = p, hasScripts[p.Name] || p.HasScripts
	}
	for _, p := range c.Packages {
		if err := p.check(g, byPlace); err != nil {
			return fmt.Errorf("the package %.200q: %w", p, err)
		}
	}
	if i := slices.IndexFunc(c.Scripts, func(name string) bool { return !hasScripts[name] }); i >= 0 {
		return fmt.Errorf("it allows the install scripts of %.80q, and has no such package with scripts", c.Scripts[i])
	}
	return nil
}

func (p CodePackage) check(g codeGrammar, byPath map[string]CodePackage) error {
	err := cmp.Or(checkCodeText(g.name, "name", p.Name), checkCodeText(g.version, "version", p.Version),
		checkCodeText(g.path, "path", p.Path), checkCodeText(g.marker, "marker", p.Marker))
	for _, platform := range slices.Concat(p.OS, p.CPU) {
		err = cmp.Or(err, checkCodeText(g.platform, "platform", platform))
	}
	for name, file := range p.Commands {
		err = cmp.Or(err, checkCodeText(g.command, "command", name),
			checkCodeText(g.commandFile, "command's file", file))
	}
	parent, hasParent := byPath[p.ParentPath()]
	switch {
	case err != nil:
		return err
	case p.ParentPath() != "" && !hasParent, p.Bundled && !hasParent, parent.Bundled && !p.Bundled:
		return errors.New("it is not inside a package that can contain it")
	case p.Bundled && len(p.Hashes) > 0, p.Path != "" && len(p.Hashes) > 1, p.Path == "" && p.HasScripts,
		p.Path == "" && len(p.Commands) > 0:
		return errors.New("it has hashes, scripts or commands that its installer would not use")
	case len(p.Hashes) == 0 && !p.Bundled:
		return errors.New("it has no hash")
	case slices.ContainsFunc(p.Hashes, func(h Hash) bool { return !h.valid() }):
		return errors.New("it has a hash that is not SHA-256 or SHA-512 in lower-case hex")
	}
	return nil
}

func parseCode(raw []byte) (*Code, error) {
	var c Code
	err := strictjson.Decode(raw, &c)
	if err == nil {
		err = c.Check()
	}
	if err != nil {
		return nil, fmt.Errorf("the code lock: %w", err)
	}
	return &c, nil
}
