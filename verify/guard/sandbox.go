package guard

import (
	"bytes"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/sandbox"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// maxSearchedBytes bounds the part of an error in which paths are looked for.
const maxSearchedBytes = 16 << 10

// sandbox returns the sandbox for this session's server, or nil if it runs unconfined.
func (u *upstream) sandbox() *sandbox.Spec {
	if u.state.started.target.Sandbox == nil {
		return nil
	}
	spec, pin, events := *u.state.started.target.Sandbox, u.state.pin.pin, u.state.events
	if person := u.state.person; person != nil {
		spec.DataDir = person.DataDir
	}
	spec.OnDenial = func(d sandbox.Denial) {
		events.RecordOnce(telemetry.DenialEvent(d))
		// The server chose the host or the path, so a notice does not repeat it.
		text := "the sandbox has denied the server something; `" + telemetry.Command("doctor", pin) + "` says what"
		if d.Kind == sandbox.NotConfined {
			text = d.Summary()
		}
		events.NoticeOnce(string(pin.Name) + ": " + text)
	}
	return &spec
}

// startFailure describes why a server's process did not start.
func (u *upstream) startFailure(err error) error {
	if sandbox.IsUnavailable(err) {
		f := failf(mcp.CodeRefused, "the server must run confined, and this machine cannot confine it (unconfined)")
		f.data = reasonData(string(verify.Unconfined))
		return f.withAdvice(err.Error()).because(verify.Unconfined)
	}
	return unreachable(failf(mcp.CodeServerFailed, "%v", err).withAdvice(advice(verify.Unreachable, u.state.pin.pin)))
}

// isToolError does not parse a result that cannot be one.
func isToolError(result []byte) bool {
	return bytes.Contains(result, []byte(`"isError"`)) && string(mcp.At(result, "isError")) == "true"
}

// openCall tells the sandbox that a call to a tool is open. The result ends that, and must be given the answer.
func (u *upstream) openCall(r *request, m mcp.Message) (done func(*reply)) {
	if u.process == nil || u.state.started.target.Sandbox == nil || callMethods[m.Method] != manifest.KindTool {
		return func(*reply) {}
	}
	closeCall := u.process.Process().OpenCall(mcp.String(r.params["name"]))
	return func(answer *reply) {
		closeCall()
		if answer.Error != nil {
			u.process.Process().ExplainError(answer.Error.Message)
		} else if isToolError(answer.Result) {
			text := string(answer.Result[:min(len(answer.Result), maxSearchedBytes)])
			u.process.Process().ExplainError(strings.NewReplacer(`\"`, `'`, `\n`, "\n", `"`, " ").Replace(text))
		}
	}
}
