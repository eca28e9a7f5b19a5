package proctree

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// FindProgram looks for the program in the command's own PATH, where os/exec looks in this process's.
// It skips relative folders, through which a project could supply the program.
func FindProgram(cmd *exec.Cmd) {
	name, path := cmd.Args[0], os.Getenv("PATH")
	for _, pair := range cmd.Env {
		variable, value, _ := strings.Cut(pair, "=")
		if variable == "PATH" || runtime.GOOS == "windows" && strings.EqualFold(variable, "PATH") {
			path = value
		}
	}
	if filepath.Base(name) != name || path == os.Getenv("PATH") {
		return
	}
	cmd.Err = exec.ErrNotFound
	for _, dir := range filepath.SplitList(path) {
		if found, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
			cmd.Path, cmd.Err = found, nil
			return
		}
	}
}
