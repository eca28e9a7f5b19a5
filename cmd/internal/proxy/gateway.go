package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/assay-mcp/assay/verify/oauth"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/api/gateway"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/service"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/outbound"
)

const idleTimeout = time.Minute

// By default Go lets a heap double, which a gateway that holds large results or many sessions cannot afford.
var gatewayGCBudget = service.GCBudget{Bytes: 8 << 20, MinLive: 8 << 20, MinPercent: 10, Interval: time.Second / 4}

type gatewayFlags struct {
	gateway.Options
	service                  service.Flags
	shared                   sharedFlags
	listen, loginCredentials string
	maxCatalog               int
	aliases, sharedServers   []string
}

func gatewayCommand(a *cli.App) *cobra.Command {
	var o gatewayFlags
	cmd := cli.Command("gateway --listen HOST:PORT [--catalog] [--policy FILE]", cli.Args(0, 0),
		`Serve all pinned servers at one endpoint, each behind its guard

Clients connect to /mcp, and see each tool as SERVER.TOOL. Without --oidc-issuer,
every client uses the gateway's credentials, so the gateway listens only on a
loopback address. Changes of the lockfile and the policy need no restart.`)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		host, _, err := net.SplitHostPort(o.listen)
		if err != nil {
			return cli.UsageError(cmd, "--listen takes HOST:PORT, such as 127.0.0.1:8090")
		}
		if o.OIDC.Issuer == "" && !outbound.IsLoopback(host) {
			return cli.UsageError(cmd, "without --oidc-issuer and --oidc-audience, --listen takes a loopback address, "+
				"such as 127.0.0.1:8090, because anyone who reaches it can use the servers with your credentials")
		}
		return o.serve(cmd.Context(), a)
	}
	// This is not a setting, because ASSAY_LISTEN is meant for the registry.
	cmd.Flags().StringVar(&o.listen, "listen", "127.0.0.1:8090", "serve Streamable HTTP at /mcp on this `address`")
	// This is not a setting, because a stray variable must not start servers that nobody has pinned.
	cmd.Flags().BoolVar(&o.Catalog, "catalog", false,
		"also serve the registry's approved servers, as the organisation's policy gives them to each group")
	cli.DefineSettings(cmd.Flags(), o.defineSettings)
	o.service.Define(cmd.Flags())
	o.shared.define(a, cmd.Flags(), &o.Guard)
	return cmd
}

func (o *gatewayFlags) defineSettings(f *pflag.FlagSet) {
	oidc := &o.OIDC
	f.Var(cli.TextFlag("form", &o.ToolNames), "tool-names",
		"dotted, as in notes.search, or portable, as in notes__search and at most 64 characters (default dotted)")
	f.StringSliceVar(&o.sharedServers, "shared", nil,
		"`name` of a server that all callers use with the gateway's own credentials and data")
	f.StringSliceVar(&o.NotSecret, "not-secret", nil,
		"`variable` that holds no credential, so that a pin which passes it needs no --shared")
	f.StringVar(&oidc.PublicURL, "public-url", "", "`URL` of /mcp that clients are given, behind a proxy")
	f.StringVar(&oidc.Scopes, "oidc-scopes", "", "`scopes` that clients should ask the issuer for")
	f.StringSliceVar(&o.aliases, "alias", nil, "`NAME=PREFIX` sets the prefix of a server's tool names")
	f.StringVar(&oidc.Issuer, "oidc-issuer", "", "accept bearer tokens from the OIDC issuer at this `URL`")
	f.StringVar(&oidc.Audience, "oidc-audience", "", "`audience` that OIDC tokens must name; use it for nothing else")
	f.StringVar(&oidc.GroupsClaim, "oidc-groups-claim", "", "`claim` with a caller's groups (default: groups)")
	f.StringVar(&oidc.NameClaim, "oidc-name-claim", "", "`claim` naming a caller (default: a verified email)")
	f.StringVar(&o.Logins.Key, "login-key", "",
		"`secret` that encrypts each caller's logins to OAuth servers; prefer ASSAY_LOGIN_KEY")
	f.StringVar(&o.Logins.ClientID, "oidc-client-id", "",
		"`id` with which a browser signs in at the issuer before a login (default: the audience)")
	f.StringVar(&o.Logins.ClientSecret, "oidc-client-secret", "",
		"`secret` of --oidc-client-id; prefer ASSAY_OIDC_CLIENT_SECRET")
	f.StringVar(&o.loginCredentials, "login-credentials", "",
		"`text` with each server's name and the flags of \"assay login\" that its issuer needs")
	f.StringSliceVar(&o.Origins, "allow-origin", nil, "`origin` of a web page that may call the gateway")
	f.StringVar(&o.DatabaseURL, "database-url", "", "`URL` of a Postgres that several gateways share")
	f.Var((*cli.Positive)(&o.MaxConnections), "max-connections",
		"limit on server processes and sessions (default 256 processes or 8 for each pin, and 16384 sessions)")
	f.Var((*cli.Positive)(&o.RequestsPerSecond), "requests-per-second",
		"limit for each caller (default 100 with OIDC, otherwise no limit)")
	f.Var((*cli.Positive)(&o.maxCatalog), "max-catalog-servers", "limit on servers from --catalog (default 200)")
}

func (o *gatewayFlags) newGateway(ctx context.Context, a *cli.App, source *pinSource) (_ *gateway.Gateway, err error) {
	if o.Policy, err = o.shared.startPolicy(ctx, a); err != nil {
		return nil, err
	}
	o.Aliases = map[manifest.Name]string{}
	for _, pair := range o.aliases {
		text, alias, ok := strings.Cut(pair, "=")
		name := manifest.Name(cli.LocalName(text))
		if _, twice := o.Aliases[name]; !ok || twice {
			const form = "--alias takes NAME=PREFIX once for a server, such as com.acme/notes=acme"
			return nil, fmt.Errorf("%s, and not %.80q", form, pair)
		}
		o.Aliases[name] = alias
	}
	for _, name := range o.sharedServers {
		o.Shared = append(o.Shared, manifest.Name(cli.LocalName(strings.TrimSpace(name))))
	}
	for i, name := range o.NotSecret {
		o.NotSecret[i] = strings.TrimSpace(name)
	}
	if o.Logins.Clients, err = parseLoginCredentials(o.loginCredentials); err != nil {
		return nil, err
	}
	v, pins, err := source.first(ctx, o.Catalog)
	if err != nil {
		return nil, err
	}
	g, err := gateway.New(ctx, v, pins, o.Options)
	if errors.Is(err, gateway.ErrDatabase) {
		err = cli.WithHint(cli.Exit(cli.Undecided, err), "check --database-url, and that Postgres is up")
	}
	return g, err
}

// parseLoginCredentials reads the names of servers, each followed by its flags. Its error does not repeat the text,
// which may hold a secret.
func parseLoginCredentials(text string) (map[manifest.Name]oauth.LoginOptions, error) {
	clients := map[manifest.Name]oauth.LoginOptions{}
	for words := strings.Fields(text); len(words) > 0; {
		var o oauth.LoginOptions
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags.SetOutput(io.Discard)
		flags.SetInterspersed(false)
		cli.LoginFlags(flags, &o)
		name := manifest.Name(strings.ToLower(cli.LocalName(words[0])))
		if _, twice := clients[name]; twice || flags.Parse(words[1:]) != nil || flags.NFlag() == 0 {
			return nil, errors.New("login-credentials takes each server's name once, followed by some of " +
				"--client-id, --client-secret, --issuer, --scope, --assume-pkce and --omit-resource")
		}
		if o.ClientSecret != "" && (o.ClientID == "" || o.Issuer == "") {
			return nil, errors.New("in login-credentials, --client-secret needs --client-id, " +
				"and the --issuer to which the secret may be sent")
		}
		clients[name], words = o, flags.Args()
	}
	return clients, nil
}

func (o *gatewayFlags) serve(ctx context.Context, a *cli.App) error {
	cli.QueueStderr()
	go gatewayGCBudget.Maintain(ctx)
	if err := o.service.LoadTLS(); err != nil {
		return err
	}
	o.Guard.Notice = func(text string) { cli.Notice("assay gateway: %s", text) }
	flush, err := o.shared.complete(a, &o.Guard)
	if err != nil {
		return err
	}
	defer flush()
	defer startCheckIns(a, &o.Guard, true).Close()
	source := &pinSource{
		app: a, notice: o.Guard.Notice, interval: cmp.Or(o.Guard.Interval, catalogInterval), maxCatalog: o.maxCatalog,
	}
	g, err := o.newGateway(ctx, a, source)
	if err != nil {
		return err
	}
	defer g.Close()
	listener, scheme, err := o.service.Listen(o.listen)
	if err != nil {
		return err
	}
	watching, stopWatching := context.WithCancel(ctx)
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer stopWatching()
	watchers.Go(func() { source.watch(watching, g) })
	watchers.Go(func() { o.watchPolicy(watching, a, g) })
	if o.ToolNames == "" {
		o.Guard.Notice("Claude Desktop and Cursor reject tool names with a dot; for them, give --tool-names portable")
	}
	server := &http.Server{Handler: g, IdleTimeout: idleTimeout, ErrorLog: log.New(cli.Stderr, "assay gateway: ", 0)}
	server.RegisterOnShutdown(g.Drain)
	return service.Serve(ctx, server, listener, o.service.DrainTimeout(), printAndWait(func() error {
		return showGateway(a.Out, scheme+listener.Addr().String()+"/mcp", o.ToolNames, g.Servers())
	}))
}

func showGateway(out *cli.Output, url string, names gateway.ToolNames, servers []gateway.Server) error {
	type listening struct {
		URL     string           `json:"url"`
		Servers []gateway.Server `json:"servers"`
	}
	return cli.Print(out, listening{url, servers}, func() {
		out.Line("serving %s at %s", cli.Plural(len(servers), "server"), url)
		var rows [][]string
		for _, s := range servers {
			row := []string{"  " + s.Prefix + names.Separator() + "*", string(s.Name)}
			if s.Refused != "" {
				row = append(row, "refused")
			}
			rows = append(rows, row)
		}
		out.Table(rows...)
	})
}
