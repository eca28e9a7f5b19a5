package editors

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/assay-mcp/assay/verify/lock"
)

// minSecretLength keeps short values, which turn up in ordinary text, from counting as a leak.
const minSecretLength = 6

var signs = sync.OnceValue(func() (p struct{ name, assigned, header, url, prefix, run, digest *regexp.Regexp }) {
	p.name = regexp.MustCompile(`(?i)token|secret|passw|passphrase|credential|bearer|cookie|connection[-_]?string|key$|(^|[-_.])(auth|authorization|pass|pwd|pat|dsn|sig)$`)
	p.assigned = regexp.MustCompile(`(?s)^([\w.-]+)=(.*)$`)
	p.header = regexp.MustCompile(`(?s)^([\w-]+)(: *(?:(?i:bearer|basic|token) +)?)(.+)$`)
	p.url = regexp.MustCompile(`(?s)^([\w+.:-]+://)(?:([^?#]*)@)?([^/?#@]*)([^?#]*)(.*)$`)
	p.prefix = regexp.MustCompile(`(^|[^A-Za-z0-9])((sk|rk|pk|gh[pousr]|github_pat|glpat|xox[a-z]|xapp|hf|ntn|sbp|lin_api|pplx|tvly|figd|dapi)[-_][\w-]{8,}|(AKIA|ASIA|AIza|eyJ)[\w-]{12,})|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}`)
	p.run = regexp.MustCompile(`[A-Za-z0-9]{16,}`)
	p.digest = regexp.MustCompile(`@sha256:[0-9a-f]{64}$|[#@][0-9a-f]{40}$`)
	return p
})

// tokenLike reports whether text has the looks of a credential.
func tokenLike(text string) bool {
	text = signs().digest.ReplaceAllString(patterns().braced.ReplaceAllString(text, " "), "")
	for _, run := range signs().run.FindAllString(text, -1) {
		mixed := run != strings.ToLower(run) && run != strings.ToUpper(run)
		if strings.ContainsAny(run, "0123456789") || mixed && len(run) >= 24 {
			return true
		}
	}
	return signs().prefix.MatchString(text)
}

// word returns an argument as a pin may hold it. before is the argument before it.
func (t *translation) word(before, word string) string {
	flag := ""
	if strings.HasPrefix(before, "-") && !strings.Contains(before, "=") && !strings.HasPrefix(word, "--") {
		flag = before
	}
	assigned, header := signs().assigned.FindStringSubmatch(word), signs().header.FindStringSubmatch(word)
	switch {
	case signs().name.MatchString(flag):
		return t.hide(flag, word)
	case assigned != nil && !strings.HasPrefix(assigned[2], "="):
		if signs().name.MatchString(assigned[1]) || flag == "-e" || flag == "--env" {
			return assigned[1] + "=" + t.hide(assigned[1], assigned[2])
		}
		if !strings.Contains(assigned[2], ";") {
			return assigned[1] + "=" + t.word(assigned[1], assigned[2])
		}
	case signs().url.MatchString(word):
		return t.url(word)
	case header != nil && (flag == "-H" || strings.Contains(flag, "header") || signs().name.MatchString(header[1])):
		return header[1] + header[2] + t.hide(header[1], header[3])
	}
	if t.holdsSecret(word) {
		return t.hide("argument", word)
	}
	return t.open(word)
}

// flagBefore returns the argument before words[i], with the short flags spelled out that often take a secret.
func flagBefore(words []string, i int) string {
	if i == 0 {
		return ""
	}
	// A runner's own -p names a package or a port.
	runners := programName(words[0]) == "docker" || !slices.ContainsFunc(words[1:i], func(w string) bool { return !strings.HasPrefix(w, "-") }) && programName(words[0]) == "npx"
	switch before := words[i-1]; {
	case runners || strings.HasPrefix(words[i], "-") || strings.Trim(words[i], "0123456789.:") == "" || strings.HasPrefix(words[i], "/") || strings.HasPrefix(words[i], "."):
	case before == "-p":
		return "--password"
	case before == "-k":
		return "--key"
	}
	return words[i-1]
}

// holdsSecret judges text by itself. A document or a connection string counts if it names a secret anywhere.
func (t *translation) holdsSecret(text string) bool {
	for _, secret := range t.secrets {
		if strings.Contains(text, secret) {
			return true
		}
	}
	if _, err := os.Stat(text); err == nil {
		return false
	}
	plain := strings.ReplaceAll(patterns().braced.ReplaceAllString(text, ""), "==", "")
	if strings.ContainsAny(plain, `{;= `) {
		for _, part := range strings.FieldsFunc(plain, func(r rune) bool { return strings.ContainsRune(`{}[]",;:=&' `, r) }) {
			if signs().name.MatchString(part) {
				return true
			}
		}
	}
	// user:password@host, without a scheme
	if user, _, found := strings.Cut(signs().digest.ReplaceAllString(plain, ""), "@"); found && strings.Contains(user, ":") && !strings.ContainsAny(user, `/\`) && !strings.HasPrefix(user, "npm:") {
		return true
	}
	return tokenLike(text) || lock.Launch{Command: []string{t.server.replaceReferences(text, func(string, reference) string { return "${A}" })}}.RefuseSecrets() != nil
}

// url keeps the scheme and the host in the open, so that the pin fixes where the server is.
func (t *translation) url(text string) string {
	parts := signs().url.FindStringSubmatch(text)
	if parts == nil {
		return t.word("", text)
	}
	scheme, login, host, path, query := parts[1], parts[2], parts[3], parts[4], parts[5]
	// An @ after a slash belongs to the path, as in a package's name, unless a password comes before it.
	if first, _, found := strings.Cut(login, "/"); found && !strings.Contains(strings.TrimRight(first, ":0123456789"), ":") {
		login, host, path = "", first, login[len(first):]+"@"+host+path
	}
	if login != "" {
		login = t.hide("login", login) + "@"
	}
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		if t.holdsSecret(segment) {
			segments[i] = t.hide("path", segment)
		} else {
			segments[i] = t.open(segment)
		}
	}
	if strings.Contains(host, ";") {
		host = t.hide("address", host)
	} else {
		host = t.open(host)
	}
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		if name, value, found := strings.Cut(pair, "="); found {
			pairs[i] = name + "=" + t.hide(name, value)
		} else if t.holdsSecret(pair) {
			pairs[i] = t.hide("query", pair)
		}
	}
	return scheme + login + host + strings.Join(segments, "/") + strings.Join(pairs, "&")
}

// redact takes the entry's secrets and variables out of text that a server or an error may have repeated them in.
func (t *translation) redact(text string) string {
	values := slices.Clone(t.secrets)
	for name, value := range t.env {
		if value, _ = t.server.expand(value); len(value) >= minSecretLength && !steers(name) && !filepath.IsAbs(value) {
			values = append(values, value)
		}
	}
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) })
	for _, value := range values {
		text = strings.ReplaceAll(text, value, "[hidden]")
	}
	return text
}
