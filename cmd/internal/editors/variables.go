package editors

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/secret"
)

// entryVariables holds the variables that an entry gives to its guard, and the secrets that were found in the entry.
type entryVariables struct {
	server *Server
	// env has the values as the entry spells them.
	env map[string]string
	// added names the variables that are not in the editor's file yet.
	added []string
	// literal names the variables from the envFile. The editor fills in no reference in their values.
	literal map[string]bool
	// secrets are the values that must not appear in a pin or a manifest.
	secrets []string
}

// variables reads the entry's variables from its envFile and then from its env, which takes precedence. An error is
// about the envFile, and the result can still be used.
func (s *Server) variables() (*entryVariables, error) {
	v := &entryVariables{server: s, env: map[string]string{}, literal: map[string]bool{}}
	fromFile, err := s.envFile()
	for name, value := range fromFile {
		if validVariable().MatchString(name) {
			v.env[name], v.literal[name] = value, true
		}
	}
	for _, name := range s.passed() {
		v.env[name] = s.Editor.referTo(name)
	}
	for _, m := range s.env().members() {
		if m.Value.Value.Kind() != 'n' {
			v.env[nameOf(m)], v.literal[nameOf(m)] = textOf(m.Value.Value), false
		}
	}
	for name := range v.env {
		if value, _ := v.valueOf(name); !isReservedVariable(name) {
			v.recordSecretsIn(name, value)
		}
	}
	return v, err
}

// own returns the variable of the entry's own env that a text refers to, as in "${TOKEN}". An editor does not look
// there, so the guard has to fill it in. A reference with a prefix, such as ${env:TOKEN}, means the editor's own.
func (v *entryVariables) own(text string) (name string, ok bool) {
	name = strings.Trim(text, "${}\x00")
	_, isSet := v.env[name]
	return name, isSet && v.server.isReference(text) && !slices.Contains(v.added, name) && !isReservedVariable(name)
}

// ownPlaceholder returns the placeholder for one of the entry's own variables. A name such as x-api-key cannot be in
// a placeholder, so another variable gets its value too.
func (v *entryVariables) ownPlaceholder(name string) string {
	if validVariable().MatchString(name) {
		return "${" + name + "}"
	}
	return v.placeholder(variableName(name), v.env[name])
}

// withOwnValues replaces each reference to one of the entry's own variables with the value that the entry spells.
func (v *entryVariables) withOwnValues(text string) string {
	return v.server.Editor.references().ReplaceAllStringFunc(text, func(spelled string) string {
		if name, ok := v.own(spelled); ok && !v.literal[name] {
			return v.env[name]
		}
		return spelled
	})
}

func (v *entryVariables) placeholder(name, value string) string {
	// A repository's entry must not set a reserved variable, so the value gets another name.
	if isReservedVariable(name) && !v.server.passesOn(name, value) {
		name = "MCP_" + name
	}
	for base, n := name, 2; !v.canSet(name, value); n++ {
		name = base + "_" + strconv.Itoa(n)
	}
	v.add(name, value)
	return "${" + name + "}"
}

// canSet reports whether a variable is unused, or already has this value.
func (v *entryVariables) canSet(name, value string) bool {
	old, taken := v.env[name]
	return !taken || old == value
}

func (v *entryVariables) add(name, value string) {
	if _, known := v.env[name]; !known {
		v.env[name], v.added = value, append(v.added, name)
	}
}

// valueOf returns the value that the guard will get. missing names a reference that has no value here.
func (v *entryVariables) valueOf(name string) (value, missing string) {
	if v.literal[name] {
		return v.env[name], ""
	}
	value = v.env[name]
	if v.server.Editor == Gemini && runtime.GOOS == "windows" {
		value = percentReference().ReplaceAllString(value, "$${$1}")
	}
	return v.server.expand(value)
}

var percentReference = lazy.Regexp(`%(\w+)%`)

// recordSecretsIn records the credentials in a value, judging by its name and its form.
func (v *entryVariables) recordSecretsIn(name, value string) {
	if secret.MayBeName(name) || secret.LooksRandom(value) {
		v.recordSecret(value)
	}
	v.secrets = append(v.secrets, secret.Within(value)...)
}

func (v *entryVariables) recordSecret(value string) {
	if len(value) >= secret.MinLength && !secret.IsFile(value) {
		v.secrets = append(append(v.secrets, value), secret.Parts(value)...)
	}
}

// holdsSecret reports whether text repeats a credential from elsewhere in the entry.
func (v *entryVariables) holdsSecret(text string) bool {
	return slices.ContainsFunc(v.secrets, func(value string) bool {
		return text == value || secret.IsDistinctive(value) && strings.Contains(text, value)
	})
}

// holdsDistinctiveSecret is a narrower test than [entryVariables.holdsSecret], for words that select code. An image
// may be called postgres in an entry whose password is also "postgres".
func (v *entryVariables) holdsDistinctiveSecret(text string) bool {
	return secret.IsIssuedToken(text) || slices.ContainsFunc(v.secrets, func(value string) bool {
		return secret.IsDistinctive(value) && strings.Contains(text, value)
	})
}

// redact removes the entry's secrets and values from a text, such as a server's error message.
func (v *entryVariables) redact(text string) string {
	values := slices.Clone(v.secrets)
	for name := range v.env {
		if value, _ := v.valueOf(name); !isReservedVariable(name) && !secret.IsFile(value) {
			values = append(values, value)
		}
	}
	return secret.NewSet(values...).Redact(text)
}

// reveal replaces the placeholders in l with the hidden values that isPublic accepts.
func (v *entryVariables) reveal(l lock.Launch, isPublic func(value string) bool) lock.Launch {
	fill := func(text string) string {
		return bracedReference().ReplaceAllStringFunc(text, func(placeholder string) string {
			name := strings.Trim(placeholder, "${}")
			value := v.env[name]
			isHiddenText := slices.Contains(v.added, name) && !strings.Contains(value, "$")
			if isHiddenText && !v.holdsSecret(value) && isPublic(value) {
				return value
			}
			return placeholder
		})
	}
	l.URL, l.Command = fill(l.URL), slices.Clone(l.Command)
	for i, word := range l.Command {
		l.Command[i] = fill(word)
	}
	return l
}

// revealPinned puts back the values that a pin spells out in the same place, so that l can be compared with it.
func (v *entryVariables) revealPinned(l, pinned lock.Launch) lock.Launch {
	revealWord := func(ours, theirs string) string {
		if bracedReference().ReplaceAllString(ours, "") == bracedReference().ReplaceAllString(theirs, "") {
			return ours
		}
		return v.reveal(lock.Launch{URL: ours}, func(value string) bool { return strings.Contains(theirs, value) }).URL
	}
	l.URL, l.Command = revealWord(l.URL, pinned.URL), slices.Clone(l.Command)
	for i := range min(len(l.Command), len(pinned.Command)) {
		l.Command[i] = revealWord(l.Command[i], pinned.Command[i])
	}
	return l
}

// values returns the entry's variables as its guard will have them. Where only the editor knows a value,
// the variable must be set in env.
func (v *entryVariables) values(env lock.Environment) (map[string]string, error) {
	values := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(v.env)) {
		value, missing := v.valueOf(name)
		if missing != "" {
			value = env.Get(name)
			if value == "" {
				return nil, fmt.Errorf("it has to be started to be pinned, and needs a value for %s; "+
					"set that variable for this run", missing)
			}
		}
		values[name] = value
	}
	return values, nil
}

// An EntryEnv has the variables that an entry gives its guard. The zero value has none.
type EntryEnv struct {
	Values map[string]string
	// Unknown names the variables whose value only the editor can fill in.
	Unknown []string

	vars entryVariables
}

// Env returns the values that the entry gives to the named variables. It leaves out reserved variables.
func (s *Server) Env(names []string) EntryEnv {
	// An envFile that cannot be read gives no values. [Server.Invocation] and the check report it.
	vars, _ := s.variables()
	env := EntryEnv{Values: map[string]string{}, vars: *vars}
	for _, name := range names {
		switch value, missing := vars.valueOf(name); {
		case isReservedVariable(name):
		case missing != "" && os.Getenv(name) == "" && !s.passesOn(name, vars.env[name]):
			env.Unknown = append(env.Unknown, name)
		case missing == "" && value != "":
			env.Values[name] = value
		}
	}
	return env
}

// Redact removes the entry's values from a text.
func (e EntryEnv) Redact(text string) string { return e.vars.redact(text) }
