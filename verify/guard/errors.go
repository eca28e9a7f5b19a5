package guard

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/oauth"
	"github.com/assay-mcp/assay/verify/telemetry"
)

var (
	errCancelled = errors.New("the request was cancelled")
	errHungUp    = errors.New("the client has hung up")
	errLifted    = errors.New("the server was ended for a reason that no longer holds; restart it")
)

// A failure is a JSON-RPC error in the guard's own words.
type failure struct {
	code int
	// text is what the client is told. A model reads it, so it names no command.
	text string
	data jsontext.Value
	// status is for a client on HTTP. If it is 0, the code decides.
	status int
	// asToolResult marks an error that MCP reports in a tool's result, so that the model can try again.
	asToolResult bool
	// needsLogin marks a remote server's demand for a login.
	needsLogin bool
	// localHint is added to the text for a client on this machine, and remoteHint for a gateway's client.
	localHint, remoteHint string

	// advice is for a person at this machine. It goes to stderr, and may name commands and files.
	advice string
	// logged replaces the text in the event log, if the text may quote an argument.
	logged string
	// reason is the code that package verify would give, if any.
	reason verify.Code
}

func failf(code int, format string, args ...any) *failure {
	return &failure{code: code, text: fmt.Sprintf(format, args...)}
}

func (f *failure) Error() string {
	if f.advice == "" {
		return f.text
	}
	return f.text + "; " + f.advice
}

func (f *failure) Unwrap() error {
	if f.reason == "" {
		return nil
	}
	return &verify.Problem{Code: f.reason, Kind: manifest.KindServer, Message: f.Error()}
}

func (f *failure) withAdvice(advice string) *failure {
	f.advice = advice
	return f
}

// because returns a copy with a reason.
func (f *failure) because(reason verify.Code) *failure {
	with := *f
	with.reason = reason
	return &with
}

// unreachable marks a failure as the reason why a guard could not do its work.
func unreachable(f *failure) error { return f.because(verify.Unreachable) }

// asFailure gives an [*mcp.Rejection] the guard's own type, and returns any other error as it is.
func asFailure(err error) error {
	if r, ok := errors.AsType[*mcp.Rejection](err); ok {
		return &failure{code: r.Code, text: r.Text, status: r.Status}
	}
	return err
}

func reasonData(code string) jsontext.Value { return mcp.With(nil, mcp.Quote(code), "code") }

// loggedReason returns the text of an error as the event log may hold it.
func loggedReason(err error) string {
	if f, ok := errors.AsType[*failure](err); ok {
		return cmp.Or(f.logged, f.text)
	}
	return err.Error()
}

// A pinRefusal says why the server may not be used, and what a person should do about it.
type pinRefusal struct {
	err    error
	advice string
	// sessionOnly means that one session has ended, and the guard would start another.
	sessionOnly bool
}

func withAdvice(err error, pin lock.Pin) *pinRefusal {
	return &pinRefusal{err: err, advice: advice(verify.CodeOf(err), pin)}
}

func (r *pinRefusal) Error() string { return r.err.Error() + "; " + r.advice }
func (r *pinRefusal) Unwrap() error { return r.err }

func advice(code verify.Code, pin lock.Pin) string {
	verb, text := "verify", "run `%s` for details"
	switch code {
	case verify.Blocked, verify.Changed:
		verb, text = "incident", "run `%s` to see why; if the change is intended, pin the server again and restart it"
	case verify.Revoked, verify.Quarantined:
		verb, text = "incident", "run `%s` for the next steps"
	case verify.CodeChanged:
		verb, text = "doctor", "run `%s` to install the locked code again, and restart the server"
	case verify.NotAllowed:
		verb, text = "allow", "run `%s`, and restart the server"
	case verify.LaunchChanged:
		verb, text = "pin", "restore the client's configuration, or run `%s -- COMMAND` if the new command is intended"
	}
	return fmt.Sprintf(text, telemetry.Command(verb, pin))
}

// errorReply answers a request with err, whose text must hold nothing from the server.
func errorReply(speaker string, id jsontext.Value, err error) reply {
	if id == nil {
		id = jsontext.Value("null")
	}
	r := reply{Message: mcp.Message{ID: id, Error: ClientError(speaker, err)}, err: err}
	if f, ok := errors.AsType[*failure](err); ok {
		r.status = f.status
	}
	return r
}

func (g *Guard) errorReply(id jsontext.Value, err error) reply {
	return errorReply(g.options.Speaker, id, err)
}

// ClientError turns an error of this package into one for a client, which begins with the speaker's
// name. A model reads it and may have a shell, so it names no command that shows withheld text or lifts
// a refusal.
func ClientError(speaker string, err error) *mcp.Error {
	if r, ok := errors.AsType[*pinRefusal](err); ok {
		err = r.err
	}
	f, ok := errors.AsType[*failure](err)
	if p, refused := errors.AsType[*verify.Problem](err); !ok && refused {
		f = &failure{code: mcp.CodeRefused, text: clientText(p), data: reasonData(string(p.Code))}
	} else if !ok {
		f = &failure{code: mcp.CodeRefused, text: err.Error()}
	}
	return &mcp.Error{Code: f.code, Message: speaker + ": " + diff.Visible(f.text), Data: f.data}
}

// clientText repeats a problem's message only if that is made of signed words. Other messages can name
// commands and files, or quote a registry's unsigned answer.
func clientText(p *verify.Problem) string {
	text := fmt.Sprintf("the server may not be used now (%s)", p.Code)
	switch p.Code {
	case verify.Blocked, verify.Changed, verify.Revoked, verify.Quarantined:
		text = p.Message
	case verify.NotAllowed:
		text = "the user has not allowed this pin of the server, so nothing was started or contacted"
	case verify.LaunchChanged:
		text = "the server's command is not one that its pin allows"
	case verify.CodeChanged:
		text = "the server's code is not what was reviewed (code-changed), so it was not started"
	case verify.Stale:
		text = "the registry's status is missing, not trusted, or older than max_age"
	}
	return text + ". Tell the user; the guard's log on stderr has the details"
}

// serverFailure describes an error of the transport. Most such errors can quote the server or its
// OAuth issuer, so only the kinds that cannot are repeated.
func serverFailure(err error, pin lock.Pin) *failure {
	f := failf(mcp.CodeServerFailed, "the server cannot be reached, or broke the protocol")
	f.advice = advice(verify.Unreachable, pin)
	if status, ok := errors.AsType[*mcp.StatusError](err); ok && status.NeedsLogin {
		f.text = fmt.Sprintf("the server answered HTTP %d, and wants a login", status.Code)
		// A login shows no withheld text and lifts no block, so the client may be told the command.
		f.advice = "run `" + telemetry.Command("login", pin) + "`, and try again"
		f.needsLogin, f.localHint = true, "; "+f.advice
		f.remoteHint = "; ask the operator to run `assay login " + string(pin.Name) + "`"
	} else if _, login := errors.AsType[*oauth.Error](err); login {
		f.text = "the login cannot be read or renewed"
	} else if ok {
		f.text, f.status = "the server answered HTTP "+strconv.Itoa(status.Code), relayedStatus(status.Code)
	} else if exit, ok := errors.AsType[*mcp.ExitError](err); ok {
		f.text = exit.Error()
	} else if size, ok := errors.AsType[*mcp.SizeError](err); ok {
		f.text = "the server's answer is refused: " + size.Error()
	} else if bad, ok := errors.AsType[*mcp.MalformedError](err); ok && bad.Limit() != nil {
		f.text = "the server's answer is refused: " + bad.Limit().Error()
	} else if ok {
		f.text = "the server sent a malformed message, which was not passed on"
	}
	return f
}

// NeedsLogin reports whether a request failed because the server wants a login, or one with more scopes.
func NeedsLogin(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.needsLogin
}

// relayedStatus keeps the HTTP statuses from which a client learns a server's era. Others, such as 401,
// concern only the guard and the server.
func relayedStatus(code int) int {
	if code == http.StatusBadRequest || code == http.StatusNotFound || code == http.StatusMethodNotAllowed {
		return code
	}
	return 0
}

// knownCapabilities are those that a server's error may ask a client for.
const knownCapabilities = `{"roots":{},"sampling":{"tools":{},"context":{}},"elicitation":{"form":{},"url":{}}}`

// redactError keeps only the parts of a server's error that a client acts on: the code, and the versions
// or capabilities that go with it. A client would show the rest to the model.
func redactError(r *request, answer reply, pin lock.Pin) *failure {
	e := answer.Error
	f := &failure{code: e.Code, status: answer.status}
	switch e.Code {
	case mcp.CodeMethodNotFound:
		f.text = "method not found"
	case mcp.CodeUnsupportedVersion:
		requested, supported := r.params["protocolVersion"], validVersions(mcp.At(e.Data, "supported"))
		if r.stateless() {
			requested = r.meta[mcp.MetaVersion]
		}
		f.text = "unsupported protocol version"
		f.data = mcp.Object(member("supported", mcp.Strings(supported...)), member("requested", requested))
	case mcp.CodeMissingCapability:
		required := intersect(mcp.At(e.Data, "requiredCapabilities"), []jsontext.Value{[]byte(knownCapabilities)})
		f.text = "the server needs a capability that the client has not declared"
		f.data = mcp.With(nil, required, "requiredCapabilities")
	default:
		f.text = fmt.Sprintf("the server answered with error %d, whose text is withheld", e.Code)
		f.advice = advice(verify.Unreachable, pin)
	}
	return f
}
