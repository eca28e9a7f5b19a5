// Assay is a signed manifest registry for MCP servers, and its client.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/admin"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/client"
	"github.com/assay-mcp/assay/cmd/internal/doctor"
	"github.com/assay-mcp/assay/cmd/internal/proxy"
	"github.com/assay-mcp/assay/cmd/internal/publisher"
	"github.com/assay-mcp/assay/cmd/internal/serve"
	"github.com/assay-mcp/assay/cmd/internal/setup"
)

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) (status int) {
	// A server that a command starts has its own process group, and is ended through this context.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	defer cli.FlushStderr()
	a := &cli.App{Out: &cli.Output{}, Build: cli.ThisBuild(version)}
	defer func() {
		if cause := recover(); cause != nil {
			status = cli.Report(cli.Exit(cli.Undecided, fmt.Errorf("internal error, so nothing has been checked: %v", cause)))
		}
	}()
	root := newRoot(a)
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err == nil {
		err = a.Out.Err
	}
	// A check that has failed stays failed, whatever came after it.
	if err != nil && ctx.Err() != nil && cli.StatusOf(err) != cli.Failed {
		err = cli.ErrInterrupted
	}
	return cli.Report(err)
}

func newRoot(a *cli.App) *cobra.Command {
	root := cli.Group("assay", "A signed manifest registry for MCP servers")
	root.Long = `Assay binds what an MCP server says to a model to what its publisher signed,
your organisation approved and you pinned. "assay demo" shows the whole way.

Exit status: 0 passed or accepted, 1 a check failed or the registry refused,
2 wrong usage or unreadable input, 3 could not check.`
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = a.Build.Version
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return cli.UsageError(cmd, "%v", err) })
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return a.Configure(cmd) }
	a.GlobalFlags(root.PersistentFlags())
	a.SettingNames = func() []string { return cli.SettingNames(root) }
	for _, section := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Try it:", []*cobra.Command{serve.DemoCommand(a)}},
		{"Use servers:", slices.Concat(client.Commands(a), proxy.Commands(a), []*cobra.Command{doctor.Command(a)})},
		{"Set up editors:", setup.Commands(a)},
		{"Publish:", publisher.Commands(a)},
		{"Curate:", publisher.CuratorCommands(a)},
		{"Run a registry:", slices.Concat(serve.Commands(a), admin.Commands(a))},
	} {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title})
		for _, cmd := range section.commands {
			cmd.GroupID = section.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(versionCommand(a))
	client.CompletePins(a, root.Commands())
	return root
}

// version is set when a release is linked.
var version string

func versionCommand(a *cli.App) *cobra.Command {
	return &cobra.Command{Use: "version", Short: "Print this program's version", Args: cli.Args(0, 0), RunE: func(*cobra.Command, []string) error {
		b := a.Build
		return cli.Print(a.Out, b, func() { a.Out.Line("%s", b) })
	}}
}
