package editors

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/verify"
)

// searchPath returns old, followed by the folders of this process's PATH that it lacks, and by
// this program's own if none of those has it. A relative folder would let a project supply the program.
func searchPath(old string) string {
	dirs := filepath.SplitList(os.Getenv("PATH"))
	if _, err := exec.LookPath(program); err != nil {
		if self, err := os.Executable(); err == nil {
			dirs = append(dirs, filepath.Dir(self))
		}
	}
	return extend(old, dirs)
}

func extend(path string, dirs []string) string {
	all := filepath.SplitList(path)
	for _, dir := range dirs {
		if info, err := os.Stat(dir); err == nil && info.IsDir() && filepath.IsAbs(dir) && !slices.Contains(all, dir) {
			all = append(all, dir)
		}
	}
	return strings.Join(all, string(os.PathListSeparator))
}

func pathFile(home string) string { return filepath.Join(home, "search-path") }

// RememberPath keeps the terminal's PATH in ASSAY_HOME, for the entries of a repository, which cannot hold it.
func RememberPath(home string) error {
	if err := os.MkdirAll(home, 0o700); err != nil {
		return err
	}
	return atomicwriter.WriteFile(pathFile(home), []byte(searchPath("")+"\n"), 0o600)
}

// WithRememberedPath returns a Verifier whose launches also search the remembered folders, after their own PATH.
func WithRememberedPath(v *verify.Verifier) *verify.Verifier {
	data, err := readBytes(pathFile(v.Home()))
	if err != nil {
		return v
	}
	path := extend(v.Env().Get("PATH"), filepath.SplitList(strings.TrimSpace(string(data))))
	return v.WithVariables(map[string]string{"PATH": path})
}
