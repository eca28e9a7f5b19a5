package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/web"
)

type consoleOptions = web.Options

// consoleFlags wraps the command's PreRunE, to refuse bad settings before anything starts.
func (o *serveOptions) consoleFlags(cmd *cobra.Command) {
	settings(cmd.Flags(), func(f *pflag.FlagSet) {
		f.StringVar(&o.console.URL, "console-url", "", "the `URL` at which browsers reach this registry; the console needs it for OIDC")
		f.StringVar(&o.console.ClientSecret, "oidc-client-secret", "", "the console's `secret` at the issuer, if it has one; prefer ASSAY_OIDC_CLIENT_SECRET")
		f.StringSliceVar(&o.console.Scopes, "oidc-scopes", nil, "`scopes` that the console asks for beside openid and email")
	})
	next := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		o.console.API = o.api
		if err := o.console.Check(); err != nil {
			return usage(cmd, "%v", err)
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

// offer prints a link only on a terminal, since whoever reads a log could otherwise become an admin.
func (l signInLinks) offer(ctx context.Context) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return
	}
	var path string
	token, err := readToken(l.tokenFile)
	if err == nil {
		path, err = l.console.SignInLink(ctx, token)
	}
	if err != nil {
		fmt.Fprint(os.Stderr, safeLine("The console is at %s/. There is no sign-in link without a valid admin.token: %v", l.url, err))
		return
	}
	fmt.Fprintf(os.Stderr, "\nSign in to the console as admin, once, within 15 minutes:\n  %s%s\n", l.url, path)
}
