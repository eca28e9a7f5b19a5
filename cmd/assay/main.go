// Assay is a signed manifest registry for MCP servers, and its client.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) (status int) {
	// A server that a command starts has its own process group, and is ended through this context.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	defer flushStderr()
	a := &app{out: &output{}}
	defer func() {
		if cause := recover(); cause != nil {
			status = report(exitError{undecided, fmt.Errorf("internal error, so nothing has been checked: %v", cause)})
		}
	}()
	root := a.root()
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err == nil {
		err = a.out.err
	}
	// A check that has failed stays failed, whatever came after it.
	if err != nil && ctx.Err() != nil && statusOf(err) != failed {
		err = errInterrupted
	}
	return report(err)
}

func (a *app) root() *cobra.Command {
	root := group("assay", "A signed manifest registry for MCP servers")
	root.Long = `Assay binds what an MCP server says to a model to what its publisher signed,
your organisation approved and you pinned. "assay demo" shows the whole way.

Exit status: 0 passed or accepted, 1 a check failed or the registry refused,
2 wrong usage or unreadable input, 3 could not check.`
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = thisBuild().Version
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usage(cmd, "%v", err) })
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return a.configure(cmd) }
	a.globalFlags(root.PersistentFlags())
	for _, section := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Try it:", []*cobra.Command{a.demo()}},
		{"Use servers:", a.clientCommands()},
		{"Set up editors:", a.editorCommands()},
		{"Publish:", []*cobra.Command{a.keygen(), a.capture(), a.scan(), a.diff(), a.publish()}},
		{"Curate:", []*cobra.Command{a.importServers(), a.refresh(), a.resign()}},
		{"Run a registry:", a.registryCommands()},
	} {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title})
		for _, cmd := range section.commands {
			cmd.GroupID = section.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(a.version())
	a.completePins(root.Commands())
	return root
}

// group returns a command that only holds others. Cobra would exit 0 on a misspelt one.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			cmd.SetOut(os.Stderr)
			_ = cmd.Help()
			return exitError{status: misused}
		}
		if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
			return usage(cmd, "unknown command %q; did you mean %q?", args[0], similar[0])
		}
		return usage(cmd, "unknown command %q", args[0])
	}
	cmd.AddCommand(commands...)
	return cmd
}

// count checks the number of arguments. A negative most means any number.
func count(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return usage(cmd, "usage: %s %s", cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
}

// countBeforeCommand is [count] for what comes before "--".
func countBeforeCommand(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		return count(n, n)(cmd, beforeCommand(cmd, args))
	}
}
