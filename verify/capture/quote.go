package capture

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	maxQuoteRunes  = 200
	maxStderrBytes = 500
	maxStderrLines = 10
	// minSecretBytes keeps words such as "run" and "Bearer" readable.
	minSecretBytes = 8
)

var secretVariable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)token|key|secret|pass|credential|auth|url|dsn`) })

// hideSecrets blanks what was given to a server, since servers repeat it when they complain.
func hideSecrets(t Target) *strings.Replacer {
	given := slices.Clone(t.Command)
	for _, values := range t.Header {
		given = append(given, values...)
	}
	if u, err := url.Parse(t.URL); err == nil {
		password, _ := u.User.Password()
		given = append(given, t.URL, u.Path, u.User.Username(), password)
		given = append(given, strings.Split(u.Path, "/")...)
		for _, values := range u.Query() {
			given = append(given, values...)
		}
	}
	env := t.Env
	if env == nil {
		env = os.Environ()
	}
	for _, variable := range env {
		if name, value, _ := strings.Cut(variable, "="); secretVariable().MatchString(name) {
			given = append(given, value)
		}
	}
	var secrets []string
	for _, text := range given {
		// The token of "Bearer TOKEN" or "--key=TOKEN" may come back alone.
		parts := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" =&;", r) })
		secrets = append(append(secrets, text), parts...)
	}
	// The longest first, or a secret that starts with another would be hidden only in part.
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range secrets {
		// The label is shown anyway, so what stands in it is no secret.
		if len(secret) >= minSecretBytes && !strings.Contains(t.Label, secret) {
			pairs = append(pairs, secret, "[hidden]")
		}
	}
	return strings.NewReplacer(pairs...)
}

// quote makes the start of a server's text safe for a terminal and a CI log.
func (l *lister) quote(text string) string {
	return fmt.Sprintf("%.*q", maxQuoteRunes, strings.TrimSpace(l.secrets.Replace(l.options.Logins.Hide(l.target.URL, text))))
}

// quoteEnd does so for the last lines of stderr. It leaves out stack frames, which would push
// out the cause.
func (l *lister) quoteEnd(stderr string) string {
	var lines []string
	for line := range strings.Lines(l.secrets.Replace(stderr)) {
		if text := strings.TrimSpace(line); text != "" && !strings.HasPrefix(line, "    at ") {
			lines = append(lines, text)
		}
	}
	if len(lines) == 0 {
		return ""
	}
	text := strings.Join(lines[max(0, len(lines)-maxStderrLines):], "\n")
	return fmt.Sprintf("%q", text[max(0, len(text)-maxStderrBytes):])
}
