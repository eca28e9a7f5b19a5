package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// The exit statuses, beside 0.
const (
	Failed    = 1
	Misused   = 2
	Undecided = 3
)

// An exitError sets the exit status. Without a cause, the command has said all there is to say.
type exitError struct {
	Status int
	Cause  error
}

func (e exitError) Error() string { return fmt.Sprint(e.Cause) }
func (e exitError) Unwrap() error { return e.Cause }

// Exit gives an error the exit status that it should end the program with.
func Exit(status int, cause error) error { return exitError{status, cause} }

var ErrInterrupted = Exit(Undecided, errors.New("interrupted"))

// A hintError error carries its next step.
type hintError struct {
	error
	Hint string
}

func (h hintError) Unwrap() error { return h.error }

// WithHint adds the next step to an error. [Report] prints it on a line of its own.
func WithHint(err error, hint string) error { return hintError{err, hint} }

func UsageError(cmd *cobra.Command, format string, args ...any) error {
	return WithHint(fmt.Errorf(format, args...), fmt.Sprintf("see %q", cmd.CommandPath()+" --help"))
}

// Report prints an error, and returns the exit status for it.
func Report(err error) int {
	if err == nil {
		return 0
	}
	status := StatusOf(err)
	if exit, ok := errors.AsType[exitError](err); ok && exit.Cause == nil {
		return status
	}
	_, hint := Classify(err)
	var h hintError
	if errors.As(err, &h) {
		hint = h.Hint
	}
	fmt.Fprintln(Stderr, "assay:", diff.Visible(err.Error()))
	if hint != "" {
		fmt.Fprintln(Stderr, "hint:", diff.Visible(hint))
	}
	return status
}

func StatusOf(err error) int {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.Status
	}
	status, _ := Classify(err)
	return status
}

func Classify(err error) (status int, hint string) {
	var problem *verify.Problem
	var refusal *endpoint.Error
	switch {
	case errors.As(err, &problem) && problem.Code.Undecided():
		return Undecided, ProblemHint(*problem)
	case problem != nil:
		return Failed, ProblemHint(*problem)
	case errors.Is(err, endpoint.ErrUnreachable) && errors.As(err, &refusal):
		return Undecided, "the same command can safely be run again"
	case errors.Is(err, endpoint.ErrUnreachable):
		return Undecided, unreachableHint
	case errors.As(err, &refusal) && refusal.Code == string(model.Invalid):
		return Misused, ""
	case refusal != nil:
		return Failed, refusalHints[model.Code(refusal.Code)]
	case errors.Is(err, signing.ErrWrongPassword):
		return Misused, "set ASSAY_KEY_PASSWORD to the password that the key was made with"
	}
	return Misused, ""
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

func ProblemHint(p verify.Problem) string {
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

// FailIf ends a command whose printed result has said what failed.
func FailIf(bad bool, printing error) error {
	if bad && printing == nil {
		return ExitWith(Failed)
	}
	return printing
}

// WorseStatus returns the exit status that says more: unreadable input, then a failure, then no answer.
func WorseStatus(a, b int) int {
	order := []int{0, Undecided, Failed, Misused}
	return order[max(slices.Index(order, a), slices.Index(order, b))]
}

func ExitWith(status int) error {
	if status == 0 {
		return nil
	}
	return exitError{Status: status}
}
