package editors

import (
	"os"
	"slices"
)

// A Loan is an entry's variables, set in this process as its guard would have them.
// The zero value has none.
type Loan struct {
	// Unknown names the variables whose value only the editor can fill in.
	Unknown []string

	t    translation
	undo []func()
}

// Lend sets those of the named variables that the entry gives, but none that steers this program.
func (s *Server) Lend(names []string) *Loan {
	all, _ := s.newTranslation()
	given := all.env
	l := &Loan{t: translation{server: s, env: map[string]string{}}}
	for _, name := range slices.DeleteFunc(slices.Clone(names), steers) {
		value, missing := all.valueOf(name)
		old, was := os.LookupEnv(name)
		switch {
		case missing != "" && old == "" && !s.passesOn(name, given[name]):
			l.Unknown = append(l.Unknown, name)
		case missing == "" && value != "" && os.Setenv(name, value) == nil:
			l.t.env[name] = given[name]
			l.undo = append(l.undo, func() {
				if _ = os.Unsetenv(name); was {
					_ = os.Setenv(name, old)
				}
			})
		}
	}
	return l
}

// Hide takes the values out of a text that may repeat them.
func (l *Loan) Hide(text string) string { return l.t.redact(text) }

// Return puts this process's variables back.
func (l *Loan) Return() {
	for _, undo := range l.undo {
		undo()
	}
}
