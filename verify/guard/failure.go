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
	"github.com/assay-mcp/assay/verify/telemetry"
)

// The guard's own error codes lie outside the range that JSON-RPC and MCP reserve.
const (
	codeRefused      = -31001
	codeServerFailed = -31002
)

const signature = "assay guard: "

// A failure is a JSON-RPC error in the guard's own words.
type failure struct {
	code int
	// text is what the client is told. A model reads it, so it names no command.
	text string
	data jsontext.Value
	// status is for a client on HTTP; 0 leaves it to the code.
	status int
	// forModel marks what the protocol has a tool report in a result, so that a model can try again.
	forModel bool
	// signed means that text already says who speaks.
	signed bool
	// localHint is added to the text for a client on this machine, and remoteHint for one of a gateway.
	localHint, remoteHint string

	// advice is for a person at this machine. It goes to stderr, and may name commands and files.
	advice string
	// logged stands for the text in the event log, if that may quote an argument.
	logged string
	// reason is the code that verify would give, if any.
	reason verify.Code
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

func (f *failure) advising(advice string) *failure {
	f.advice = advice
	return f
}

// because returns a copy with a reason.
func (f *failure) because(reason verify.Code) *failure {
	with := *f
	with.reason = reason
	return &with
}

func failf(code int, format string, args ...any) *failure {
	return &failure{code: code, text: fmt.Sprintf(format, args...)}
}

func reasonData(code string) jsontext.Value { return mcp.With(nil, mcp.Quote(code), "code") }

// loggedReason returns the words for a refusal that the log may hold.
func loggedReason(err error) string {
	if f, ok := errors.AsType[*failure](err); ok {
		return cmp.Or(f.logged, f.text)
	}
	return err.Error()
}

// An advised error is why a guard refuses its server, with what a person should run.
type advised struct {
	err    error
	advice string
}

func (a *advised) Error() string { return a.err.Error() + "; " + a.advice }
func (a *advised) Unwrap() error { return a.err }

func isRefusal(err error) bool {
	_, ok := errors.AsType[*advised](err)
	return ok
}

func advice(code verify.Code, pin lock.Pin) string {
	switch code {
	case verify.Blocked, verify.Changed:
		return fmt.Sprintf("run `%s` to see why; if the change is intended, pin the server again and restart it", telemetry.Command("incident", pin))
	case verify.Revoked, verify.Quarantined:
		return fmt.Sprintf("run `%s` for the next steps", telemetry.Command("incident", pin))
	case verify.NotAllowed:
		return fmt.Sprintf("run `%s`, and restart the server", telemetry.Command("allow", pin))
	case verify.LaunchChanged:
		return fmt.Sprintf("restore the client's configuration, or run `%s -- COMMAND` if the new command is intended", telemetry.Command("pin", pin))
	}
	return fmt.Sprintf("run `%s` for details", telemetry.Command("verify", pin))
}

func codeOf(err error) verify.Code {
	if p, ok := errors.AsType[*verify.Problem](err); ok {
		return p.Code
	}
	return ""
}

// A reply is a response to the client, and the HTTP status that it calls for, or 0.
type reply struct {
	mcp.Message
	status int
	// err is set if the guard has answered in place of the server, and confirming if it asks for a confirmation.
	err        error
	confirming bool
}

// replyTo answers with err, whose text must hold nothing from the server.
func replyTo(id jsontext.Value, err error) reply {
	if id == nil {
		id = jsontext.Value("null")
	}
	r := reply{Message: mcp.Message{ID: id, Error: ClientError(err)}, err: err}
	if f, ok := errors.AsType[*failure](err); ok {
		r.status = f.status
	}
	return r
}

// ClientError words an error of this package for a client. A model reads that, and may have a
// shell, so it names no command that shows withheld text or lifts a refusal.
func ClientError(err error) *RPCError {
	if a, ok := errors.AsType[*advised](err); ok {
		err = a.err
	}
	f, ok := errors.AsType[*failure](err)
	if p, refused := errors.AsType[*verify.Problem](err); !ok && refused {
		f = &failure{code: codeRefused, text: clientText(p), data: reasonData(string(p.Code))}
	} else if !ok {
		f = &failure{code: codeRefused, text: err.Error()}
	}
	e := &RPCError{Code: f.code, Message: diff.Visible(f.text), Data: f.data}
	if !f.signed {
		e.Message = signature + e.Message
	}
	return e
}

// clientText repeats only messages that are made of signed words. The others can name commands and
// files, or quote a registry's unsigned answer.
func clientText(p *verify.Problem) string {
	text := fmt.Sprintf("the server may not be used now (%s)", p.Code)
	switch p.Code {
	case verify.Blocked, verify.Changed, verify.Revoked, verify.Quarantined:
		text = p.Message
	case verify.NotAllowed:
		text = "the user has not allowed this pin of the server, so nothing was started or contacted"
	case verify.LaunchChanged:
		text = "the server's command is not one that its pin allows"
	case verify.Stale:
		text = "the registry's status is missing, not trusted, or older than max_age"
	}
	return text + ". Tell the user; the guard's log on stderr has the details"
}

// serverFailure words an error of the transport. Most of those can quote the server, so only the
// kinds that cannot are repeated.
func (g *Guard) serverFailure(err error) *failure {
	if f := g.loginFailure(err); f != nil {
		return f
	}
	f := failf(codeServerFailed, "the server cannot be reached, or broke the protocol")
	if exit, ok := errors.AsType[*mcp.ExitError](err); ok {
		f.text = exit.Error()
	} else if size, ok := errors.AsType[*mcp.SizeError](err); ok {
		f.text = "the server's answer is refused: " + size.Error()
	} else if _, ok := errors.AsType[*mcp.MalformedError](err); ok {
		f.text = "the server sent a malformed message, which was not passed on"
	} else if status, ok := errors.AsType[*mcp.StatusError](err); ok {
		f.text, f.status = "the server answered HTTP "+strconv.Itoa(status.Code), relayedStatus(status.Code)
	}
	return f.advising(advice(verify.Unreachable, g.pin))
}

// relayedStatus keeps the statuses by which a client tells a server's era. Others, such as 401,
// are between the guard and the server.
func relayedStatus(code int) int {
	if code == http.StatusBadRequest || code == http.StatusNotFound || code == http.StatusMethodNotAllowed {
		return code
	}
	return 0
}

// reworded keeps of an error at discovery only what a client acts on: the code, and the versions or
// capabilities that go with it. Clients show the rest to the model.
func (g *Guard) reworded(r *request, answer reply) *failure {
	e := answer.Error
	f := &failure{code: e.Code, status: answer.status}
	switch e.Code {
	case mcp.CodeMethodNotFound:
		f.text = "method not found"
	case mcp.CodeUnsupportedVersion:
		f.text = "unsupported protocol version"
		f.data = mcp.Object(
			mcp.Member{Key: "supported", Value: mcp.Array(revisions(mcp.At(e.Data, "supported")))},
			mcp.Member{Key: "requested", Value: r.askedVersion()})
	case mcp.CodeMissingCapability:
		f.text = "the server needs a capability that the client has not declared"
		f.data = mcp.With(nil, intersect(mcp.At(e.Data, "requiredCapabilities"), []jsontext.Value{clientCapabilities}), "requiredCapabilities")
	default:
		f.text, f.advice = fmt.Sprintf("the server answered with error %d, whose text is withheld", e.Code), advice(verify.Unreachable, g.pin)
	}
	return f
}

var clientCapabilities = jsontext.Value(`{"roots":{},"sampling":{"tools":{},"context":{}},"elicitation":{"form":{},"url":{}}}`)
