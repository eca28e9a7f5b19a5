package guard

import (
	"errors"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/oauth"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// loginFailure words an error that has to do with the OAuth login, and returns nil for any other.
// It repeats nothing that the server or its issuer said.
func (g *Guard) loginFailure(err error) *failure {
	if status, ok := errors.AsType[*mcp.StatusError](err); ok && status.NeedsLogin {
		f := failf(codeServerFailed, "the server answered HTTP %d, and wants a login", status.Code)
		// A login shows no text and lifts no block, so the client may be told of the command.
		f.advice = "run `" + telemetry.Command("login", g.pin) + "`, and try again"
		f.localHint = "; " + f.advice
		f.remoteHint = "; ask the operator to run `assay login " + string(g.pin.Name) + "`"
		return f
	}
	if _, ok := errors.AsType[*oauth.Error](err); ok {
		return failf(codeServerFailed, "the login cannot be read or renewed").advising(advice(verify.Unreachable, g.pin))
	}
	return nil
}
