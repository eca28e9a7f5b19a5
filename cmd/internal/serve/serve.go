// Package serve has the commands that run a registry or open its storage directly, and the demo.
// [Commands] and [DemoCommand] return them. Commands that reach a registry over HTTP are in package admin.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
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
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/web"
)

const (
	defaultReadTimeout = time.Minute
	writeTimeout       = 10 * time.Minute
)

// A registry's heap is mostly its index, which is never freed. By default, Go would let garbage double it.
var gcBudget = service.GCBudget{Bytes: 48 << 20, MinLive: 16 << 20, MinPercent: 20, Interval: 250 * time.Millisecond}

// Commands returns the commands that run a registry or work on its storage.
func Commands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{serveCommand(a), backupCommand(a), restoreCommand(a), recoverCommand(a), rotateCommand(a)}
}

// options configure a running registry. With the zero value it logs only warnings and errors.
type options struct {
	registry registry.Options
	api      api.Options
	console  web.Options
	service  service.Flags

	listen, logFormat, logLevel string
	trustedProxies              []string
	readTimeout, minPackageAge  verify.Age
	provenanceRoot              string
}

// A running registry says where it can be reached.
type running struct {
	URL         string          `json:"url"`
	Origin      ledger.Origin   `json:"origin"`
	Fingerprint manifest.Digest `json:"fingerprint"`
	Data        string          `json:"data"`

	console    *web.Console
	consoleURL string
}

func serveCommand(a *cli.App) *cobra.Command {
	var o options
	var sigstore signer.RootFlags
	cmd := cli.Command("serve [--data DIR] [--listen HOST:PORT] [--database-url URL]", cli.Args(0, 0), `Run a registry

At its first start it writes admin.token, trust.json and registry.pub to the data
folder.`)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		o.api.SignIn.Scopes = o.console.Scopes
		o.console.API = o.api
		if err := cmp.Or(o.console.Check(), o.api.SignIn.Check()); err != nil {
			return cli.UsageError(cmd, "%v", err)
		}
		if _, _, err := net.SplitHostPort(o.listen); err != nil {
			return cli.UsageError(cmd, "--listen takes HOST:PORT, such as 127.0.0.1:8080")
		}
		if o.registry.Sigstore, err = sigstore.Source(); err != nil {
			return err
		}
		if o.registry.ProvenanceRoot, err = provenanceRoot(o.provenanceRoot); err != nil {
			return err
		}
		o.registry.MinPackageAge = time.Duration(o.minPackageAge)
		if o.registry.Scan, err = a.ScanOptions(); err != nil {
			return err
		}
		o.registry.Dir, o.registry.Limits = dataDir(a, o.registry.Dir), a.Limits
		go gcBudget.Maintain(cmd.Context())
		return o.run(cmd.Context(), func(ctx context.Context, r running) error {
			if err := cli.Print(a.Out, r, func() {
				a.Out.Line("serving %s at %s", r.Origin, r.URL)
				a.Out.Table([]string{"  fingerprint", r.Fingerprint.String()}, []string{"  data", r.Data})
			}); err != nil {
				return err
			}
			r.showSignInLink(ctx)
			<-ctx.Done()
			return nil
		})
	}
	f := cmd.Flags()
	f.BoolVar(&o.registry.NewAdminToken, "new-admin-token", false,
		"write a new admin.token if the last is lost or expired")
	cli.DefineSettings(f, o.defineServing)
	cli.DefineSettings(f, o.defineReviews)
	cli.DefineSettings(f, o.defineAccess)
	defineStorage(f, &o.registry)
	sigstore.Define(f)
	o.service.Define(f)
	a.ScanFlags(f)
	a.LimitFlags(f)
	return cmd
}

func (o *options) defineServing(f *pflag.FlagSet) {
	f.StringVar(&o.listen, "listen", "127.0.0.1:8080", "`address` to listen on")
	f.Var(cli.TextFlag("name", &o.registry.Origin), "origin",
		"permanent name, set at the first start (default: random)")
	f.StringVar(&o.logFormat, "log-format", "text", "`format` of the log: text or json")
	f.StringVar(&o.logLevel, "log-level", "info",
		"`level` of the log: debug (which also logs reads), info, warn or error")
	f.StringSliceVar(&o.trustedProxies, "trusted-proxy", nil, "trust X-Forwarded-For from this `address` or CIDR range")
	f.Var(cli.TextFlag("duration", &o.readTimeout), "read-timeout", "time limit for receiving one request (default 1m)")
	f.Var(cli.TextFlag("duration", (*verify.Age)(&o.registry.FleetRetention)), "fleet-retention",
		"how long to keep check-ins and answered requests (default 400d)")
	f.StringVar(&o.console.URL, "console-url", "",
		"`URL` at which browsers reach this registry; needed for OIDC sign-in")
}

func (o *options) defineReviews(f *pflag.FlagSet) {
	r := &o.registry
	f.BoolVar(&r.ReviewEverything, "review-everything", false, "also review a release that differs only in its version")
	f.Var((*cli.Positive)(&r.Approvers), "approvers", "how many different people must approve a release (default 1)")
	f.Var((*cli.Positive)(&r.MaxPending), "max-pending", "maximum pending releases for each publisher (default 1000)")
	f.Var(cli.TextFlag("duration", &o.minPackageAge), "min-package-age",
		"how long changed code waits before \"publisher set --package-updates\" approves it; locked code needs this")
	f.StringVar(&r.Advisories, "advisories", "", "`folder` of OSV zip archives to check locked packages against")
	f.StringVar(&o.provenanceRoot, "provenance-root", "",
		"trusted_root.json `file` for provenance, or \"public\" (default: as for keyless signatures)")
	f.StringVar(&r.Webhook.URL, "webhook-url", "", "`URL` to notify when a release needs review or is withdrawn")
	f.StringVar(&r.Webhook.Secret, "webhook-secret", "", "`secret` that signs webhooks; prefer ASSAY_WEBHOOK_SECRET")
}

func provenanceRoot(setting string) (*trustroot.Source, error) {
	if setting == "public" {
		return signer.RootFlags{TUF: setting}.Source()
	}
	return signer.RootFlags{File: setting}.Source()
}

// defineAccess defines who may call the registry, and how often.
func (o *options) defineAccess(f *pflag.FlagSet) {
	o.api.Rate = o.api.Rate.WithDefaults()
	oidc, rate := &o.api.SignIn, &o.api.Rate
	f.BoolVar(&o.api.Private, "private", false, "also require a token for reading and publishing")
	f.StringVar(&oidc.Issuer, "oidc-issuer", "", "also accept bearer tokens from the OIDC issuer at this `URL`")
	f.StringVar(&oidc.Audience, "oidc-audience", "", "`audience` that OIDC tokens must name; use it for nothing else")
	f.StringVar(&oidc.GroupsClaim, "oidc-groups-claim", "", "`claim` that lists a person's groups (default: groups)")
	f.StringVar(&oidc.NameClaim, "oidc-name-claim", "", "`claim` that identifies a person (default: a verified email)")
	f.StringSliceVar(&oidc.Readers, "oidc-reader-groups", nil, "`groups` that get the role reader, separated by commas")
	f.StringSliceVar(&oidc.Reviewers, "oidc-reviewer-groups", nil, "`groups` that get the role reviewer")
	f.StringSliceVar(&oidc.Admins, "oidc-admin-groups", nil, "`groups` that get the role admin")
	f.StringVar(&o.console.ClientSecret, "oidc-client-secret", "",
		"the console's `secret` at the issuer, if it has one; prefer ASSAY_OIDC_CLIENT_SECRET")
	f.StringSliceVar(&o.console.Scopes, "oidc-scopes", nil, "`scopes` for a sign-in, besides openid and email")
	f.Var((*cli.Positive)(&rate.Burst), "rate-burst",
		"how many releases and publisher requests one address may send at once")
	f.Var((*cli.Positive)(&rate.PerSecond), "rate-per-second", "how many of those an address may send each second")
}

// run opens the registry, and serves its API and console for as long as while runs.
func (o options) run(ctx context.Context, while func(context.Context, running) error) (err error) {
	log, logErr := o.newLogger()
	proxies, proxiesErr := cli.ParseEach(o.trustedProxies, parseProxy)
	if err := cmp.Or(logErr, proxiesErr, o.service.LoadTLS()); err != nil {
		return err
	}
	o.registry.Log, o.api.Log = log, log
	r, err := registry.Open(ctx, o.registry)
	if err != nil {
		return storageError(err)
	}
	defer func() { err = cmp.Or(err, r.Close()) }()
	listener, scheme, err := o.service.Listen(o.listen)
	if err != nil {
		return err
	}
	o.console.API = o.api
	console := web.New(r, o.console, api.New(r, o.api))
	server := &http.Server{
		Handler:      api.Observer{Registry: r, TrustedProxies: proxies, Log: log}.Wrap(api.WithWatchdog(r, console)),
		ErrorLog:     slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadTimeout:  cmp.Or(time.Duration(o.readTimeout), defaultReadTimeout),
		WriteTimeout: writeTimeout,
	}
	address, anchor := listener.Addr().String(), r.Anchor()
	host, port, _ := net.SplitHostPort(address)
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	consoleURL := cmp.Or(strings.TrimSuffix(o.console.URL, "/"), scheme+net.JoinHostPort(host, port))
	started := running{scheme + address, anchor.Origin, anchor.Fingerprint(), o.registry.Dir, console, consoleURL}
	return service.Serve(ctx, server, listener, o.service.DrainTimeout(), func(ctx context.Context) error {
		return while(ctx, started)
	})
}

func (o options) newLogger() (*slog.Logger, error) {
	level, err := cli.ParseText[slog.Level](cmp.Or(o.logLevel, "warn"))
	if err != nil || !slices.Contains([]string{"", "text", "json"}, o.logFormat) {
		return nil, errors.New("log-level is debug, info, warn or error, and log-format is text or json")
	}
	if o.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level})), nil
	}
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level})), nil
}

func parseProxy(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Prefix(address.BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, fmt.Errorf("trusted-proxy: %q is neither an address nor a range such as 10.0.0.0/8", text)
	}
	return prefix, nil
}

// showSignInLink prints a link that signs in with admin.token. It does so only on a terminal,
// because anyone who reads a log could otherwise become an admin.
func (r running) showSignInLink(ctx context.Context) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return
	}
	var path string
	token, err := cli.ReadToken(filepath.Join(r.Data, "admin.token"))
	if err == nil {
		path, err = r.console.SignInLink(ctx, token)
	}
	if err != nil {
		cli.Notice("The console is at %s/. There is no sign-in link without a valid admin.token: %v", r.consoleURL, err)
		return
	}
	fmt.Fprintf(os.Stderr, "\nSign in to the console as admin, once, within 15 minutes:\n  %s%s\n", r.consoleURL, path)
}
