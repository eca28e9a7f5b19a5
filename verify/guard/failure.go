package guard

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/internal/wire"
	"github.com/assay-mcp/assay/verify/lock"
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
	text string
	// advice is for a person at this machine, and may name its files. A client elsewhere gets adviceAfar, if any.
	advice, adviceAfar string
	data               jsontext.Value
	// status is for a client on HTTP; 0 leaves it to the code.
	status int
}

func (f *failure) Error() string {
	if f.advice == "" {
		return f.text
	}
	return f.text + "; " + f.advice
}

func (f *failure) advising(advice string) *failure {
	f.advice = advice
	return f
}

func failf(code int, format string, args ...any) *failure {
	return &failure{code: code, text: fmt.Sprintf(format, args...)}
}

// A coded failure also has the code that verify would give it.
type coded struct {
	*failure
	reason verify.Code
}

func (c coded) Unwrap() []error {
	return []error{c.failure, &verify.Problem{Code: c.reason, Kind: manifest.KindServer, Message: c.Error()}}
}

// An advised error says what to run, since in an editor it is all that a person sees.
type advised struct {
	err    error
	advice string
}

func (a *advised) Error() string { return a.err.Error() + "; " + a.advice }
func (a *advised) Unwrap() error { return a.err }

func advice(code verify.Code, pin lock.Pin) string {
	switch code {
	case verify.Blocked, verify.Changed:
		return fmt.Sprintf("run `%s` to see why; if the change is intended, pin the server again and restart it", command("incident", pin))
	case verify.Revoked, verify.Quarantined:
		return fmt.Sprintf("run `%s` for the next steps", command("incident", pin))
	case verify.NotAllowed:
		return fmt.Sprintf("run `%s`, and restart the server", command("allow", pin))
	case verify.LaunchChanged:
		return fmt.Sprintf("restore the client's configuration, or run `%s -- COMMAND` if the new command is intended", command("pin", pin))
	}
	return fmt.Sprintf("run `%s` for details", command("verify", pin))
}

// command names the lockfile, since a terminal is seldom in the folder where the client runs.
func command(verb string, pin lock.Pin) string {
	path, err := filepath.Abs(pin.File)
	if err != nil {
		path = pin.File
	}
	return fmt.Sprintf("assay %s %s --lock %s", verb, pin.Name, diff.ShellWord(path))
}

func codeOf(err error) verify.Code {
	if p, ok := errors.AsType[*verify.Problem](err); ok {
		return p.Code
	}
	return ""
}

// A reply is a response to the client, and the HTTP status that it calls for, or 0.
type reply struct {
	wire.Message
	status int
}

// replyTo answers with err, whose text must hold nothing from the server.
func replyTo(id jsontext.Value, err error) reply {
	f, ok := errors.AsType[*failure](err)
	if !ok {
		f = &failure{code: codeRefused}
		if code := codeOf(err); code != "" {
			f.data = wire.Object(wire.Member{Key: "code", Value: wire.Quote(string(code))})
		}
	}
	if id == nil {
		id = jsontext.Value("null")
	}
	return reply{wire.Message{ID: id, Error: &wire.Error{Code: f.code, Message: signature + diff.Visible(err.Error()), Data: f.data}}, f.status}
}

// serverFailure words an error of the transport. Most of those can quote the server, so only the
// kinds that cannot are repeated.
func (g *Guard) serverFailure(err error) *failure {
	if f := g.loginFailure(err); f != nil {
		return f
	}
	f := failf(codeServerFailed, "the server cannot be reached, or broke the protocol")
	if exit, ok := errors.AsType[*wire.ExitError](err); ok {
		f.text = exit.Error()
	} else if size, ok := errors.AsType[*wire.SizeError](err); ok {
		f.text = "the server's answer is refused: " + size.Error()
	} else if _, ok := errors.AsType[*wire.MalformedError](err); ok {
		f.text = "the server sent a malformed message, which was not passed on"
	} else if status, ok := errors.AsType[*wire.StatusError](err); ok {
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
	case wire.CodeMethodNotFound:
		f.text = "method not found"
	case wire.CodeUnsupportedVersion:
		f.text = "unsupported protocol version"
		f.data = wire.Object(
			wire.Member{Key: "supported", Value: wire.Array(revisions(wire.At(e.Data, "supported")))},
			wire.Member{Key: "requested", Value: r.askedVersion()})
	case wire.CodeMissingCapability:
		f.text = "the server needs a capability that the client has not declared"
		f.data = wire.With(nil, intersect(wire.At(e.Data, "requiredCapabilities"), []jsontext.Value{clientCapabilities}), "requiredCapabilities")
	default:
		f.text, f.advice = fmt.Sprintf("the server answered with error %d, whose text is withheld", e.Code), advice(verify.Unreachable, g.pin)
	}
	return f
}

var clientCapabilities = jsontext.Value(`{"roots":{},"sampling":{"tools":{},"context":{}},"elicitation":{"form":{},"url":{}}}`)
