package sandbox

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/sandbox/internal/jail"
)

// maxInterpreters bounds the chain of scripts that name another script as their interpreter.
const maxInterpreters = 4

// A command is what is started. Its program and its folder are absolute.
type command struct {
	program string
	args    []string
	dir     string
	env     environment
}

func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// systemPaths are what programs need of the system. The rest of /etc is left out, since root could read its secrets.
func systemPaths() []string {
	paths := strings.Fields(`/usr/share /usr/include /usr/local/share /usr/local/include /nix/store
		/etc/alternatives /etc/ld.so.cache /etc/ld.so.conf /etc/ld.so.conf.d /etc/localtime /etc/timezone
		/etc/passwd /etc/group /etc/os-release /etc/mime.types /etc/services /etc/protocols /etc/fonts
		/etc/ssl/openssl.cnf /etc/pki/tls/openssl.cnf /etc/crypto-policies /etc/python3 /sys/devices/system/cpu`)
	return slices.Concat(paths, installation("/"), installation("/usr"), installation("/usr/local"))
}

// installation returns the parts of a folder like /usr that hold programs and libraries. The folder itself may be
// the user's home.
func installation(prefix string) (paths []string) {
	parts := strings.Fields("bin sbin lib lib32 lib64 libexec pyvenv.cfg ssl/openssl.cnf share/zoneinfo")
	if exists(filepath.Join(prefix, "Cellar")) {
		parts = append(parts, "Cellar", "opt", "etc/openssl@3/openssl.cnf")
	}
	for _, part := range parts {
		paths = append(paths, filepath.Join(prefix, part))
	}
	return paths
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// codePaths returns where the command's runtime and its own code are. Some of the paths may not exist. known has the
// folders of a locked install, which needs nothing from around it.
func (c command) codePaths(known []string) []string {
	paths := c.programPaths(c.program, maxInterpreters)
	// A launcher or a shell may start these in turn.
	for _, runtime := range []string{"node", "python3"} {
		if name := filepath.Base(c.program); !strings.HasPrefix(name, "node") && !strings.HasPrefix(name, "python") {
			paths = append(paths, c.programPaths(c.lookPath(runtime), maxInterpreters)...)
		}
	}
	if script := c.script(); script != "" && !jail.WithinAny(script, known) {
		paths = append(paths, scriptPaths(script)...)
	}
	return paths
}

// lookPath finds a program in the command's own PATH, or returns "".
func (c command) lookPath(name string) string {
	for _, dir := range filepath.SplitList(c.env.get("PATH")) {
		if found, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
			return found
		}
	}
	return ""
}

// programPaths returns a program, the installations that it and each link to it belong to, and its interpreter's.
func (c command) programPaths(program string, depth int) (paths []string) {
	if !filepath.IsAbs(program) || depth == 0 {
		return nil
	}
	real, links := resolve(program)
	for _, path := range append(links.paths(), real) {
		switch dir := filepath.Dir(path); filepath.Base(dir) {
		case "bin", "sbin":
			paths = append(paths, installation(filepath.Dir(dir))...)
		case "shims":
			// A version manager, such as pyenv or asdf, keeps its runtimes beside its shims.
			for _, part := range strings.Fields("shims versions installs plugins version pyenv.d") {
				paths = append(paths, filepath.Join(filepath.Dir(dir), part))
			}
			paths = append(paths, installation(filepath.Dir(dir))...)
		}
	}
	paths = append(paths, program)
	if interpreter := c.interpreter(real); interpreter != "" {
		paths = slices.Concat(paths, scriptPaths(real), c.programPaths(interpreter, depth-1))
	}
	return paths
}

// interpreter returns the program that a script's first line names, or "".
func (c command) interpreter(script string) string {
	const maxLine = 256
	if info, err := os.Stat(script); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.Open(script)
	if err != nil {
		return ""
	}
	defer f.Close()
	head, _ := io.ReadAll(io.LimitReader(f, maxLine))
	line, _, _ := bytes.Cut(head, []byte("\n"))
	line, isScript := bytes.CutPrefix(line, []byte("#!"))
	words := slices.DeleteFunc(strings.Fields(string(line)), func(word string) bool { return word[0] == '-' })
	switch {
	case !isScript || len(words) == 0:
		return ""
	case filepath.Base(words[0]) == "env" && len(words) > 1:
		return c.lookPath(words[1])
	}
	return words[0]
}

// script returns the file that an interpreter is told to run, or "".
func (c command) script() string {
	interpreters := strings.Fields("node nodejs python pypy deno bun tsx ruby perl php java sh bash")
	if !slices.Contains(interpreters, strings.TrimRight(filepath.Base(c.program), "0123456789.")) {
		return ""
	}
	for _, word := range c.args[1:] {
		switch {
		case slices.Contains([]string{"-c", "-e", "-m", "-p", "--eval"}, word):
			return ""
		case word != "run" && !strings.HasPrefix(word, "-"):
			if info, err := os.Stat(absolute(c.dir, word)); err == nil && info.Mode().IsRegular() {
				return absolute(c.dir, word)
			}
			return ""
		}
	}
	return ""
}

// scriptPaths returns a script and what it loads. The folder of a script at the top of a project is left out, because
// it holds the user's other files too.
func scriptPaths(script string) []string {
	real, _ := resolve(script)
	paths, dir := []string{script}, filepath.Dir(real)
	isPackage := func(name string) bool { return exists(filepath.Join(filepath.Dir(dir), name)) }
	if slices.Contains(strings.Fields("dist build out src lib"), filepath.Base(dir)) &&
		slices.ContainsFunc([]string{"package.json", "pyproject.toml"}, isPackage) {
		paths = append(paths, dir)
	}
	if extension := filepath.Ext(real); extension == ".py" || extension == ".sh" {
		return paths
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		paths = append(paths, filepath.Join(dir, "node_modules"), filepath.Join(dir, "package.json"))
	}
	return paths
}

// A link is a symbolic link, at a path that leads through no other.
type link struct{ path, target string }

type links []link

func (all links) paths() (paths []string) {
	for _, l := range all {
		paths = append(paths, l.path)
	}
	return paths
}

// resolve returns where an absolute path leads, and the links on the way. The path need not exist.
func resolve(path string) (real string, followed links) {
	const maxLinks = 40
	real = "/"
	for rest := strings.Split(path, "/"); len(rest) > 0; {
		real, rest = filepath.Join(real, rest[0]), rest[1:]
		target, err := os.Readlink(real)
		if err != nil || len(followed) == maxLinks {
			continue
		}
		followed, real = append(followed, link{real, target}), filepath.Dir(real)
		if filepath.IsAbs(target) {
			real = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return real, followed
}
