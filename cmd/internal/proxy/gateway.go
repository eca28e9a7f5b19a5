package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/api/gateway"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/service"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/outbound"
)

type gatewayFlags struct {
	gateway.Options
	service.Flags
	sharedFlags
	listen  string
	aliases []string
}

func gatewayCommand(a *cli.App) *cobra.Command {
	var o gatewayFlags
	cmd := &cobra.Command{
		Use:   "gateway --listen HOST:PORT [--policy FILE]",
		Short: "Serve all pinned servers at one endpoint, each behind its guard",
		Long: `Clients connect to /mcp, and see each tool as SERVER.TOOL. Whoever is let in uses the servers
with the gateway's credentials, so without --oidc-issuer it listens on loopback only.`,
		Args: cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			host, _, err := net.SplitHostPort(o.listen)
			if err != nil {
				return cli.UsageError(cmd, "--listen takes HOST:PORT, such as 127.0.0.1:8090")
			}
			if o.OIDC.Issuer == "" && !outbound.IsLoopback(host) {
				return cli.UsageError(cmd, "without --oidc-issuer and --oidc-audience, --listen takes a loopback address, such as 127.0.0.1:8090: whoever reaches the gateway uses the servers with your credentials")
			}
			return runGateway(cmd.Context(), a, o)
		},
	}
	// Not a setting: ASSAY_LISTEN is the registry's.
	cmd.Flags().StringVar(&o.listen, "listen", "127.0.0.1:8090", "serve Streamable HTTP at /mcp on this `address`")
	cli.DefineSettings(cmd.Flags(), func(f *pflag.FlagSet) {
		f.StringSliceVar(&o.aliases, "alias", nil, "`NAME=PREFIX`: what stands before a server's tools")
		f.StringVar(&o.OIDC.Issuer, "oidc-issuer", "", "take bearer tokens from the OpenID Connect issuer at this `URL`")
		f.StringVar(&o.OIDC.Audience, "oidc-audience", "", "the `audience` that those tokens must name, for this gateway alone")
		f.StringVar(&o.OIDC.GroupsClaim, "oidc-groups-claim", "", "the `claim` that lists a principal's groups (default: groups)")
		f.StringVar(&o.OIDC.NameClaim, "oidc-name-claim", "", "the `claim` by which principals are known (default: a verified email)")
		f.StringSliceVar(&o.Origins, "allow-origin", nil, "`origin` of a web page that may call")
		f.StringVar(&o.DatabaseURL, "database-url", "", "the Postgres `URL` that several instances share")
		f.Var((*cli.Positive)(&o.MaxConnections), "max-connections", "limit on the servers' processes and sessions (default 256, or 8 for each pin)")
		f.Var((*cli.Positive)(&o.RequestsPerSecond), "requests-per-second", "limit for each principal (default 100 with OIDC, else none)")
		f.StringVar(&o.TLSCert, "tls-cert", "", "serve HTTPS with this certificate `file`, which is read again when it changes")
		f.StringVar(&o.TLSKey, "tls-key", "", "the certificate's private key `file`")
		f.Var(cli.TextFlag("duration", &o.DrainTimeout), "drain-timeout", "how long calls may finish at shutdown (default 10s)")
	})
	defineSharedFlags(a, cmd.Flags(), &o.Guard, &o.sharedFlags)
	return cmd
}

func newGateway(ctx context.Context, a *cli.App, o gatewayFlags) (*gateway.Gateway, error) {
	var err error
	if o.Policy, err = o.policy.load(); err != nil {
		return nil, err
	}
	o.Aliases = map[manifest.Name]string{}
	for _, pair := range o.aliases {
		text, alias, ok := strings.Cut(pair, "=")
		name := manifest.Name(cli.LocalName(text))
		if _, twice := o.Aliases[name]; !ok || twice {
			return nil, fmt.Errorf("--alias takes NAME=PREFIX once for a server, such as com.acme/notes=acme, and not %.80q", pair)
		}
		o.Aliases[name] = alias
	}
	v, pins, err := a.Pins(nil)
	if err != nil {
		return nil, err
	}
	completeGuard(a, &o.Guard, o.sharedFlags)
	g, err := gateway.New(ctx, v, pins, o.Options)
	if errors.Is(err, gateway.ErrDatabase) {
		err = cli.Exit(cli.Undecided, cli.WithHint(err, "check --database-url, and that Postgres is up"))
	}
	return g, err
}

func runGateway(ctx context.Context, a *cli.App, o gatewayFlags) error {
	cli.QueueStderr()
	_, tlsConfig, err := o.Prepare()
	if err != nil {
		return err
	}
	o.Guard.Notice = func(text string) { cli.Notice("assay gateway: %s", text) }
	flush, err := o.collect(&o.Guard)
	if err != nil {
		return err
	}
	defer flush()
	g, err := newGateway(ctx, a, o)
	if err != nil {
		return err
	}
	defer g.Close()
	listener, scheme, err := service.Listen(o.listen, tlsConfig)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: g, ReadHeaderTimeout: service.HeaderTimeout, IdleTimeout: service.BodyTimeout,
		ErrorLog: log.New(cli.Stderr, "assay gateway: ", 0),
	}
	defer server.Close()
	server.RegisterOnShutdown(g.Drain)
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	show := func() error { return showGateway(a.Out, scheme+listener.Addr().String()+"/mcp", g.Servers()) }
	if err := cli.PrintUnlessEnded(ctx, show); err != nil {
		return err
	}
	select {
	case err := <-served:
		return cli.Exit(cli.Undecided, err)
	case <-ctx.Done():
	}
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), cmp.Or(time.Duration(o.DrainTimeout), service.DrainTimeout))
	defer cancel()
	_ = server.Shutdown(draining)
	return nil
}

func showGateway(out *cli.Output, url string, servers []gateway.Server) error {
	listening := struct {
		URL     string           `json:"url"`
		Servers []gateway.Server `json:"servers"`
	}{url, servers}
	return cli.Print(out, listening, func() {
		out.Line("serving %s at %s", cli.Plural(len(servers), "server"), url)
		var rows [][]string
		for _, s := range servers {
			row := []string{"  " + s.Prefix + ".*", string(s.Name)}
			if s.Refused != "" {
				row = append(row, "refused")
			}
			rows = append(rows, row)
		}
		out.Table(rows...)
	})
}
