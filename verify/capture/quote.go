package capture

import (
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/assay-mcp/assay/verify/secret"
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
func hideSecrets(t Target) secret.Set {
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
			given = append(append(given, value), secret.Within(value)...)
		}
	}
	var secrets []string
	for _, text := range given {
		// The token of "Bearer TOKEN" or "--key=TOKEN" may come back alone.
		parts := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" =&;", r) })
		secrets = append(append(secrets, text), parts...)
	}
	// The label is shown anyway, so what stands in it is no secret.
	return secret.NewSet(slices.DeleteFunc(secrets, func(text string) bool {
		return len(text) < minSecretBytes || strings.Contains(t.Label, text)
	})...)
}

// quote makes the start of a server's text safe for a terminal and a CI log.
func (l *lister) quote(text string) string {
	return fmt.Sprintf("%.*q", maxQuoteRunes, strings.TrimSpace(l.secrets.Redact(l.options.Logins.Hide(l.target.URL, text))))
}

// quoteEnd does so for the last lines of stderr. It leaves out stack frames, which would push
// out the cause.
func (l *lister) quoteEnd(stderr string) string {
	var lines []string
	for line := range strings.Lines(l.secrets.Redact(stderr)) {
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
