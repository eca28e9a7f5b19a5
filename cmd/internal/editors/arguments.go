package editors

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/secret"
)

// The functions here take a part of an entry in which [sanitizer.mark] has replaced the editor's
// references, and return it as a pin may hold it. They keep what is known to be harmless, and hide the rest.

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

// argument translates one word of a command. flag is the flag before it, or "".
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

// value translates a word that is no flag. flag is the flag or the name that it belongs to, or "".
func (s *sanitizer) value(flag, text string) string {
	name, assignedValue, assigned := strings.Cut(text, "=")
	// The padding of base64 does not make an assignment.
	assigned = assigned && strings.Trim(assignedValue, "=") != "" && s.isName(name)
	header := headerLine().FindStringSubmatch(text)
	isHeaderFlag := flag == "-H" || strings.Contains(flag, "header")
	switch {
	case takesSecret(flag) && !(isSetting(flag) && s.isLocalFile(text)):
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

// isName reports whether text may stand in a pin as the name of a variable, a header or a parameter.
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
	// Cleaning could have removed a part of the text, which then is no file's name.
	return err == nil && missing == "" && !strings.Contains(strings.TrimLeft(text, "./"), "..")
}

// headerValue keeps only a scheme such as "Bearer".
func (s *sanitizer) headerValue(name, value string) string {
	scheme := headerScheme().FindString(value)
	return scheme + s.hide(name, value[len(scheme):])
}

// url keeps the scheme and the host, so that the pin fixes where the server is. If the URL is that of
// a package, isCode is true, and its path and its revision stay too.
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
		if mayStay && !s.vars.holdsSecret(segment) {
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
	// A web address has only one reading, and may have "@" in its path or its query.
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

// parameters translates the end of a URL, from its first "?", "#" or ";". Only the names in a query stay.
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
