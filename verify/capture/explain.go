package capture

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/oauth"
	"github.com/assay-mcp/assay/verify/secret"
)

// A callError is a failure, with the method under way and the end of the server's stderr at the time.
type callError struct {
	method string
	err    error
	stderr string
}

func (e *callError) Error() string { return e.method + ": " + e.err.Error() }
func (e *callError) Unwrap() error { return e.err }

// explain turns a failure into a message for a person: the target, the cause, the server's own
// words and the next step.
func (l *lister) explain(err error) error {
	if duplicate, ok := errors.AsType[*DuplicateError](err); ok {
		return duplicate
	}
	var detail string
	if errors.Is(err, errTimeout) {
		detail = " after " + l.options.Timeout.String()
	}
	if rpc, ok := errors.AsType[*mcp.Error](err); ok {
		detail = ": " + l.quote(rpc.Message)
		if rpc.Code == mcp.CodeUnsupportedVersion || rpc.Code == mcp.CodeMissingCapability {
			detail += " " + l.quote(string(rpc.Data))
		}
	} else if status, ok := errors.AsType[*mcp.StatusError](err); ok {
		if status.Code >= 400 && strings.TrimSpace(status.Body) != "" {
			detail = ": " + l.quote(status.Body)
		}
	}
	if failed, ok := errors.AsType[*callError](err); ok && (hasExited(err) || errors.Is(err, errTimeout)) {
		if last := l.quoteEnd(failed.stderr); last != "" {
			detail += "; its stderr ends with " + last
		}
	}
	explained := fmt.Errorf("%s%w%s", l.prefix(), err, detail)
	if hint := cmp.Or(l.loginStep(err), l.nextStep(err)); hint != "" {
		return fmt.Errorf("%w; %s", explained, hint)
	}
	return explained
}

func (l *lister) nextStep(err error) string {
	const skipProbe = "if it cannot take " + mcp.MethodDiscover + ", pass --protocol " + mcp.LegacyVersion
	var status int
	if reply, ok := errors.AsType[*mcp.StatusError](err); ok {
		status = reply.Code
	}
	switch {
	case errors.Is(err, errTimeout) && failedIn(err, mcp.MethodDiscover):
		return "if the server is only slow, raise --timeout; " + skipProbe
	case errors.Is(err, errTimeout):
		return "if the server is only slow, raise --timeout"
	case hasExited(err) && l.target.Sandbox != nil:
		return "it ran confined, so it may need --read, --write or --host; if it needs a variable, pass --env NAME"
	case hasExited(err):
		return "check that the command runs by itself; if it needs a variable, pass --env NAME"
	case hasCode(err, mcp.CodeMissingCapability):
		return "declare the client capability that it asks for"
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return "pass valid credentials, such as --header 'Authorization: Bearer ${TOKEN}'"
	case status/100 == 3:
		return "redirects are not followed, except 307 and 308 within one origin, since headers may hold secrets; " +
			"give the final URL (often only a trailing slash or https differs)"
	case status == http.StatusNotFound, status == http.StatusMethodNotAllowed:
		return "check that the URL is the MCP endpoint (often /mcp)"
	case status >= 500 && failedIn(err, mcp.MethodDiscover):
		return "try again, or see the server's log; " + skipProbe
	case status >= 500, status == http.StatusTooManyRequests:
		return "try again, or see the server's log"
	}
	return ""
}

// loginStep returns the command to run if a login would help, and otherwise "".
func (l *lister) loginStep(err error) string {
	url := l.target.Label
	// A label in quotes has characters that a shell could act on.
	if url == "" || strings.ContainsAny(url, `" `) {
		url = "URL"
	}
	login := "run `assay login --url " + url + "`"
	if status, ok := errors.AsType[*mcp.StatusError](err); ok && status.NeedsLogin {
		return login + "; or if the server takes a key, pass --header 'Authorization: Bearer ${TOKEN}'"
	}
	if _, ok := errors.AsType[*oauth.Error](err); ok {
		return "try again, or " + login
	}
	return ""
}

// refuseToken keeps a login's token out of a manifest, and out of the differences that a check prints.
func (l *lister) refuseToken(listing manifest.Listing) error {
	if l.target.URL == "" {
		return nil
	}
	var all strings.Builder
	for _, g := range listing.Greetings {
		fmt.Fprintf(&all, "%s %s %s ", g.ServerInfo, g.Capabilities, g.Instructions)
	}
	for _, d := range listing.Definitions {
		all.Write(d.Raw)
	}
	if l.options.Logins.Hide(l.target.URL, all.String()) != all.String() {
		return errors.New("the server repeats your access token in what it lists, which must not be written down")
	}
	return nil
}

const (
	maxQuoteRunes  = 200
	maxStderrBytes = 500
	maxStderrLines = 10
	// minSecretBytes keeps words such as "run" and "Bearer" readable.
	minSecretBytes = 8
)

var secretVariable = regexp.MustCompile(`(?i)token|key|secret|pass|credential|auth|url|dsn`)

// givenSecrets returns the possible secrets among what a server is given. Servers repeat them in errors.
func givenSecrets(t Target) secret.Set {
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
		if name, value, _ := strings.Cut(variable, "="); secretVariable.MatchString(name) {
			given = append(append(given, value), secret.Within(value)...)
		}
	}
	var secrets []string
	for _, text := range given {
		// The token of "Bearer TOKEN" or "--key=TOKEN" may come back alone.
		parts := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" =&;", r) })
		secrets = append(append(secrets, text), parts...)
	}
	// The label is shown anyway, so nothing in it is a secret. Neither is the path of a file, such as an entry point.
	return secret.NewSet(slices.DeleteFunc(secrets, func(text string) bool {
		return len(text) < minSecretBytes || strings.Contains(t.Label, text) || isFile(text)
	})...)
}

func isFile(path string) bool {
	if !filepath.IsAbs(path) {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// quote makes the start of a server's text safe for a terminal and a CI log.
func (l *lister) quote(text string) string {
	text = l.secrets.Redact(l.options.Logins.Hide(l.target.URL, text))
	return fmt.Sprintf("%.*q", maxQuoteRunes, strings.TrimSpace(text))
}

// quoteEnd quotes the last lines of stderr. It leaves out stack frames, which would hide the cause.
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
