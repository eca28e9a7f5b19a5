package cli

import (
	"encoding"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Group returns a command that only holds others. Cobra would exit 0 on a misspelt one.
func Group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			cmd.SetOut(os.Stderr)
			_ = cmd.Help()
			return ExitWith(Misused)
		}
		if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
			return UsageError(cmd, "unknown command %q; did you mean %q?", args[0], similar[0])
		}
		return UsageError(cmd, "unknown command %q", args[0])
	}
	cmd.AddCommand(commands...)
	return cmd
}

// Args checks the number of arguments. A negative most means any number.
func Args(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return UsageError(cmd, "usage: %s %s", cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
}

// ArgsBeforeCommand is [count] for what comes before "--".
func ArgsBeforeCommand(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		return Args(n, n)(cmd, BeforeCommand(cmd, args))
	}
}

func BeforeCommand(cmd *cobra.Command, args []string) []string {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		return args[:dash]
	}
	return args
}

// NeverAsks lets a script give --yes to a command that has no question, as it does to its neighbours.
func NeverAsks(cmd *cobra.Command) {
	cmd.Flags().BoolP("yes", "y", false, "")
	_ = cmd.Flags().MarkHidden("yes")
}

// Positive is a flag for a limit. Zero would mean the default, not "no limit".
type Positive int

func (p *Positive) String() string { return strconv.Itoa(int(*p)) }
func (p *Positive) Type() string   { return "number" }

func (p *Positive) Set(s string) error {
	n, err := strconv.ParseInt(s, 10, 32)
	if err != nil || n < 1 {
		return errors.New("want a whole number from 1 to 2147483647")
	}
	*p = Positive(n)
	return nil
}

// textValue is a flag for a type that parses itself.
type textValue[T comparable] struct {
	kind  string
	value *T
	into  encoding.TextUnmarshaler
}

func TextFlag[T comparable, P interface {
	*T
	encoding.TextUnmarshaler
}](kind string, value P) pflag.Value {
	return textValue[T]{kind, value, value}
}

func (t textValue[T]) Set(s string) error { return t.into.UnmarshalText([]byte(s)) }
func (t textValue[T]) Type() string       { return t.kind }

func (t textValue[T]) String() string {
	if *t.value == *new(T) {
		return ""
	}
	return fmt.Sprint(*t.value)
}
