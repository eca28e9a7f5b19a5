package cli

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Command returns a new command. The first paragraph of help is its summary in lists of commands.
func Command(use string, args cobra.PositionalArgs, help string) *cobra.Command {
	summary, details, _ := strings.Cut(help, "\n\n")
	return &cobra.Command{Use: use, Args: args, Short: summary, Long: summary + ".\n\n" + details}
}

// Group returns a command that only holds others. It fails for a misspelt one, where cobra would exit 0.
func Group(use, help string, commands ...*cobra.Command) *cobra.Command {
	cmd := Command(use, cobra.ArbitraryArgs, help)
	cmd.SuggestionsMinimumDistance = 2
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

// Many is the upper bound for a command that takes any number of arguments.
const Many = math.MaxInt

// Args checks the number of arguments.
func Args(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return UsageError(cmd, "usage: %s %s", cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
}

// ArgsBeforeDash checks the number of arguments that come before "--".
func ArgsBeforeDash(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error { return Args(least, most)(cmd, BeforeDash(cmd, args)) }
}

// BeforeDash returns the arguments that come before "--".
func BeforeDash(cmd *cobra.Command, args []string) []string {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		return args[:dash]
	}
	return args
}

// AfterDash returns the server's command, which follows "--". It is nil if there is no "--".
func AfterDash(cmd *cobra.Command, args []string) ([]string, error) {
	switch dash := cmd.ArgsLenAtDash(); {
	case dash < 0:
		return nil, nil
	case dash == len(args):
		return nil, UsageError(cmd, "no command follows --")
	default:
		return args[dash:], nil
	}
}

// ParseEach parses a list of arguments, and stops at the first error.
func ParseEach[T any](args []string, parse func(string) (T, error)) (values []T, err error) {
	for _, arg := range args {
		value, err := parse(arg)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

// ParseText parses a value of a type that parses itself.
func ParseText[T any, P textPointer[T]](text string) (value T, err error) {
	err = P(&value).UnmarshalText([]byte(text))
	return value, err
}

type textPointer[T any] interface {
	*T
	encoding.TextUnmarshaler
}

// IfChanged returns value if the flag was given, and otherwise nil.
func IfChanged[T any](cmd *cobra.Command, flag string, value *T) *T {
	if cmd.Flags().Changed(flag) {
		return value
	}
	return nil
}

// Positive is a flag for a limit. It refuses zero, which would select the default rather than remove the limit.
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

// TextFlag returns a flag for a type that parses itself. The help shows kind as the name of its value.
func TextFlag[T comparable, P textPointer[T]](kind string, value P) pflag.Value {
	return textValue[T]{kind, value, value}
}

type textValue[T comparable] struct {
	kind  string
	value *T
	into  encoding.TextUnmarshaler
}

func (t textValue[T]) Set(s string) error { return t.into.UnmarshalText([]byte(s)) }
func (t textValue[T]) Type() string       { return t.kind }

func (t textValue[T]) String() string {
	if *t.value == *new(T) {
		return ""
	}
	return fmt.Sprint(*t.value)
}
