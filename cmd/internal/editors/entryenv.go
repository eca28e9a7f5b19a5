package editors

import "os"

// An EntryEnv has the variables that an entry gives its guard. The zero value has none.
type EntryEnv struct {
	Values map[string]string
	// Unknown names the variables whose value only the editor can fill in.
	Unknown []string

	vars entryVariables
}

// Env returns those of the named variables that the entry gives, but none that steers this program.
func (s *Server) Env(names []string) EntryEnv {
	// An envFile that cannot be read gives no values. [Server.Invocation] and the check report it.
	vars, _ := s.variables()
	env := EntryEnv{Values: map[string]string{}, vars: *vars}
	for _, name := range names {
		switch value, missing := vars.valueOf(name); {
		case steers(name):
		case missing != "" && os.Getenv(name) == "" && !s.passesOn(name, vars.env[name]):
			env.Unknown = append(env.Unknown, name)
		case missing == "" && value != "":
			env.Values[name] = value
		}
	}
	return env
}

// Redact takes the entry's values out of a text that may repeat them.
func (e EntryEnv) Redact(text string) string { return e.vars.redact(text) }
