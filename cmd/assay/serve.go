package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/api"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	headerTimeout = 10 * time.Second
	bodyTimeout   = time.Minute
	answerTimeout = 10 * time.Minute
	drainTimeout  = 10 * time.Second
)

type serveOptions struct {
	registry registry.Options
	api      api.Options
	console  consoleOptions
	listen   string
	operating
}

// A serving says where a registry has come up.
type serving struct {
	URL         string          `json:"url"`
	Origin      ledger.Origin   `json:"origin"`
	Fingerprint manifest.Digest `json:"fingerprint"`
	Data        string          `json:"data"`

	console signInLinks
}

func (o *serveOptions) postgresFlags(flags *pflag.FlagSet) {
	settings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&o.registry.PostgresBin, "postgres-bin", "", "`folder` with initdb and postgres (default: search, else download)")
		f.StringVar(&o.registry.PostgresMirror, "postgres-mirror", "", "base `URL` for the checksum-pinned download of Postgres")
	})
}

func (a *app) serve() *cobra.Command {
	var o serveOptions
	cmd := &cobra.Command{
		Use:   "serve [--data DIR] [--listen HOST:PORT] [--database-url URL]",
		Short: "Run a registry",
		Long:  "The first start writes admin.token, trust.json and registry.pub in the data folder.",
		Args:  count(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, _, err := net.SplitHostPort(o.listen); err != nil {
				return usage(cmd, "--listen takes HOST:PORT, such as 127.0.0.1:8080")
			}
			o.registry = a.located(o.registry)
			var err error
			if o.registry.Scan, err = a.scanOptions(); err != nil {
				return err
			}
			o.registry.Limits = a.limits
			go serverHeadroom().keep(cmd.Context())
			return runRegistry(cmd.Context(), o, func(ctx context.Context, s serving) error {
				if err := result(a.out, s, func() {
					a.out.line("serving %s at %s", s.Origin, s.URL)
					a.out.table([]string{"  fingerprint", s.Fingerprint.String()}, []string{"  data", s.Data})
				}); err != nil {
					return err
				}
				s.console.offer(ctx)
				<-ctx.Done()
				return nil
			})
		},
	}
	settings(cmd.Flags(), func(f *pflag.FlagSet) {
		f.StringVar(&o.listen, "listen", "127.0.0.1:8080", "`address` to listen on")
		f.Var(textFlag("name", &o.registry.Origin), "origin", "the registry's name for good, at its first start (default: random)")
		f.BoolVar(&o.registry.ReviewEverything, "review-everything", false, "hold also a release that differs only in its version")
		f.Var((*positive)(&o.registry.Approvers), "approvers", "how many distinct people approve a held release (default 1)")
		f.Var((*positive)(&o.registry.MaxPending), "max-pending", "limit on each publisher's releases that wait for review (default 1000)")
		f.StringVar(&o.registry.Webhook.URL, "webhook-url", "", "`URL` to tell of reviews that are needed, and of withdrawals")
		f.StringVar(&o.registry.Webhook.Secret, "webhook-secret", "", "`secret` that signs the webhooks; prefer ASSAY_WEBHOOK_SECRET")
	})
	cmd.Flags().BoolVar(&o.registry.NewAdminToken, "new-admin-token", false, "write a new admin.token, if the last one is lost or has expired")
	o.accessFlags(cmd)
	o.sigstoreFlags(cmd)
	o.consoleFlags(cmd)
	o.storageFlags(cmd.Flags())
	o.operatingFlags(cmd.Flags())
	a.scanFlags(cmd.Flags())
	a.limitFlags(cmd.Flags())
	return cmd
}

// runRegistry serves for as long as while runs, then drains the requests and stops.
func runRegistry(ctx context.Context, o serveOptions, while func(context.Context, serving) error) (err error) {
	log, tlsConfig, err := o.prepare()
	if err != nil {
		return err
	}
	o.registry.Log, o.api.Log = log, log
	r, err := registry.Open(ctx, o.registry)
	if err != nil {
		return startError(err)
	}
	defer func() { err = cmp.Or(err, r.Close()) }()
	listener, scheme, err := listenOn(o.listen, tlsConfig)
	if err != nil {
		return err
	}
	handler, links := o.withConsole(r, api.New(r, o.api), scheme, listener.Addr())
	server := &http.Server{
		Handler: api.Observer{Registry: r, TrustedProxies: o.proxies, Log: log}.Wrap(handler), ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: headerTimeout, ReadTimeout: cmp.Or(time.Duration(o.readTimeout), bodyTimeout), WriteTimeout: answerTimeout,
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(listener)
		stop()
	}()
	anchor := r.Anchor()
	err = while(running, serving{scheme + listener.Addr().String(), anchor.Origin, anchor.Fingerprint(), o.registry.Dir, links})

	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), cmp.Or(time.Duration(o.drainTimeout), drainTimeout))
	defer cancel()
	if server.Shutdown(draining) != nil {
		_ = server.Close()
	}
	if cause := <-served; !errors.Is(cause, http.ErrServerClosed) {
		return exitError{undecided, cause}
	}
	return err
}

func startError(err error) error {
	var refusal *model.Error
	switch {
	case !errors.As(err, &refusal):
		return exitError{undecided, err}
	case refusal.Code == model.Corrupt:
		return exitError{failed, hinted{err, "going on could undo a revocation; give its newest ledger to \"assay recover\", or start a new epoch there"}}
	case refusal.Code == model.Conflict:
		return exitError{failed, err}
	case refusal.Code == model.DiskFull:
		return exitError{undecided, err}
	}
	return err
}
