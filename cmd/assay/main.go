// Assay is a signed manifest registry for MCP servers, and its client.
//
// This package only starts the commands, which are in cmd/internal.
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
	"github.com/assay-mcp/assay/cmd/internal/fleet"
	"github.com/assay-mcp/assay/cmd/internal/kubernetes"
	"github.com/assay-mcp/assay/cmd/internal/proxy"
	"github.com/assay-mcp/assay/cmd/internal/publisher"
	"github.com/assay-mcp/assay/cmd/internal/serve"
	"github.com/assay-mcp/assay/cmd/internal/setup"
)

// version is set by the linker when a release is built.
var version string

func main() { os.Exit(run()) }

func run() (status int) {
	// A server that a command starts has its own process group, so it is stopped through this context.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	defer cli.FlushStderr()
	defer func() {
		if cause := recover(); cause != nil {
			err := fmt.Errorf("internal error, so nothing has been checked: %v", cause)
			status = cli.Report(cli.Exit(cli.Undecided, err))
		}
	}()
	a := &cli.App{Out: &cli.Output{}, Build: cli.ThisBuild(version)}
	err := newRoot(a).ExecuteContext(ctx)
	if err == nil {
		err = a.Out.Err
	}
	// An interrupt does not hide a check that has already failed.
	if err != nil && ctx.Err() != nil && cli.StatusOf(err) != cli.Failed {
		err = cli.ErrInterrupted
	}
	return cli.Report(err)
}

func newRoot(a *cli.App) *cobra.Command {
	root := cli.Group("assay", `Assay is a signed manifest registry for MCP servers

It checks that what a server shows to a model is what the publisher signed,
your organisation approved and you pinned. Run "assay demo" to see how.

Exit status:
  0  The check passed, or the request was accepted.
  1  A check failed, or the registry refused the request.
  2  The command was used wrongly, or its input could not be read.
  3  The check could not be completed.`)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = a.Build.Version
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return cli.UsageError(cmd, "%v", err) })
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return a.Configure(cmd) }
	a.GlobalFlags(root.PersistentFlags())
	a.Root = root

	addSection(root, "Try it:", serve.DemoCommand(a))
	addSection(root, "Use servers:", append(slices.Concat(client.Commands(a), proxy.Commands(a)), doctor.Command(a))...)
	addSection(root, "Set up editors:", append(setup.Commands(a), fleet.RequestCommand(a))...)
	addSection(root, "Publish:", publisher.Commands(a)...)
	addSection(root, "Curate:", append(publisher.CuratorCommands(a), fleet.RequestsCommand(a))...)
	addSection(root, "Run a registry:", slices.Concat(serve.Commands(a), admin.Commands(a))...)
	addSection(root, "Run on Kubernetes:", kubernetes.Command(a))

	versionCommand := cli.Command("version", cli.Args(0, 0), "Print the version of Assay")
	versionCommand.RunE = func(*cobra.Command, []string) error { return cli.PrintLine(a.Out, a.Build, "%s", a.Build) }
	root.AddCommand(versionCommand)
	a.CompletePinNames(root.Commands())
	return root
}

// addSection adds commands that the help lists under one title.
func addSection(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}
