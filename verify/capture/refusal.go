package capture

import (
	"errors"
	"net/http"
	"slices"

	"github.com/assay-mcp/assay/verify/mcp"
)

// An era that is skipped is an era that nobody checks. So this file tells a refusal, which means
// that no client gets definitions that way, from a failure, which means nothing.

// refusalStatuses say that the request itself is unwelcome, unlike 401, 429 or 503.
var refusalStatuses = []int{
	http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotAcceptable,
	http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity, http.StatusNotImplemented,
}

// refusesModern judges the error of server/discover. Older servers reject it with any code.
func refusesModern(err error) bool {
	if hasCode(err, mcp.CodeHeaderMismatch, mcp.CodeMissingCapability) {
		return false // only a modern server says this
	}
	if status, ok := errors.AsType[*mcp.StatusError](err); ok {
		return slices.Contains(refusalStatuses, status.Code) || hasCode(err, mcp.CodeMethodNotFound)
	}
	return isRejected(err) || hasExited(err) || errors.Is(err, errNotModern) || errors.Is(err, errIgnored)
}

// refusesLegacy judges the error of a modern server's legacy listing. If the server has offered
// a legacy revision, only "method not found" counts: it may take another revision.
func refusesLegacy(err error, offered bool) bool {
	if failedIn(err, methodInitialize) && hasCode(err, mcp.CodeMethodNotFound) {
		return true
	}
	// The SDK for Go answers every initialize, and over HTTP refuses the handshake's second step.
	if offered || !failedIn(err, methodInitialize) && !failedIn(err, methodInitialized) {
		return false
	}
	if status, ok := errors.AsType[*mcp.StatusError](err); ok {
		return slices.Contains(refusalStatuses, status.Code)
	}
	return hasCode(err, mcp.CodeUnsupportedVersion, mcp.CodeInvalidRequest, mcp.CodeInvalidParams)
}

// isRejected reports whether the server replied, with something other than a result.
func isRejected(err error) bool {
	_, rpc := errors.AsType[*mcp.Error](err)
	_, status := errors.AsType[*mcp.StatusError](err)
	return rpc || status || errors.Is(err, mcp.ErrNoAnswer)
}

func hasCode(err error, codes ...int) bool {
	rpc, ok := errors.AsType[*mcp.Error](err)
	return ok && slices.Contains(codes, rpc.Code)
}

func failedIn(err error, method string) bool {
	failed, ok := errors.AsType[*callError](err)
	return ok && failed.method == method
}
