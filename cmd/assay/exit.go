package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// The exit statuses, beside 0.
const (
	failed    = 1
	misused   = 2
	undecided = 3
)

// An exitError sets the exit status. Without a cause, the command has said all there is to say.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }
func (e exitError) Unwrap() error { return e.cause }

var errInterrupted = exitError{undecided, errors.New("interrupted")}

// A hinted error carries its next step.
type hinted struct {
	error
	hint string
}

func (h hinted) Unwrap() error { return h.error }

func usage(cmd *cobra.Command, format string, args ...any) error {
	return hinted{fmt.Errorf(format, args...), fmt.Sprintf("see %q", cmd.CommandPath()+" --help")}
}

// report prints an error, and returns the exit status for it.
func report(err error) int {
	if err == nil {
		return 0
	}
	status := statusOf(err)
	if exit, ok := errors.AsType[exitError](err); ok && exit.cause == nil {
		return status
	}
	_, hint := classify(err)
	var h hinted
	if errors.As(err, &h) {
		hint = h.hint
	}
	fmt.Fprintln(stderr, "assay:", diff.Visible(err.Error()))
	if hint != "" {
		fmt.Fprintln(stderr, "hint:", diff.Visible(hint))
	}
	return status
}

func statusOf(err error) int {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.status
	}
	status, _ := classify(err)
	return status
}

func classify(err error) (status int, hint string) {
	var problem *verify.Problem
	var refusal *endpoint.Error
	switch {
	case errors.As(err, &problem) && problem.Code.Undecided():
		return undecided, problemHint(*problem)
	case problem != nil:
		return failed, problemHint(*problem)
	case errors.Is(err, endpoint.ErrUnreachable) && errors.As(err, &refusal):
		return undecided, "the same command can safely be run again"
	case errors.Is(err, endpoint.ErrUnreachable):
		return undecided, unreachableHint
	case errors.As(err, &refusal) && refusal.Code == string(model.Invalid):
		return misused, ""
	case refusal != nil:
		return failed, refusalHints[model.Code(refusal.Code)]
	case errors.Is(err, signing.ErrWrongPassword):
		return misused, "set ASSAY_KEY_PASSWORD to the password that the key was made with"
	}
	return misused, ""
}

const unreachableHint = "check ASSAY_REGISTRY and that the registry is up, then try again"

var refusalHints = map[model.Code]string{
	model.Unauthenticated:     "set ASSAY_TOKEN; the first token is in admin.token, in the registry's data folder",
	model.UnknownPublisher:    `ask to be enrolled with "assay publisher request ID --key KEY --namespace NS"`,
	model.UnreviewedPublisher: `an admin approves it with "assay publisher approve ID"`,
	model.WrongNamespace:      `an admin grants a namespace with "assay publisher add ID --key PUB --namespace NS"`,
	model.NeedsWaiver:         `read them with "assay review show", then approve with --waive REASON`,
	model.DeniedName:          `"assay allowlist export" shows the entries`,
	model.Corrupt:             `"assay audit" lists the damage`,
}

func problemHint(p verify.Problem) string {
	switch p.Code {
	case verify.Changed, verify.Added:
		if p.Diff != nil {
			return `do not use the server until you have read the change; if it is intended, "assay pin" a release that has it`
		}
	case verify.NotAllowed:
		return `"assay allow" shows the pin and allows it; in CI, use --allow-exec`
	case verify.Revoked, verify.Quarantined:
		return fmt.Sprintf("%q shows the newest approved version, if there is one", "assay resolve "+p.Name)
	case verify.Rollback, verify.Fork:
		return "the registry was restored from a backup, or is being impersonated; ask its operator"
	case verify.Unreachable:
		if errors.Is(&p, endpoint.ErrUnreachable) {
			return unreachableHint + `; "assay verify --offline" relies on the last status`
		}
	}
	return ""
}
