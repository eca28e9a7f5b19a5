package verify

import (
	"errors"
	"fmt"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
)

// A Code says which check failed. docs/verify.md explains each.
type Code string

// The codes.
const (
	Changed        Code = "changed"
	Added          Code = "added"
	Removed        Code = "removed"
	Duplicate      Code = "duplicate"
	LaunchChanged  Code = "launch-changed"
	NotAllowed     Code = "not-allowed"
	BadSignature   Code = "bad-signature"
	WrongPublisher Code = "wrong-publisher"
	Unapproved     Code = "unapproved"
	Quarantined    Code = "quarantined"
	Revoked        Code = "revoked"
	Stale          Code = "stale"
	Rollback       Code = "rollback"
	Fork           Code = "fork"
	Unreachable    Code = "unreachable"
	// CodeChanged means that an install of locked code has been edited, or that an archive does not have its hash.
	CodeChanged Code = "code-changed"
	// Blocked means that a guard saw a changed definition, and the server has not been pinned again since.
	Blocked Code = "blocked"
	// Unconfined means that the server must run confined, and would not.
	Unconfined Code = "unconfined"
	// BadSchema is a note when pinning: a guard cannot check calls to a tool, and will refuse them.
	BadSchema Code = "bad-schema"
	// Unfinished is always a note. A change of the pin was interrupted, and the old pin is still in use.
	Unfinished Code = "unfinished"
	// Unbound is always a note. The manifest does not name the pin's launch.
	Unbound Code = "unbound"
)

// Undecided reports whether the code means that a check could not run. The server is refused in that case too.
func (c Code) Undecided() bool { return c == Stale || c == Unreachable }

// A Problem is one reason to refuse a server or, as a note, something to know about it.
// Its text may come from a server or a registry: pass it through [diff.Visible] for a terminal.
type Problem struct {
	Code Code `json:"code"`
	// Kind and Name say which definition it is about, or else name the server.
	Kind    manifest.Kind `json:"kind"`
	Name    string        `json:"name"`
	Message string        `json:"message"`
	// Diff holds the live text of a changed or added definition, which no model should be shown.
	Diff *diff.Change `json:"diff,omitempty"`

	cause error
	// unsigned means that the code and the text come from an answer that nobody has signed. A guard never refuses with
	// such a problem, because a model reads its refusals.
	unsigned bool
}

func (p *Problem) Error() string { return p.Message }

// LacksStatus reports whether the refusal ends by itself once a good status arrives. A guard refuses
// requests meanwhile, but keeps the server, so that its sessions can go on.
func (p *Problem) LacksStatus() bool {
	return p.Code.Undecided() || errors.Is(p, errUntrustedStatus)
}

// Unwrap returns what kept a check from running, if anything did.
func (p *Problem) Unwrap() error { return p.cause }

func (p *Problem) isWithdrawal() bool { return p.Code == Revoked || p.Code == Quarantined }

// CodeOf returns the code of the [Problem] in err, or "" if there is none.
func CodeOf(err error) Code {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p.Code
	}
	return ""
}

func isUndecided(err error) bool { return err != nil && asProblem("", err).Code.Undecided() }

func problemf(code Code, format string, args ...any) *Problem {
	return &Problem{Code: code, Kind: manifest.KindServer, Message: fmt.Sprintf(format, args...)}
}

// asProblem returns err as a problem of the named server. An error without a code becomes [Unreachable].
func asProblem(server manifest.Name, err error) *Problem {
	known, ok := errors.AsType[*Problem](err)
	if !ok {
		known = problemf(Unreachable, "%v", err)
		known.cause = err
	}
	p := *known
	if p.Kind == manifest.KindServer {
		p.Name = string(server)
	}
	return &p
}

func unsignedProblem(err error) *Problem {
	p := asProblem("", err)
	p.unsigned = true
	return p
}

func statusProblem(err error) *Problem {
	switch {
	case errors.Is(err, ledger.ErrRollback):
		return problemf(Rollback, "%v", err)
	case errors.Is(err, ledger.ErrFork):
		return problemf(Fork, "%v", err)
	}
	return problemf(BadSignature, "%v", err)
}

func withdrawalProblem(w ledger.Withdrawal) *Problem {
	code := Revoked
	if w.State == ledger.Quarantined {
		code = Quarantined
	}
	return problemf(code, "%s was %s on %s: %s", w.Ref, code, w.Time.UTC().Format("2006-01-02"), w.Reason)
}
