package editors

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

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
var markable = lazy(`\$\{[^{}]+\}|\$[A-Za-z_]\w*|` + openCodePattern + `|` + listedPattern + `|` + markClass)

var anyMark = lazy(markClass)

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
	attachedVariable = lazy(`(?s)^(-[eD])([A-Za-z_][\w.]*=.*)$`)
	variableStyle    = lazy(`^[A-Z_][A-Z0-9_]*$`)
	headerLine       = lazy(`(?s)^([\w-]+)(: *)(.+)$`)
	headerScheme     = lazy(`^(?i:bearer|basic|token) +`)
	urlStart         = lazy(`^([a-z][a-z0-9+.:-]*|HTTPS?)://`)
	// hostList matches the hosts of a URL, each with its port. A database's URL may have several.
	hostList = lazy(`^(((` + markClass + `|[\w.-])*|\[[\da-fA-F:]+\])(:(\d{1,5}|` + markClass + `))?(,|$))*$`)
	webHost  = lazy(`^([^@]*@)?(localhost|[\w-]+(\.[\w-]+)+|\[[\da-fA-F:]+\])(:\d{1,5})?$`)
	commitID = lazy(`[@#]([0-9a-f]{7,40}|sha256:[0-9a-f]{64})$`)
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

// This file says which texts are known to be harmless, and so may be written into a pin.
// A text that is missing here costs only a placeholder, so each rule should be narrow.

func lazy(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// commonWords are harmless in any position: they are subcommands and the usual choices of a setting.
var commonWords = strings.Fields(`
	mcp server serve start run exec launch connect proxy gateway client local remote tool tools app api cli main
	stdio sse http https streamable tcp json yaml text true false yes no on off none all auto default latest
	debug info warn warning error trace verbose quiet silent read write only readonly ro rw headless
	dev development prod production staging test stable beta localhost host bridge always never missing
	bind volume type src source dst target cd echo cat set export`)

// settingWords are the last words of flags and names whose value is a name or a choice, and no credential.
var settingWords = strings.Fields(`
	transport mode level format protocol type scheme encoding locale lang language timezone tz browser channel caps
	host hostname domain port region zone profile project workspace org organization team owner repo repository
	branch name namespace context cluster db database schema table bucket index collection model provider version
	dir directory folder path root file config output cache workdir volume mount network platform pull publish
	tools toolset toolsets features services scope scopes include exclude enable disable environment
	timeout limit size memory cpus interval retries python drop opt`)

var (
	// namePart matches one word in lower, upper or camel case, a small number, or a term such as v2, s3 or k8s.
	namePart = lazy(`^([A-Z]?[a-z]{1,14}([A-Z][a-z]{2,13}){0,3}|[A-Z]{1,12}|\d{1,5}|[a-z]{1,3}\d{1,2}[a-z]?|\d[a-z]|` +
		`(python|sqlite|oauth)\d)$`)
	number         = lazy(`^(\d{1,5}(ms|[smhdkg]|[KMG]i?B?)?|v?\d{1,3}(\.\d{1,4}){1,3})$`)
	pathStart      = lazy(`^(\.{0,2}|~|[A-Za-z]:)([/\\]|$)`)
	referenceStart = lazy(`^` + markClass + `([/\\]|` + markClass + `)`)
	fileEnding     = lazy(`\.([cm]?[jt]s|py|rb|php|sh|jar|dll|exe|` +
		`jsonc?|ya?ml|toml|ini|conf|env|txt|md|csv|db|sqlite3?|log)$`)
	packageSpec = lazy(`^(@[a-z][\w.-]*/[a-z][\w.-]*(@latest|@[\d.]+)?|[a-z][\w.-]*(@latest|(@|==)\d+\.[\d.]+))$`)
)

func splitAt(text, separators string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return isMark(r) || strings.ContainsRune(separators, r) })
}

func all(texts []string, test func(string) bool) bool {
	return !slices.ContainsFunc(texts, func(text string) bool { return !test(text) })
}

// isPlainName reports whether text is made of ordinary words, as the name of a flag, a folder or a project is.
func isPlainName(text string) bool {
	return all(splitAt(text, "-_. "), namePart().MatchString) && !secret.LooksRandom(text)
}

// isPlainPath is [isPlainName] for each segment of a path.
func isPlainPath(text string) bool {
	if start := pathStart().FindString(text); start != "" {
		text = text[len(start):]
	}
	return all(splitAt(text, `/\@`), isPlainName) && !strings.Contains(strings.ReplaceAll(text, "/@", ""), "@")
}

// isSetting reports whether a flag or a name is known to take a value that is no credential.
func isSetting(name string) bool {
	words := splitAt(strings.ToLower(name), "-_.")
	return len(words) > 0 && slices.Contains(settingWords, words[len(words)-1])
}

// isHarmless reports whether a value may be written into a pin. name is the flag that it belongs to, or "".
func isHarmless(name, value string) bool {
	if len(value) <= 2 || isHarmlessItem(name, value) {
		return true
	}
	// A list such as 8080:80, /a:/b:ro or type=bind,src=/a is as harmless as its members.
	return all(strings.Split(value, ","), func(member string) bool {
		owner := name
		if key, rest, assigned := strings.Cut(member, "="); assigned {
			if !isHarmlessItem(name, key) || takesSecret(key) {
				return false
			}
			owner, member = key, rest
		}
		// What follows a colon may be a password, whatever the flag is called.
		items := strings.Split(member, ":")
		if len(items) > 1 && !isPath(items[0]) && takesSecret(items[0]) {
			return false
		}
		if len(items) > 1 && mayBeLogin(items[0], items[1]) {
			return false
		}
		isHarmlessAlone := func(item string) bool { return isHarmlessItem("", item) }
		return isHarmlessItem(owner, items[0]) && all(items[1:], isHarmlessAlone)
	})
}

// mayBeLogin reports whether the parts around a colon could be a user and a password, as in admin:12345.
// Ports, hosts with a dot, mounts and switches could not.
func mayBeLogin(before, after string) bool {
	isUser := before != "localhost" && strings.Trim(before, "0123456789") != "" &&
		!strings.ContainsAny(before, `./\`) && !strings.ContainsFunc(before, isMark)
	return isUser && !isPath(after) && after != "true" && after != "false" && len(splitAt(after, "")) > 0
}

func isHarmlessItem(name, text string) bool {
	switch {
	case isPath(text):
		return isPlainPath(text) && !strings.Contains(text, " -")
	case packageSpec().MatchString(text):
		return all(splitAt(text, "@/="), isPlainName)
	case fileEnding().MatchString(text) || isSetting(name):
		return isPlainPath(text) && !strings.Contains(text, " ")
	// After a flag that is not known, such as --code, a longer number may be a PIN.
	case strings.HasPrefix(name, "--") && len(text) > 3 && strings.Trim(text, "0123456789") == "":
		return false
	}
	isCommon := func(word string) bool { return slices.Contains(commonWords, strings.ToLower(word)) }
	return number().MatchString(text) || all(splitAt(text, "-_"), isCommon)
}

func isPath(text string) bool {
	return pathStart().MatchString(text) || referenceStart().MatchString(text)
}

// isFlag reports whether a word is only the name of a flag. One dash may also start a value, as in -pPASSWORD.
func isFlag(word string) bool {
	name, isLong := strings.CutPrefix(word, "--")
	switch {
	case isLong:
		return isPlainName(name) && !strings.Contains(name, " ")
	case !strings.HasPrefix(word, "-"):
		return false
	}
	return len(word) <= 2 || all(splitAt(word, "-_"), func(part string) bool {
		return slices.Contains(commonWords, part) || slices.Contains(settingWords, part) ||
			slices.Contains(shortFlagWords, part)
	})
}

// shortFlagWords are the other words that programs take after a single dash.
var shortFlagWords = strings.Fields(`
	it ti lc jar cp classpath log token key secret password user url Command File NoProfile`)
