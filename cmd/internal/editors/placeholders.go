package editors

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/secret"
)

// A mark is one character, from Unicode's area for private use, that stands for a reference while a
// text is taken apart. A reference such as ${input:a/b} then cannot be mistaken for a login or a path.
const (
	firstMark = '\U000F0000'
	lastMark  = '\U000FFFFD'
	markClass = `[\x{F0000}-\x{FFFFD}]`
)

func isMark(r rune) bool { return r >= firstMark && r <= lastMark }

// markable matches all that an editor or the guard might fill in, and what could be mistaken for a mark.
var markable = lazy(`\$\{[^{}]+\}|\$[A-Za-z_]\w*|` + markClass)

// mark replaces each reference in text with a mark.
func (s *sanitizer) mark(text string) string {
	return markable().ReplaceAllStringFunc(text, func(spelled string) string {
		first := []rune(spelled)[0]
		if !isMark(first) && !s.vars.server.isReference(spelled) {
			return spelled
		}
		if len(s.marked) > lastMark-firstMark {
			s.err = fmt.Errorf("it has more than %d references", lastMark-firstMark)
			return ""
		}
		s.marked = append(s.marked, spelled)
		return string(firstMark + rune(len(s.marked)-1))
	})
}

func (s *sanitizer) replaceMarks(text string, f func(spelled string) string) string {
	var result strings.Builder
	for _, r := range text {
		if isMark(r) {
			result.WriteString(f(s.marked[r-firstMark]))
		} else {
			result.WriteRune(r)
		}
	}
	return result.String()
}

// unmark returns text as the entry spells it.
func (s *sanitizer) unmark(text string) string {
	return s.replaceMarks(text, func(spelled string) string { return spelled })
}

// keep returns text for the pin, with a placeholder for each of the editor's references.
func (s *sanitizer) keep(text string) string {
	// The guard would fill in a ${NAME} that the editor leaves alone, so a variable has to carry that text.
	if patterns().braced.MatchString(text) {
		return s.hide("argument", text)
	}
	return s.replaceMarks(text, func(spelled string) string {
		if !s.vars.server.isReference(spelled) {
			return spelled
		}
		return s.vars.placeholder(s.vars.server.reference(spelled).variable, spelled)
	})
}

// hide returns one placeholder for the whole text. label says what the text is, and goes into the placeholder's name.
func (s *sanitizer) hide(label, text string) string {
	if text == "" {
		return ""
	}
	text = s.unmark(text)
	name := variableName(s.vars.server.Key, label)
	if s.vars.server.isReference(text) {
		name = s.vars.server.reference(text).variable
	}
	value, _ := s.vars.server.expand(text)
	s.vars.rememberVariable(label, value)
	return s.vars.placeholder(name, text)
}

// hideSecret is [sanitizer.hide] for a text that is known to be a credential.
func (s *sanitizer) hideSecret(label, text string) string {
	value, _ := s.vars.server.expand(s.unmark(text))
	s.vars.remember(value)
	return s.hide(label, text)
}

func (v *entryVariables) placeholder(name, value string) string {
	// A repository's entry must not set a variable that steers the guard, so the value travels under another name.
	if steers(name) && !v.server.passesOn(name, value) {
		name = "MCP_" + name
	}
	for base, n := name, 2; !v.free(name, value); n++ {
		name = base + "_" + strconv.Itoa(n)
	}
	v.add(name, value)
	return "${" + name + "}"
}

func (v *entryVariables) free(name, value string) bool {
	old, taken := v.env[name]
	return !taken || old == value
}

func (v *entryVariables) add(name, value string) {
	if _, known := v.env[name]; !known {
		v.env[name], v.added = value, append(v.added, name)
	}
}

// valueOf returns a variable as the guard will get it, and a reference that has no value here.
func (v *entryVariables) valueOf(name string) (value, missing string) {
	if v.literal[name] {
		return v.env[name], ""
	}
	return v.server.expand(v.env[name])
}

// rememberVariable remembers the credentials in a value, as far as its name or its looks show them.
func (v *entryVariables) rememberVariable(name, value string) {
	if secret.MayBeName(name) || secret.LooksRandom(value) {
		v.remember(value)
	}
	v.secrets = append(v.secrets, secret.Within(value)...)
}

func (v *entryVariables) remember(value string) {
	if len(value) >= secret.MinLength && !secret.IsFile(value) {
		v.secrets = append(append(v.secrets, value), secret.Parts(value)...)
	}
}

// holdsSecret reports whether text repeats a credential that stands elsewhere in the entry.
func (v *entryVariables) holdsSecret(text string) bool {
	return slices.ContainsFunc(v.secrets, func(value string) bool {
		return text == value || secret.IsDistinctive(value) && strings.Contains(text, value)
	})
}

// showsSecret is a narrower [entryVariables.holdsSecret] for code. An image may well be called postgres,
// in an entry that has that word for its password.
func (v *entryVariables) showsSecret(text string) bool {
	return secret.IsIssuedToken(text) || slices.ContainsFunc(v.secrets, func(value string) bool {
		return secret.IsDistinctive(value) && strings.Contains(text, value)
	})
}

// redact takes the entry's secrets and variables out of text that a server or an error may have repeated them in.
func (v *entryVariables) redact(text string) string {
	values := slices.Clone(v.secrets)
	for name := range v.env {
		if value, _ := v.valueOf(name); !steers(name) && !secret.IsFile(value) {
			values = append(values, value)
		}
	}
	return secret.NewSet(values...).Redact(text)
}

// reveal returns l with the value in place of each placeholder that only hides a value which isPublic accepts.
func (v *entryVariables) reveal(l lock.Launch, isPublic func(value string) bool) lock.Launch {
	fill := func(text string) string {
		return patterns().braced.ReplaceAllStringFunc(text, func(placeholder string) string {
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

// matchPublished is [translation.match], after putting back the values that the server.json shows to
// everybody, such as a fixed argument.
func (t *translation) matchPublished(document []byte) (match, bool) {
	text, revealed := string(document), *t
	revealed.launch = t.vars.reveal(t.launch, func(value string) bool {
		quoted, err := json.Marshal(value)
		return err == nil && strings.Contains(text, string(quoted)) ||
			strings.Contains(text, "/"+value+"/") || strings.Contains(text, "/"+value+`"`)
	})
	return revealed.match(document)
}

// adoptPinned is [translation.adopt] for a pin that may spell out values which the translation hides.
func (t *translation) adoptPinned(l, pinned lock.Launch) bool {
	return t.adopt(l, pinned) || t.adopt(t.vars.revealPinned(l, pinned), pinned)
}

// revealPinned puts back the values that a pin spells out in the same place, so that l can be compared with it.
func (v *entryVariables) revealPinned(l, pinned lock.Launch) lock.Launch {
	revealWord := func(ours, theirs string) string {
		if patterns().braced.ReplaceAllString(ours, "") == patterns().braced.ReplaceAllString(theirs, "") {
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
			if value = env.Get(name); value == "" {
				return nil, fmt.Errorf("it has to be started to be pinned, and needs a value for %s; "+
					"set that variable for this run", missing)
			}
		}
		values[name] = value
	}
	return values, nil
}
