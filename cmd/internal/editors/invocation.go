package editors

import (
	"path/filepath"
	"strings"
)

// An Invocation is how an editor would run an entry's guard.
type Invocation struct {
	// Args are the arguments that follow "assay guard".
	Args []string
	// Settings are the entry's ASSAY_* variables.
	Settings map[string]string
	// Dir is the guard's working folder. It is empty if that depends on what the editor has open.
	Dir string
	// Unknown names the variables that these refer to, and that have no value here.
	Unknown []string
}

// Invocation returns the call of a guarded entry, with the editor's references filled in.
func (s *Server) Invocation() Invocation {
	call := Invocation{Settings: map[string]string{}, Dir: s.Root}
	expand := func(text string) string {
		value, missing := s.expand(text)
		if missing != "" {
			call.Unknown = append(call.Unknown, missing)
		}
		return value
	}
	for _, arg := range s.entry.list("args")[1:] {
		call.Args = append(call.Args, expand(arg))
	}
	vars, err := s.variables()
	if err != nil {
		call.Unknown = append(call.Unknown, "the variables of its envFile")
	}
	for name, value := range vars.env {
		// The guard inherits a variable that the editor only passes on.
		switch {
		case !strings.HasPrefix(name, "ASSAY_"):
		case vars.literal[name]:
			call.Settings[name] = value
		case !s.passesOn(name, value):
			call.Settings[name] = expand(value)
		}
	}
	if dir := expand(s.entry.text("cwd")); filepath.IsAbs(dir) {
		call.Dir = dir
	} else if s.Root != "" {
		call.Dir = filepath.Join(s.Root, dir)
	}
	return call
}
