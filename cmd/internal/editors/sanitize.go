package editors

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/verify/secret"
)

// A sanitizer rewrites the words of a command or a URL so that a pin may hold them. It keeps what is known to be
// harmless, and moves everything else into variables. Its methods take text that has been through [sanitizer.mark].
type sanitizer struct {
	vars *entryVariables
	// passed names the variables that the launch passes on to the server.
	passed []string
	// marked has the references that the marks stand for.
	marked []string
	// err is set if a part of the entry can be neither kept nor hidden.
	err error
}

// A mark is one private-use character that replaces a reference while a text is split up. This keeps a reference such
// as ${input:a/b} from being mistaken for a login or a path.
const (
	firstMark = '\U000F0000'
	lastMark  = '\U000FFFFD'
	markClass = `[\x{F0000}-\x{FFFFD}]`
)

// markable matches everything that an editor or the guard might fill in, and characters that look like marks.
var markable = lazy.Regexp(`\$\{[^{}]+\}|\$[A-Za-z_]\w*|` + openCodePattern + `|` + listedPattern + `|` + markClass)

var anyMark = lazy.Regexp(markClass)

func isMark(r rune) bool { return r >= firstMark && r <= lastMark }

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
	return anyMark().ReplaceAllStringFunc(text, func(mark string) string {
		return f(s.marked[[]rune(mark)[0]-firstMark])
	})
}

// unmark returns text as the entry spells it.
func (s *sanitizer) unmark(text string) string {
	return s.replaceMarks(text, func(spelled string) string { return spelled })
}

// keep returns text for the pin, with a placeholder for each of the editor's references.
func (s *sanitizer) keep(text string) string {
	// The guard would fill in a ${NAME} that the editor leaves alone, so a variable has to carry that text.
	if bracedReference().MatchString(text) {
		return s.hide("argument", text)
	}
	return s.replaceMarks(text, func(spelled string) string {
		if !s.vars.server.isReference(spelled) {
			return spelled
		}
		if name, ok := s.vars.own(spelled); ok {
			return s.vars.ownPlaceholder(name)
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
	if name, ok := s.vars.own(text); ok {
		value, _ := s.vars.valueOf(name)
		s.vars.recordSecretsIn(label, value)
		return s.vars.ownPlaceholder(name)
	}
	text = s.vars.withOwnValues(text)
	name := variableName(s.vars.server.Key, label)
	if s.vars.server.isReference(text) {
		name = s.vars.server.reference(text).variable
	}
	value, _ := s.vars.server.expand(text)
	s.vars.recordSecretsIn(label, value)
	return s.vars.placeholder(name, text)
}

// hideSecret is [sanitizer.hide] for a text that is known to be a credential.
func (s *sanitizer) hideSecret(label, text string) string {
	value, _ := s.vars.server.expand(s.unmark(text))
	s.vars.recordSecret(value)
	return s.hide(label, text)
}

var (
	attachedVariable = lazy.Regexp(`(?s)^(-[eD])([A-Za-z_][\w.]*=.*)$`)
	variableStyle    = lazy.Regexp(`^[A-Z_][A-Z0-9_]*$`)
	headerLine       = lazy.Regexp(`(?s)^([\w-]+)(: *)(.+)$`)
	headerScheme     = lazy.Regexp(`^(?i:bearer|basic|token) +`)
	urlStart         = lazy.Regexp(`^([a-z][a-z0-9+.:-]*|HTTPS?)://`)
	// hostList matches the hosts of a URL, each with its port. A database's URL may have several.
	hostList = lazy.Regexp(`^(((` + markClass + `|[\w.-])*|\[[\da-fA-F:]+\])(:(\d{1,5}|` + markClass + `))?(,|$))*$`)
	webHost  = lazy.Regexp(`^([^@]*@)?(localhost|[\w-]+(\.[\w-]+)+|\[[\da-fA-F:]+\])(:\d{1,5})?$`)
	commitID = lazy.Regexp(`[@#]([0-9a-f]{7,40}|sha256:[0-9a-f]{64})$`)
)

func isEnvFlag(flag string) bool { return flag == "-e" || flag == "--env" || flag == "--build-arg" }

// takesSecret reports whether a flag's value is a credential. A flag such as --no-auth has no value.
func takesSecret(flag string) bool {
	return secret.MayBeName(flag) && !strings.HasPrefix(flag, "--no-")
}

// argument rewrites one word of a command. flag is the flag before it, or "".
func (s *sanitizer) argument(flag, word string) string {
	name, value, assigned := strings.Cut(word, "=")
	if strings.HasPrefix(word, "--") || !takesSecret(flag) {
		attached := attachedVariable().FindStringSubmatch(word)
		switch {
		case isFlag(name) && !s.vars.holdsSecret(name) && assigned:
			return s.keep(name) + "=" + s.value(name, value)
		case isFlag(name) && !s.vars.holdsSecret(name):
			return s.keep(word)
		case attached != nil:
			return attached[1] + s.value("-e", attached[2])
		}
	}
	return s.value(flag, word)
}

// value rewrites a word that is not a flag. flag is the flag or the name that it belongs to, or "".
func (s *sanitizer) value(flag, text string) string {
	name, assignedValue, assigned := strings.Cut(text, "=")
	// The padding of base64 does not make an assignment.
	assigned = assigned && strings.Trim(assignedValue, "=") != "" && s.isName(name)
	header := headerLine().FindStringSubmatch(text)
	isHeaderFlag := flag == "-H" || strings.Contains(flag, "header")
	switch {
	case takesSecret(flag) && (!isSetting(flag) || !s.isLocalFile(text)):
		return s.hideSecret(flag, text)
	case urlStart().MatchString(text):
		return s.url(text, false)
	case assigned && (isEnvFlag(flag) || variableStyle().MatchString(name)):
		return name + "=" + s.hide(name, assignedValue)
	case header != nil && s.isName(header[1]) && (isHeaderFlag || strings.EqualFold(header[1], "Authorization")):
		return header[1] + header[2] + s.headerValue(header[1], header[3])
	case s.vars.holdsSecret(text) || isHeaderFlag:
	case isEnvFlag(flag) && slices.Contains(s.passed, text),
		isEnvFlag(flag) && variableStyle().MatchString(text) && s.isName(text):
		return text
	case isHarmless(flag, text) || s.isLocalFile(text):
		return s.keep(text)
	}
	return s.hide(cmp.Or(strings.TrimLeft(flag, "-"), "argument"), text)
}

// isName reports whether a pin may hold text as the name of a variable, a header or a parameter.
func (s *sanitizer) isName(text string) bool {
	return text != "" && isPlainName(strings.ToLower(text)) && !strings.Contains(text, " ") &&
		!strings.ContainsFunc(text, isMark) && !s.vars.holdsSecret(text)
}

// isLocalFile reports whether text names a file or a folder on this machine.
func (s *sanitizer) isLocalFile(text string) bool {
	path, missing := s.vars.server.expand(s.unmark(text))
	if dir, _ := s.vars.server.dir(); !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	_, err := os.Stat(path)
	// Joining removes the part of a path before "..", so the file's existence says nothing about that part.
	return err == nil && missing == "" && !strings.Contains(strings.TrimLeft(text, "./"), "..")
}

// headerValue keeps only a scheme such as "Bearer".
func (s *sanitizer) headerValue(name, value string) string {
	scheme := headerScheme().FindString(value)
	return scheme + s.hide(name, value[len(scheme):])
}

// url keeps the scheme and the host, so that the pin fixes where the server is. For the URL of a package, isCode is
// true, and the path and the revision are kept too.
func (s *sanitizer) url(text string, isCode bool) string {
	scheme := urlStart().FindString(text)
	login, hosts, rest, ok := splitAuthority(scheme, text[len(scheme):])
	if !ok || scheme == "" {
		return scheme + s.hide("address", text[len(scheme):])
	}
	result := scheme
	if login == "git" {
		result += "git@"
	} else if login != "" {
		result += s.hideSecret("login", login) + "@"
	}
	result += s.keep(hosts)

	path, parameters := rest, ""
	if end := strings.IndexAny(rest, "?#;"); end >= 0 {
		path, parameters = rest[:end], rest[end:]
	}
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		name := commitID().ReplaceAllString(segment, "")
		mayStay := isPlainName(strings.TrimPrefix(name, "@")) || isCode && !secret.LooksRandom(name)
		// In a path such as /token/VALUE, the segment before says what the value is.
		followsSecretName := !isCode && i > 0 && takesSecret(segments[i-1]) && !isHarmlessItem("", segment)
		if mayStay && !followsSecretName && !s.vars.holdsSecret(segment) {
			segments[i] = s.keep(segment)
		} else {
			segments[i] = s.hide("path", segment)
		}
	}
	return result + strings.Join(segments, "/") + s.parameters(parameters, isCode)
}

// splitAuthority splits what follows a URL's scheme. People leave "/", "#" and "@" in a password
// without an escape, so ok is false unless it is clear where the login ends.
func splitAuthority(scheme, text string) (login, hosts, rest string, ok bool) {
	authority := text
	if end := strings.IndexAny(text, "/?#"); end >= 0 {
		authority = text[:end]
	}
	// A web address is not ambiguous, and may have "@" in its path or its query.
	isWeb := strings.Contains(scheme, "http") || strings.Contains(scheme, "ssh") || strings.HasPrefix(scheme, "ws")
	if !isWeb || !webHost().MatchString(authority) {
		authority = text
	}
	if at := strings.LastIndex(authority, "@"); at >= 0 {
		login, text = text[:at], text[at+1:]
	}
	hosts = text
	if end := strings.IndexAny(text, "/?#;"); end >= 0 {
		hosts, rest = text[:end], text[end:]
	}
	// In "db;password=a@b", the "@" belongs to a parameter.
	mark := strings.IndexAny(login, "?;")
	inParameter := mark >= 0 && strings.Contains(login[mark:], "=")
	return login, hosts, rest, !inParameter && hostList().MatchString(hosts)
}

// parameters rewrites the end of a URL, from its first "?", "#" or ";". It keeps only the names in a query.
func (s *sanitizer) parameters(text string, isCode bool) string {
	switch {
	case text == "":
		return ""
	case isCode && text[0] == '#' && (commitID().FindString(text) == text || all(splitAt(text, "#=&/:"), isPlainName)):
		return s.keep(text)
	case text[0] != '?':
		return text[:1] + s.hide("parameters", text[1:])
	}
	pairs := strings.Split(text[1:], "&")
	for i, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		if !s.isName(name) || !isPlainName(name) || strings.Trim(value, "=") == "" {
			pairs[i] = s.hide("query", pair)
		} else {
			pairs[i] = name + "=" + s.hide(name, value)
		}
	}
	return "?" + strings.Join(pairs, "&")
}
