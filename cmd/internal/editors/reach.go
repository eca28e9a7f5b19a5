package editors

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/lock"
)

// LostProgram reports whether the entry's own path or PATH no longer leads to its program,
// as after a move to another package manager. It cannot know an editor's own PATH.
func (s *Server) LostProgram() bool {
	command, path := s.entry.text("command"), s.entry.child("env").text("PATH")
	runs := func(dir string) bool {
		_, err := exec.LookPath(filepath.Join(dir, command))
		return err == nil
	}
	if filepath.IsAbs(command) {
		return !runs("")
	}
	return path != "" && !strings.Contains(path, "$") && !slices.ContainsFunc(filepath.SplitList(path), runs)
}

// NamesLockfile reports whether the entry's guard looks for its pin elsewhere than by default
// or in the global lockfile of home.
func (s *Server) NamesLockfile(home string) bool {
	home, _ = filepath.Abs(home)
	env := s.entry.child("env")
	return slices.Contains(s.flags, "--lock") || slices.Contains(s.flags, "--home") ||
		!slices.Contains([]string{"", filepath.Join(home, lock.FileName)}, env.text("ASSAY_LOCK")) || !slices.Contains([]string{"", home}, env.text("ASSAY_HOME"))
}

// NamesGlobalLockfile reports whether the entry's guard looks only in the global lockfile of home.
func (s *Server) NamesGlobalLockfile(home string) bool {
	home, _ = filepath.Abs(home)
	return s.entry.child("env").text("ASSAY_LOCK") == filepath.Join(home, lock.FileName)
}
