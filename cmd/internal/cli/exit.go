package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// The exit statuses other than 0.
const (
	// Failed means that a check failed, or that the registry refused.
	Failed = 1
	// Misused means wrong usage or unreadable input. It is the status of an error that has no other.
	Misused = 2
	// Undecided means that a check could not be completed.
	Undecided = 3
)

// ErrInterrupted ends a command that a signal has stopped.
var ErrInterrupted = Exitf(Undecided, "interrupted")

// An exitError sets the exit status. If it has no cause, nothing more is printed.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }
func (e exitError) Unwrap() error { return e.cause }

// Exit gives an error its exit status.
func Exit(status int, cause error) error { return exitError{status, cause} }

// Exitf is [Exit] with a formatted error.
func Exitf(status int, format string, args ...any) error {
	return Exit(status, fmt.Errorf(format, args...))
}

// ExitWith ends a command that has already printed why. It returns nil for the status 0.
func ExitWith(status int) error {
	if status == 0 {
		return nil
	}
	return exitError{status: status}
}

// FailIf ends a command whose printed result says whether it failed. An error from printing comes first.
func FailIf(failed bool, printErr error) error {
	if failed && printErr == nil {
		return ExitWith(Failed)
	}
	return printErr
}

// WorseStatus returns the more serious status. Unreadable input outweighs a failure, and that an undecided check.
func WorseStatus(a, b int) int {
	order := []int{0, Undecided, Failed, Misused}
	return order[max(slices.Index(order, a), slices.Index(order, b))]
}

// CodeStatus returns the exit status for a problem with that code.
func CodeStatus(code verify.Code) int {
	if code.Undecided() || code == verify.Unconfined {
		return Undecided
	}
	return Failed
}

// UnlessInterrupted runs f, but returns as soon as ctx ends. A signal can so stop a command that waits on a pipe.
func UnlessInterrupted(ctx context.Context, f func() error) error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ErrInterrupted
	}
}

type hintError struct {
	error
	hint string
}

func (h hintError) Unwrap() error { return h.error }

// WithHint adds the next step to an error. [Report] prints it on a line of its own.
func WithHint(err error, hint string) error { return hintError{err, hint} }

// UsageError returns an error that points to the command's help.
func UsageError(cmd *cobra.Command, format string, args ...any) error {
	return WithHint(fmt.Errorf(format, args...), fmt.Sprintf("see %q", cmd.CommandPath()+" --help"))
}

// Report prints an error with its hint, and returns its exit status.
func Report(err error) int {
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[exitError](err); ok && exit.cause == nil {
		return exit.status
	}
	_, hint := classify(err)
	if h, ok := errors.AsType[hintError](err); ok {
		hint = h.hint
	}
	Notice("assay: %s", err)
	if hint != "" {
		Notice("hint: %s", hint)
	}
	return StatusOf(err)
}

// StatusOf returns the exit status for an error.
func StatusOf(err error) int {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.status
	}
	status, _ := classify(err)
	return status
}

// classify returns the status and the hint for an error from another package.
func classify(err error) (status int, hint string) {
	if problem, ok := errors.AsType[*verify.Problem](err); ok {
		return CodeStatus(problem.Code), ProblemHint(*problem)
	}
	refusal, answered := errors.AsType[*endpoint.Error](err)
	switch {
	case errors.Is(err, endpoint.ErrUnreachable) && answered:
		return Undecided, "the same command can safely be run again"
	case errors.Is(err, endpoint.ErrUnreachable):
		return Undecided, unreachableHint
	case answered && refusal.Code != string(model.Invalid):
		return Failed, refusalHints[model.Code(refusal.Code)]
	case errors.Is(err, signing.ErrWrongPassword):
		return Misused, "set ASSAY_KEY_PASSWORD to the password that the key was made with"
	}
	return Misused, ""
}
