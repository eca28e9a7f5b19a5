package main

import (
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
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/outbound"
)

type guardFlags struct {
	guard.Options
	guarding
	listen string
}

func (a *app) guard() *cobra.Command {
	var o guardFlags
	cmd := &cobra.Command{
		Use:   "guard NAME [--listen HOST:PORT] [-- COMMAND…]",
		Short: "Stand between a client and a pinned server, and pass only what is signed",
		Long: `Put "assay guard NAME" where a client's configuration has the server's command.
The guard starts or reaches the server as its pin says; a COMMAND must be the pin's.`,
		Args: countBeforeCommand(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				if o.Command = args[dash:]; len(o.Command) == 0 {
					return usage(cmd, "no command follows --")
				}
			}
			// A client that closes its end must not kill the guard before that has ended the server.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			queueStderr()
			o.Notice = func(text string) { notice("assay guard: %s", text) }
			go guardHeadroom().keep(cmd.Context())
			if o.listen == "" {
				return a.guardStdio(cmd.Context(), args[0], o)
			}
			if host, _, err := net.SplitHostPort(o.listen); err != nil || !outbound.IsLoopback(host) {
				return usage(cmd, "--listen takes a loopback address, such as 127.0.0.1:8090: whoever reaches the guard uses the server with your credentials")
			}
			return a.guardHTTP(cmd.Context(), args[0], o)
		},
	}
	// Not a setting: ASSAY_LISTEN is the registry's, and would take a guard off its client's stdio.
	cmd.Flags().StringVar(&o.listen, "listen", "", "serve Streamable HTTP at /mcp on this loopback `address`, instead of stdio")
	a.guardingFlags(cmd.Flags(), &o.Options, &o.guarding)
	return cmd
}

func (a *app) newGuard(ctx context.Context, name string, o guardFlags) (_ *guard.Guard, err error) {
	if o.Policy, err = o.policy.load(); err != nil {
		return nil, err
	} else if o.Policy != nil {
		o.Principal = localPrincipal()
	}
	v, pins, err := a.pins([]string{name})
	if err != nil {
		return nil, err
	}
	v = editors.WithRememberedPath(v)
	a.completeGuard(&o.Options, o.guarding)
	return guard.New(ctx, v, pins[0], o.Options)
}

func (a *app) guardStdio(ctx context.Context, name string, o guardFlags) error {
	var g *guard.Guard
	flush, err := o.collect(&o.Options)
	if err == nil {
		defer flush()
		g, err = a.newGuard(ctx, name, o)
	}
	if err != nil {
		status := report(err)
		if !interactive() {
			guard.Refuse(ctx, os.Stdin, os.Stdout, err)
		}
		return exitError{status: status}
	}
	defer g.Close()
	err = g.ServeStdio(ctx, os.Stdin, os.Stdout)
	if g.Err() != nil {
		return alreadyTold(err)
	}
	return err
}

// alreadyTold keeps the exit status of a refusal that the guard has printed.
func alreadyTold(err error) error {
	if err == nil {
		return nil
	}
	status, _ := classify(err)
	return exitError{status: status}
}

func (a *app) guardHTTP(ctx context.Context, name string, o guardFlags) error {
	metrics := gateway.NewMetrics()
	o.OnEvent = metrics.Count
	flush, err := o.collect(&o.Options)
	if err != nil {
		return err
	}
	defer flush()
	g, err := a.newGuard(ctx, name, o)
	if err != nil {
		return err
	}
	defer g.Close()
	// A missing status mends itself. Any other refusal is best seen at once, in the terminal.
	if p, ok := errors.AsType[*verify.Problem](g.Err()); ok && !p.Code.Undecided() {
		return alreadyTold(p)
	}
	listener, scheme, err := listenOn(o.listen, nil)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("/mcp", g)
	routes.Handle("GET /metrics", metrics)
	server := &http.Server{Handler: routes, ReadHeaderTimeout: headerTimeout}
	server.ErrorLog = log.New(stderr, "assay guard: ", 0)
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	listening := struct {
		URL string `json:"url"`
	}{scheme + listener.Addr().String() + "/mcp"}
	show := func() error {
		return result(a.out, listening, func() { a.out.line("guarding %s at %s", name, listening.URL) })
	}
	if err := printUnlessEnded(ctx, show); err != nil {
		return err
	}
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return exitError{undecided, err}
	}
	return nil
}
