// Package proxy has the commands that stand between clients and servers (guard and gateway), and those that test
// their policy and read their events.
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
	"syscall"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/gateway"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/service"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/outbound"
)

// Commands returns the commands of this package.
func Commands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{guardCommand(a), gatewayCommand(a), policyCommand(a), incidentCommand(a)}
}

type guardFlags struct {
	guard.Options
	sharedFlags
	listen string
}

func guardCommand(a *cli.App) *cobra.Command {
	var o guardFlags
	cmd := &cobra.Command{
		Use:   "guard NAME [--listen HOST:PORT] [-- COMMAND…]",
		Short: "Stand between a client and a pinned server, and pass only what is signed",
		Long: `Put "assay guard NAME" where a client's configuration has the server's command.
The guard starts or reaches the server as its pin says; a COMMAND must be the pin's.`,
		Args: cli.ArgsBeforeCommand(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				if o.Command = args[dash:]; len(o.Command) == 0 {
					return cli.UsageError(cmd, "no command follows --")
				}
			}
			// A client that closes its end must not kill the guard before that has ended the server.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			cli.QueueStderr()
			o.Notice = func(text string) { cli.Notice("assay guard: %s", text) }
			go service.GuardHeadroom().Keep(cmd.Context())
			if o.listen == "" {
				return guardStdio(cmd.Context(), a, args[0], o)
			}
			if host, _, err := net.SplitHostPort(o.listen); err != nil || !outbound.IsLoopback(host) {
				return cli.UsageError(cmd, "--listen takes a loopback address, such as 127.0.0.1:8090: whoever reaches the guard uses the server with your credentials")
			}
			return guardHTTP(cmd.Context(), a, args[0], o)
		},
	}
	// Not a setting: ASSAY_LISTEN is the registry's, and would take a guard off its client's stdio.
	cmd.Flags().StringVar(&o.listen, "listen", "", "serve Streamable HTTP at /mcp on this loopback `address`, instead of stdio")
	defineSharedFlags(a, cmd.Flags(), &o.Options, &o.sharedFlags)
	return cmd
}

func newGuard(ctx context.Context, a *cli.App, name string, o guardFlags) (_ *guard.Guard, err error) {
	if o.Policy, err = o.policy.load(); err != nil {
		return nil, err
	} else if o.Policy != nil {
		o.Principal = localPrincipal()
	}
	v, pins, err := a.Pins([]string{name})
	if err != nil {
		return nil, err
	}
	v = editors.WithRememberedPath(v)
	completeGuard(a, &o.Options, o.sharedFlags)
	return guard.New(ctx, v, pins[0], o.Options)
}

func guardStdio(ctx context.Context, a *cli.App, name string, o guardFlags) error {
	var g *guard.Guard
	flush, err := o.collect(&o.Options)
	if err == nil {
		defer flush()
		g, err = newGuard(ctx, a, name, o)
	}
	if err != nil {
		status := cli.Report(err)
		if !cli.Interactive() {
			guard.Refuse(ctx, os.Stdin, os.Stdout, err)
		}
		return cli.ExitWith(status)
	}
	defer g.Close()
	err = g.ServeStdio(ctx, os.Stdin, os.Stdout)
	if g.Err() != nil {
		return exitSilently(err)
	}
	return err
}

// exitSilently keeps the exit status of a refusal that the guard has printed.
func exitSilently(err error) error {
	if err == nil {
		return nil
	}
	status, _ := cli.Classify(err)
	return cli.ExitWith(status)
}

func guardHTTP(ctx context.Context, a *cli.App, name string, o guardFlags) error {
	metrics := gateway.NewMetrics()
	o.OnEvent = metrics.Count
	flush, err := o.collect(&o.Options)
	if err != nil {
		return err
	}
	defer flush()
	g, err := newGuard(ctx, a, name, o)
	if err != nil {
		return err
	}
	defer g.Close()
	// A missing status mends itself. Any other refusal is best seen at once, in the terminal.
	if p, ok := errors.AsType[*verify.Problem](g.Err()); ok && !p.Code.Undecided() {
		return exitSilently(p)
	}
	listener, scheme, err := service.Listen(o.listen, nil)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("/mcp", g)
	routes.Handle("GET /metrics", metrics)
	server := &http.Server{Handler: routes, ReadHeaderTimeout: service.HeaderTimeout}
	server.ErrorLog = log.New(cli.Stderr, "assay guard: ", 0)
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	listening := struct {
		URL string `json:"url"`
	}{scheme + listener.Addr().String() + "/mcp"}
	show := func() error {
		return cli.Print(a.Out, listening, func() { a.Out.Line("guarding %s at %s", name, listening.URL) })
	}
	if err := cli.PrintUnlessEnded(ctx, show); err != nil {
		return err
	}
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return cli.Exit(cli.Undecided, err)
	}
	return nil
}

// ParseGuardCall reads the arguments of "assay guard", and the settings that go with them.
func ParseGuardCall(a *cli.App, args []string) (string, *guard.Options, error) {
	o := &guardFlags{}
	o.Notice = func(string) {}
	cmd := &cobra.Command{Use: "guard NAME [-- COMMAND…]"}
	(&cobra.Command{Use: "assay"}).AddCommand(cmd)
	a.GlobalFlags(cmd.Flags())
	defineSharedFlags(a, cmd.Flags(), &o.Options, &o.sharedFlags)
	cmd.Flags().StringVar(&o.listen, "listen", "", "")
	if err := cmd.ParseFlags(args); err != nil {
		return "", nil, err
	}
	args = cmd.Flags().Args()
	if err := cmp.Or(cli.ArgsBeforeCommand(1)(cmd, args), a.Configure(cmd)); err != nil {
		return "", nil, err
	}
	if o.listen != "" {
		return "", nil, errors.New("with --listen the guard serves HTTP, and does not answer the editor that starts it")
	}
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		o.Command = args[dash:]
	}
	if _, err := o.policy.load(); err != nil {
		return "", nil, err
	}
	flush, err := o.collect(&o.Options)
	if err != nil {
		return "", nil, err
	}
	flush()
	return args[0], &o.Options, nil
}
