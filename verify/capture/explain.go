package capture

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/assay-mcp/assay/verify/mcp"
)

// A callError is a failure, with the method under way and the end of the server's stderr at the time.
type callError struct {
	method string
	err    error
	stderr string
}

func (e *callError) Error() string { return e.method + ": " + e.err.Error() }
func (e *callError) Unwrap() error { return e.err }

// A hintedError is a cause and the next step.
type hintedError struct {
	err  error
	hint string
}

func (e *hintedError) Error() string { return e.err.Error() + "; " + e.hint }
func (e *hintedError) Unwrap() error { return e.err }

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
	} else if status, ok := errors.AsType[*mcp.StatusError](err); ok && status.Code >= 400 && strings.TrimSpace(status.Body) != "" {
		detail = ": " + l.quote(status.Body)
	}
	if failed, ok := errors.AsType[*callError](err); ok && (hasExited(err) || errors.Is(err, errTimeout)) {
		if last := l.quoteEnd(failed.stderr); last != "" {
			detail += "; its stderr ends with " + last
		}
	}
	explained := fmt.Errorf("%s%w%s", l.prefix(), err, detail)
	if hint := cmp.Or(l.loginStep(err), nextStep(err)); hint != "" {
		return &hintedError{explained, hint}
	}
	return explained
}

func nextStep(err error) string {
	const skipProbe = "if it cannot take " + methodDiscover + ", pass --protocol " + legacyVersion
	var status int
	if reply, ok := errors.AsType[*mcp.StatusError](err); ok {
		status = reply.Code
	}
	switch {
	case errors.Is(err, errTimeout) && failedIn(err, methodDiscover):
		return "if the server is only slow, raise --timeout; " + skipProbe
	case errors.Is(err, errTimeout):
		return "if the server is only slow, raise --timeout"
	case hasExited(err):
		return "check that the command runs by itself; if it needs a variable, pass --env NAME"
	case hasCode(err, mcp.CodeMissingCapability):
		return "declare the client capability that it asks for"
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return "pass valid credentials, such as --header 'Authorization: Bearer ${TOKEN}'"
	case status/100 == 3:
		return "redirects are not followed, since headers may hold secrets; give the final URL (often only a trailing slash or https differs)"
	case status == http.StatusNotFound, status == http.StatusMethodNotAllowed:
		return "check that the URL is the MCP endpoint (often /mcp)"
	case status >= 500 && failedIn(err, methodDiscover):
		return "try again, or see the server's log; " + skipProbe
	case status >= 500, status == http.StatusTooManyRequests:
		return "try again, or see the server's log"
	}
	return ""
}
