// Package serve has the commands that run a registry or open its storage directly, and the demo.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/assay-mcp/assay/api"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/service"
	"github.com/assay-mcp/assay/cmd/internal/signer"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/web"
)

// Commands returns the commands that run a registry or work on its storage.
func Commands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{serveCommand(a), backupCommand(a), restoreCommand(a), recoverCommand(a), rotateCommand(a)}
}

type serveOptions struct {
	registry registry.Options
	api      api.Options
	console  consoleOptions
	listen   string
	service.Flags
}

// A runningRegistry says where a registry has come up.
type runningRegistry struct {
	URL         string          `json:"url"`
	Origin      ledger.Origin   `json:"origin"`
	Fingerprint manifest.Digest `json:"fingerprint"`
	Data        string          `json:"data"`

	console signInLinks
}

func (o *serveOptions) postgresFlags(flags *pflag.FlagSet) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&o.registry.PostgresBin, "postgres-bin", "", "`folder` with initdb and postgres (default: search, else download)")
		f.StringVar(&o.registry.PostgresMirror, "postgres-mirror", "", "base `URL` for the checksum-pinned download of Postgres")
	})
}

func serveCommand(a *cli.App) *cobra.Command {
	var o serveOptions
	cmd := &cobra.Command{
		Use:   "serve [--data DIR] [--listen HOST:PORT] [--database-url URL]",
		Short: "Run a registry",
		Long:  "The first start writes admin.token, trust.json and registry.pub in the data folder.",
		Args:  cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, _, err := net.SplitHostPort(o.listen); err != nil {
				return cli.UsageError(cmd, "--listen takes HOST:PORT, such as 127.0.0.1:8080")
			}
			o.registry = withDefaultDir(a, o.registry)
			var err error
			if o.registry.Scan, err = a.ScanOptions(); err != nil {
				return err
			}
			o.registry.Limits = a.Limits
			go service.ServerHeadroom().Keep(cmd.Context())
			return runRegistry(cmd.Context(), o, func(ctx context.Context, s runningRegistry) error {
				if err := cli.Print(a.Out, s, func() {
					a.Out.Line("serving %s at %s", s.Origin, s.URL)
					a.Out.Table([]string{"  fingerprint", s.Fingerprint.String()}, []string{"  data", s.Data})
				}); err != nil {
					return err
				}
				s.console.print(ctx)
				<-ctx.Done()
				return nil
			})
		},
	}
	cli.DefineSettings(cmd.Flags(), func(f *pflag.FlagSet) {
		f.StringVar(&o.listen, "listen", "127.0.0.1:8080", "`address` to listen on")
		f.Var(cli.TextFlag("name", &o.registry.Origin), "origin", "the registry's name for good, at its first start (default: random)")
		f.BoolVar(&o.registry.ReviewEverything, "review-everything", false, "hold also a release that differs only in its version")
		f.Var((*cli.Positive)(&o.registry.Approvers), "approvers", "how many distinct people approve a held release (default 1)")
		f.Var((*cli.Positive)(&o.registry.MaxPending), "max-pending", "limit on each publisher's releases that wait for review (default 1000)")
		f.StringVar(&o.registry.Webhook.URL, "webhook-url", "", "`URL` to tell of reviews that are needed, and of withdrawals")
		f.StringVar(&o.registry.Webhook.Secret, "webhook-secret", "", "`secret` that signs the webhooks; prefer ASSAY_WEBHOOK_SECRET")
	})
	cmd.Flags().BoolVar(&o.registry.NewAdminToken, "new-admin-token", false, "write a new admin.token, if the last one is lost or has expired")
	o.accessFlags(cmd)
	o.sigstoreFlags(cmd)
	o.consoleFlags(cmd)
	o.storageFlags(cmd.Flags())
	o.Define(cmd.Flags())
	a.ScanFlags(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
}

// runRegistry serves for as long as while runs, then drains the requests and stops.
func runRegistry(ctx context.Context, o serveOptions, while func(context.Context, runningRegistry) error) (err error) {
	log, tlsConfig, err := o.Prepare()
	if err != nil {
		return err
	}
	o.registry.Log, o.api.Log = log, log
	r, err := registry.Open(ctx, o.registry)
	if err != nil {
		return startError(err)
	}
	defer func() { err = cmp.Or(err, r.Close()) }()
	listener, scheme, err := service.Listen(o.listen, tlsConfig)
	if err != nil {
		return err
	}
	handler, links := o.withConsole(r, api.New(r, o.api), scheme, listener.Addr())
	server := &http.Server{
		Handler: api.Observer{Registry: r, TrustedProxies: o.Proxies, Log: log}.Wrap(handler), ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: service.HeaderTimeout, ReadTimeout: cmp.Or(time.Duration(o.ReadTimeout), service.BodyTimeout), WriteTimeout: service.AnswerTimeout,
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(listener)
		stop()
	}()
	anchor := r.Anchor()
	err = while(running, runningRegistry{scheme + listener.Addr().String(), anchor.Origin, anchor.Fingerprint(), o.registry.Dir, links})

	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), cmp.Or(time.Duration(o.DrainTimeout), service.DrainTimeout))
	defer cancel()
	if server.Shutdown(draining) != nil {
		_ = server.Close()
	}
	if cause := <-served; !errors.Is(cause, http.ErrServerClosed) {
		return cli.Exit(cli.Undecided, cause)
	}
	return err
}

func startError(err error) error {
	var refusal *model.Error
	switch {
	case !errors.As(err, &refusal):
		return cli.Exit(cli.Undecided, err)
	case refusal.Code == model.Corrupt:
		return cli.Exit(cli.Failed, cli.WithHint(err, "going on could undo a revocation; give its newest ledger to \"assay recover\", or start a new epoch there"))
	case refusal.Code == model.Conflict:
		return cli.Exit(cli.Failed, err)
	case refusal.Code == model.DiskFull:
		return cli.Exit(cli.Undecided, err)
	}
	return err
}

// accessFlags say who may call a registry, and how often. It wraps the command's PreRunE, to refuse
// bad settings before anything starts.
func (o *serveOptions) accessFlags(cmd *cobra.Command) {
	o.api.Rate = o.api.Rate.WithDefaults()
	signIn := &o.api.SignIn
	cli.DefineSettings(cmd.Flags(), func(f *pflag.FlagSet) {
		f.BoolVar(&o.api.Private, "private", false, "require a token for reading and pushing too")
		f.StringVar(&signIn.Issuer, "oidc-issuer", "", "also take bearer tokens from the OpenID Connect issuer at this `URL`")
		f.StringVar(&signIn.Audience, "oidc-audience", "", "the `audience` that those tokens must name, for this deployment alone")
		f.StringVar(&signIn.GroupsClaim, "oidc-groups-claim", "", "the `claim` that lists a person's groups (default: groups)")
		f.StringVar(&signIn.NameClaim, "oidc-name-claim", "", "the `claim` by which people are known (default: a verified email)")
		f.StringSliceVar(&signIn.Readers, "oidc-reader-groups", nil, "`groups` with the role reader, separated by commas")
		f.StringSliceVar(&signIn.Reviewers, "oidc-reviewer-groups", nil, "`groups` with the role reviewer")
		f.StringSliceVar(&signIn.Admins, "oidc-admin-groups", nil, "`groups` with the role admin")
		f.Var((*cli.Positive)(&o.api.Rate.Burst), "rate-burst", "pushes and requests to enrol that one address may send at once")
		f.Var((*cli.Positive)(&o.api.Rate.PerSecond), "rate-per-second", "how many it may send each second after that")
	})
	next := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if err := signIn.Check(); err != nil {
			return cli.UsageError(cmd, "%v", err)
		}
		if next == nil {
			return nil
		}
		return next(cmd, args)
	}
}

type consoleOptions = web.Options

// consoleFlags wraps the command's PreRunE, to refuse bad settings before anything starts.
func (o *serveOptions) consoleFlags(cmd *cobra.Command) {
	cli.DefineSettings(cmd.Flags(), func(f *pflag.FlagSet) {
		f.StringVar(&o.console.URL, "console-url", "", "the `URL` at which browsers reach this registry; the console needs it for OIDC")
		f.StringVar(&o.console.ClientSecret, "oidc-client-secret", "", "the console's `secret` at the issuer, if it has one; prefer ASSAY_OIDC_CLIENT_SECRET")
		f.StringSliceVar(&o.console.Scopes, "oidc-scopes", nil, "`scopes` that the console asks for beside openid and email")
	})
	next := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		o.console.API = o.api
		if err := o.console.Check(); err != nil {
			return cli.UsageError(cmd, "%v", err)
		}
		return next(cmd, args)
	}
}

// signInLinks makes links that stand for the data folder's admin.token.
type signInLinks struct {
	console        *web.Console
	url, tokenFile string
}

// withConsole puts the console in front of the API.
func (o serveOptions) withConsole(r *registry.Registry, next http.Handler, scheme string, address net.Addr) (http.Handler, signInLinks) {
	o.console.API = o.api
	console := web.New(r, o.console, next)
	host, port, _ := net.SplitHostPort(address.String())
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	url := cmp.Or(strings.TrimSuffix(o.console.URL, "/"), scheme+net.JoinHostPort(host, port))
	return console, signInLinks{console, url, filepath.Join(o.registry.Dir, "admin.token")}
}

// print prints a link only on a terminal, since whoever reads a log could otherwise become an admin.
func (l signInLinks) print(ctx context.Context) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return
	}
	var path string
	token, err := cli.ReadToken(l.tokenFile)
	if err == nil {
		path, err = l.console.SignInLink(ctx, token)
	}
	if err != nil {
		fmt.Fprint(os.Stderr, cli.SafeLine("The console is at %s/. There is no sign-in link without a valid admin.token: %v", l.url, err))
		return
	}
	fmt.Fprintf(os.Stderr, "\nSign in to the console as admin, once, within 15 minutes:\n  %s%s\n", l.url, path)
}

// sigstoreFlags adds the settings with which a registry checks keyless signatures.
func (o *serveOptions) sigstoreFlags(cmd *cobra.Command) {
	var from signer.RootFlags
	from.Define(cmd.Flags())
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if o.registry.Sigstore, err = from.Source(); err != nil {
			return err
		}
		return run(cmd, args)
	}
}
