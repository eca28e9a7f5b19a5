// Package proxy has the commands that sit between clients and servers, guard and gateway, and the commands that
// test their policy and read their events.
//
// It only turns flags into options. The checks are in verify/guard and api/gateway.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/assay-mcp/assay/verify/mcp"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/gateway"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/service"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/outbound"
	"github.com/assay-mcp/assay/verify/policy"
)

// A guard's heap is so small that Go would collect after every hundred large calls, and slow those calls down.
var gcBudget = service.GCBudget{Bytes: 8 << 20, MinLive: 4 << 20, MinPercent: 100, Interval: 5 * time.Second}

// Commands returns the commands of this package.
func Commands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{guardCommand(a, &guardFlags{}), gatewayCommand(a), policyCommand(a), incidentCommand(a)}
}

type guardFlags struct {
	guard.Options
	shared sharedFlags
	listen string
	pod    podFlags
}

func guardCommand(a *cli.App, o *guardFlags) *cobra.Command {
	cmd := cli.Command("guard NAME [--listen HOST:PORT] [-- COMMAND…]", cli.ArgsBeforeDash(1, 1),
		`Run a pinned server for a client, and pass on only what is signed

In the client's configuration, replace the server's command with
"assay guard NAME". The guard starts or contacts the server as its pin says.
If you give a COMMAND, it must be the one in the pin.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if o.Command, err = cli.AfterDash(cmd, args); err != nil {
			return err
		}
		// If the client closes its end, the guard must live long enough to stop the server.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		cli.QueueStderr()
		o.Notice = func(text string) { cli.Notice("assay guard: %s", text) }
		go gcBudget.Maintain(cmd.Context())
		if o.listen == "" {
			return o.serveStdio(cmd.Context(), a, args[0])
		}
		if host, _, err := net.SplitHostPort(o.listen); err != nil || !outbound.IsLoopback(host) && !o.pod.inPod {
			return cli.UsageError(cmd, "--listen takes a loopback address, such as 127.0.0.1:8090, "+
				"because anyone who reaches the guard can use the server with your credentials")
		}
		return o.serveHTTP(cmd.Context(), a, args[0])
	}
	// This is not a setting: ASSAY_LISTEN is meant for the registry, and would take a guard off its client's stdio.
	cmd.Flags().StringVar(&o.listen, "listen", "",
		"serve Streamable HTTP at /mcp on this loopback `address`, not stdio")
	o.pod.define(cmd.Flags())
	o.shared.define(a, cmd.Flags(), &o.Options)
	return cmd
}

// CheckGuardCall reads the arguments and settings of "assay guard" into a, and returns the pin's name and the
// guard's options. It fails where the guard would refuse them. It starts no server and logs no event.
func CheckGuardCall(a *cli.App, args []string) (name string, _ guard.Options, err error) {
	var o guardFlags
	o.Notice = func(string) {}
	cmd := guardCommand(a, &o)
	parent := &cobra.Command{Use: "assay"}
	parent.AddCommand(cmd)
	a.GlobalFlags(parent.PersistentFlags())
	if err := cmd.ParseFlags(args); err != nil {
		return "", o.Options, err
	}
	args = cmd.Flags().Args()
	o.Command, err = cli.AfterDash(cmd, args)
	if err := cmp.Or(cmd.ValidateArgs(args), err, a.Configure(cmd)); err != nil {
		return "", o.Options, err
	}
	if o.listen != "" {
		return "", o.Options, errors.New("with --listen the guard serves HTTP, and does not answer the editor")
	}
	if o.Policy, err = o.shared.loadPolicy(a); err != nil {
		return "", o.Options, err
	}
	flush, err := o.shared.complete(a, &o.Options)
	if err != nil {
		return "", o.Options, err
	}
	flush()
	return args[0], o.Options, nil
}

func (o *guardFlags) newGuard(ctx context.Context, a *cli.App, name string) (_ *guard.Guard, err error) {
	if o.Policy, err = o.shared.startPolicy(ctx, a); err != nil {
		return nil, err
	}
	o.Principal = policy.Principal{ID: accountName()}
	if err := pinIfMissing(ctx, a, name); err != nil {
		return nil, err
	}
	if o.pod != (podFlags{}) {
		return o.newPodGuard(ctx, a, name)
	}
	v, pins, err := a.Pins([]string{name})
	if err != nil {
		return nil, err
	}
	return guard.New(ctx, editors.WithRememberedPath(v), pins[0], o.Options)
}

// pinIfMissing makes a global pin for a server that has none, if the organisation's policy lets a guard do that.
// Where it makes none and returns nil, looking up the pin reports why.
func pinIfMissing(ctx context.Context, a *cli.App, arg string) error {
	name, err := manifest.ParseName(arg)
	pins, unreadable := a.ReachablePins()
	if _, pinned := lock.Lookup(pins, name); pinned || cmp.Or(err, unreadable) != nil {
		return nil //nolint:nilerr // Looking up the pin reports these errors.
	}
	v, err := a.Verifier()
	if err != nil || a.Lockfile != "" && filepath.Clean(a.Lockfile) != v.GlobalLockfile() {
		return err
	}
	p, err := v.Pinner().PinForGuard(ctx, name)
	if errors.Is(err, verify.ErrNoSelfService) {
		return nil
	} else if err != nil {
		return err
	}
	cli.Notice("assay guard: pinned %s in %s, as your organisation's policy permits", p.Pin.Ref, p.Pin.File)
	return nil
}

func (o *guardFlags) serveStdio(ctx context.Context, a *cli.App, name string) error {
	var g *guard.Guard
	flush, err := o.shared.complete(a, &o.Options)
	if err == nil {
		defer flush()
		defer startCheckIns(a, &o.Options, false).Close()
		g, err = o.newGuard(ctx, a, name)
	}
	if err != nil {
		status := cli.Report(err)
		if !cli.Interactive() {
			guard.Refuse(ctx, os.Stdin, os.Stdout, err)
		}
		return cli.ExitWith(status)
	}
	defer g.Close()
	in, out, restore := clientStreams()
	defer restore()
	err = g.ServeStdio(ctx, in, out)
	if err != nil && g.Err() != nil {
		// The guard has already printed why it refused.
		return cli.ExitWith(cli.StatusOf(err))
	}
	return err
}

func (o *guardFlags) serveHTTP(ctx context.Context, a *cli.App, name string) error {
	type listening struct {
		URL string `json:"url"`
	}
	counters := gateway.NewMetrics()
	o.OnEvent, o.Budget = counters.Count, mcp.NewBudget()
	flush, err := o.shared.complete(a, &o.Options)
	if err != nil {
		return err
	}
	defer flush()
	defer startCheckIns(a, &o.Options, false).Close()
	g, err := o.newGuard(ctx, a, name)
	if err != nil {
		return err
	}
	defer g.Close()
	// A missing status may still arrive. After any other refusal the guard exits, so the user sees it at once.
	if p, ok := errors.AsType[*verify.Problem](g.Err()); ok && !p.Code.Undecided() {
		return cli.ExitWith(cli.Failed)
	}
	listener, scheme, err := new(service.Flags).Listen(o.listen)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("/mcp", g)
	routes.Handle("GET /metrics", counters)
	server := &http.Server{Handler: routes, ErrorLog: log.New(cli.Stderr, "assay guard: ", 0)}
	url := scheme + listener.Addr().String() + "/mcp"
	return service.Serve(ctx, server, listener, 0, printAndWait(func() error {
		return cli.PrintLine(a.Out, listening{url}, "guarding %s at %s", name, url)
	}))
}

// printAndWait returns the function for [service.Serve] that announces a server, and then lets it run.
func printAndWait(announce func() error) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := cli.UnlessInterrupted(ctx, announce); err != nil {
			return err
		}
		<-ctx.Done()
		return nil
	}
}
