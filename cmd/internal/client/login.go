package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/setup"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/oauth"
)

const (
	loginWait      = 5 * time.Minute
	statusWait     = 10 * time.Second
	loginAllowFlag = "login-allow"
	loginAllowHelp = "private `ranges` to which a server may send an OAuth login, such as 10.20.0.0/16, or \"proxy\"; replaces the list"
)

func loginCommand(a *cli.App) *cobra.Command {
	var o oauth.LoginOptions
	var url string
	var status, noBrowser bool
	cmd := &cobra.Command{
		Use:   "login (NAME | --url URL | --status)",
		Short: "Log in to a remote server with OAuth",
		Long:  "Capture, pin, verify and guard then send the token to that URL, and renew it.",
		Args:  cli.Args(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if status && url == "" && len(args) == 0 {
				return listLogins(a)
			}
			v, pin, err := pinForLogin(a, cmd, url, args)
			if err != nil {
				return err
			}
			v = withEntryEnv(a, v, pin)
			if status {
				return showLogin(a.Out, v, pin)
			}
			target, err := loginTarget(cmd.Context(), v, pin)
			if err != nil {
				return err
			}
			o.Label, o.Header = pin.Launch.URL, target.Header
			o.Visit = func(page, issuer string, scopes []string) {
				cli.Notice("%s asks you to sign in with %s, for %s.", o.Label, issuer, cmp.Or(strings.Join(scopes, ", "), "its default scopes"))
				if cli.Notice("To go on, log in at %s", page); !noBrowser {
					cli.OpenBrowser(page)
				}
			}
			ctx, cancel := context.WithTimeoutCause(cmd.Context(), loginWait, fmt.Errorf("%s have passed", loginWait))
			defer cancel()
			login, err := v.Logins().Login(ctx, target.URL, o)
			if errors.Is(err, oauth.ErrUnreachable) {
				return cli.Exit(cli.Undecided, err)
			} else if err != nil {
				return cli.Exit(cli.Failed, err)
			}
			return cli.Print(a.Out, login, func() { a.Out.Line("logged in to %s", login.URL) })
		},
	}
	f := cmd.Flags()
	f.StringVar(&url, "url", "", "the `URL` of a server that is not pinned yet")
	f.BoolVar(&status, "status", false, "only show the login, or all of them")
	f.StringVar(&o.ClientID, "client-id", "", "the `id` of a client that is registered already, or the URL of its metadata document")
	f.StringVar(&o.Issuer, "issuer", "", "the authorization server's `URL`, which the server must name too; required with a secret")
	f.StringVar(&o.Redirect, "redirect-url", "", "the client's redirect `URL`, on loopback (default: /callback on 127.0.0.1, at a free port)")
	f.StringSliceVar(&o.Scopes, "scope", nil, "`scopes` to ask for, in place of those that the server names")
	cli.DefineSettings(f, func(f *pflag.FlagSet) {
		f.StringVar(&o.ClientSecret, "client-secret", "", "the `secret` of --client-id; prefer ASSAY_CLIENT_SECRET, which other users cannot see")
		f.BoolVar(&noBrowser, "no-browser", false, "only print the sign-in page's address")
	})
	a.LockFlag(f)
	a.StatusFlags(f)
	return cmd
}

// pinForLogin returns the named pin, or for a URL a pin that has only that.
func pinForLogin(a *cli.App, cmd *cobra.Command, url string, args []string) (*verify.Verifier, lock.Pin, error) {
	if (url == "") == (len(args) == 0) {
		return nil, lock.Pin{}, cli.UsageError(cmd, "give either the name of a pin or --url URL")
	}
	if url == "" && strings.Contains(args[0], "://") {
		url = args[0]
	}
	if url != "" {
		launch := lock.Launch{URL: url}
		v, err := a.Verifier()
		return v, lock.Pin{Launch: launch}, cmp.Or(err, launch.Check(), launch.RefuseSecrets())
	}
	v, pins, err := a.Pins(args)
	if err != nil {
		return nil, lock.Pin{}, err
	}
	if pins[0].Launch.URL == "" {
		return nil, lock.Pin{}, cli.WithHint(fmt.Errorf("%s is not pinned with a URL, so it has no login", pins[0].Name), "a server that runs as a command takes its credentials from the environment: pin it with --env NAME")
	}
	return v, pins[0], nil
}

// withEntryEnv returns a Verifier that fills in the pin's placeholders as its editor would.
func withEntryEnv(a *cli.App, v *verify.Verifier, pin lock.Pin) *verify.Verifier {
	var servers []*editors.Server
	if pin.Name != "" && len(pin.Launch.Variables()) > 0 {
		servers, _ = editors.List(".", v.Home())
	}
	return v.WithVariables(setup.EntryEnv(a, v, servers, pin).Values)
}

// loginTarget makes the decision first: a lockfile's word alone must not send anyone to a sign-in page.
func loginTarget(ctx context.Context, v *verify.Verifier, pin lock.Pin) (capture.Target, error) {
	if pin.Name == "" {
		return pin.Launch.TargetIn(lock.Environment{}, "")
	}
	w, err := v.Watch(pin)
	if err != nil {
		return capture.Target{}, err
	}
	// As a guard does, it goes on from the last status: logins also end while the registry is away.
	notes, refusal := w.Check(ctx, statusWait)
	if refusal != nil {
		return capture.Target{}, refusal
	}
	for _, note := range notes {
		cli.Warn(note.Message)
	}
	target, err := w.Target(nil, false)
	if err == nil && target.Header.Get("Authorization") != "" {
		err = cli.WithHint(fmt.Errorf("the pin of %s has an Authorization header of its own, so a login would not be used", pin.Name), "pin it again with --url and without that header")
	}
	return target, err
}

func listLogins(a *cli.App) error {
	v, err := a.Verifier()
	if err != nil {
		return err
	}
	logins, err := v.Logins().List()
	return cmp.Or(showLogins(a.Out, logins...), err)
}

func showLogin(out *cli.Output, v *verify.Verifier, pin lock.Pin) error {
	login, err := v.LoginStatus(pin)
	if err != nil {
		return cli.WithHint(err, "a new login replaces it")
	}
	return cli.FailIf(!login.Usable(), showLogins(out, login))
}

func showLogins(out *cli.Output, logins ...oauth.Status) error {
	type report struct {
		Logins []oauth.Status `json:"logins"`
	}
	return cli.Print(out, report{logins}, func() {
		if len(logins) == 0 {
			out.Line("there are no logins")
			return
		}
		rows := [][]string{{"SERVER", "LOGIN", "ISSUER", "SCOPES"}}
		for _, l := range logins {
			rows = append(rows, []string{l.URL, string(l.State), l.Issuer, strings.Join(l.Scopes, " ")})
		}
		out.Table(rows...)
	})
}

func logoutCommand(a *cli.App) *cobra.Command {
	var url string
	cmd := &cobra.Command{
		Use:   "logout (NAME | --url URL)",
		Short: "Delete a server's login, and have its tokens revoked",
		Args:  cli.Args(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// This needs no decision: the pin only says which login, and the server is not contacted.
			v, pin, err := pinForLogin(a, cmd, url, args)
			if err != nil {
				return err
			}
			target, err := lock.Launch{URL: pin.Launch.URL}.TargetIn(withEntryEnv(a, v, pin).Env(), "")
			if err != nil {
				return err
			}
			out, err := v.Logins().Logout(cmd.Context(), target.URL)
			if err != nil {
				return err
			}
			return cli.Print(a.Out, out, func() {
				switch {
				case !out.Found:
					a.Out.Line("there was no login to %s", pin.Launch.URL)
				case out.Revoked:
					a.Out.Line("logged out of %s, and its tokens are revoked", pin.Launch.URL)
				default:
					a.Out.Line("logged out of %s; its tokens are deleted, but not revoked: %s", pin.Launch.URL, out.Reason)
				}
			})
		},
	}
	cmd.Flags().StringVar(&url, "url", "", "the server's `URL`, in place of a pin's name")
	a.LockFlag(cmd.Flags())
	return cmd
}
