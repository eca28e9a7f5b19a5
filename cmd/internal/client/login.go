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
	// loginWait limits the wait for the user to sign in, and statusWait the wait for a fresh status.
	loginWait  = 5 * time.Minute
	statusWait = 10 * time.Second
)

func loginCommand(a *cli.App) *cobra.Command {
	var o oauth.LoginOptions
	var url string
	var status, noBrowser bool
	cmd := cli.Command("login (NAME | --url URL | --status)", cli.Args(0, 1), `Log in to a remote server with OAuth

Afterwards, the commands capture, pin, verify and guard send the token to that
server's URL, and renew it when it expires.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if status && url == "" && len(args) == 0 {
			return listLogins(a)
		}
		v, pin, err := pinForLogin(a, cmd, url, args)
		if err != nil {
			return err
		}
		if status {
			login, err := v.LoginStatus(pin)
			if err != nil {
				return cli.WithHint(err, "log in again to replace it")
			}
			return cli.FailIf(!login.Usable(), showLogins(a.Out, login))
		}
		target, err := loginTarget(cmd.Context(), v, pin)
		if err != nil {
			return err
		}
		o.Label, o.Header = pin.Launch.URL, target.Header
		o.Visit = func(page, issuer string, scopes []string) {
			access := cmp.Or(strings.Join(scopes, ", "), "its default scopes")
			cli.Notice("%s asks you to sign in with %s, for %s.", o.Label, issuer, access)
			cli.ShowLoginPage(page, !noBrowser)
		}
		ctx, cancel := context.WithTimeoutCause(cmd.Context(), loginWait, fmt.Errorf("%s have passed", loginWait))
		defer cancel()
		login, err := v.Logins().Login(ctx, target.URL, o)
		if errors.Is(err, oauth.ErrUnreachable) {
			return cli.Exit(cli.Undecided, err)
		} else if err != nil {
			return cli.Exit(cli.Failed, err)
		}
		return cli.PrintLine(a.Out, login, "logged in to %s", login.URL)
	}
	f := cmd.Flags()
	f.StringVar(&url, "url", "", "`URL` of a server that is not pinned yet")
	f.BoolVar(&status, "status", false, "only show the server's login, or all logins if no server is named")
	f.StringVar(&o.Redirect, "redirect-url", "",
		"loopback redirect `URL` of the client (default: /callback on 127.0.0.1, at a free port)")
	cli.LoginFlags(f, &o)
	cli.DefineSettings(f, func(f *pflag.FlagSet) {
		f.BoolVar(&noBrowser, "no-browser", false, "print the address of the sign-in page without opening it")
	})
	a.LockFlags(f)
	a.StatusFlags(f)
	return cmd
}

// pinForLogin returns the named pin, or for a URL a pin that has only that URL.
// The verifier fills in the pin's placeholders as its editor would.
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
	pin := pins[0]
	if pin.Launch.URL == "" {
		return nil, pin, cli.WithHint(fmt.Errorf("%s is not pinned with a URL, so it has no login", pin.Name),
			"a server that runs as a command takes its credentials from the environment: pin it with --env NAME")
	}
	if len(pin.Launch.Variables()) > 0 {
		servers, _ := editors.List(".", v.Home())
		v = v.WithVariables(setup.EntryEnv(a, v, servers, pin).Values)
	}
	return v, pin, nil
}

// loginTarget verifies the pin first, so that a lockfile alone cannot send anyone to a sign-in page.
func loginTarget(ctx context.Context, v *verify.Verifier, pin lock.Pin) (capture.Target, error) {
	if pin.Name == "" {
		return pin.Launch.TargetIn(lock.Environment{}, "")
	}
	w, err := v.Watch(pin)
	if err != nil {
		return capture.Target{}, err
	}
	// A login can expire while the registry is down, so this falls back to the last status, as a guard does.
	notes, refusal := w.Check(ctx, statusWait)
	if refusal != nil {
		return capture.Target{}, refusal
	}
	for _, note := range notes {
		cli.Warn(note.Message)
	}
	target, err := w.Target(nil, false)
	if err == nil && target.Header.Get("Authorization") != "" {
		err = fmt.Errorf("the pin of %s has an Authorization header of its own, so a login would not be used", pin.Name)
		return target, cli.WithHint(err, "pin it again with --url and without that header")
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

func showLogins(out *cli.Output, logins ...oauth.Status) error {
	type report struct {
		Logins []oauth.Status `json:"logins"`
	}
	if len(logins) == 0 {
		return cli.PrintLine(out, report{}, "there are no logins")
	}
	rows := [][]string{{"SERVER", "LOGIN", "ISSUER", "SCOPES"}}
	for _, l := range logins {
		rows = append(rows, []string{l.URL, string(l.State), l.Issuer, strings.Join(l.Scopes, " ")})
	}
	return cli.Print(out, report{logins}, func() { out.Table(rows...) })
}

func logoutCommand(a *cli.App) *cobra.Command {
	var url string
	cmd := cli.Command("logout (NAME | --url URL)", cli.Args(0, 1), "Delete a server's login and revoke its tokens")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// The pin is not verified, because it only selects a login. The server is not contacted.
		v, pin, err := pinForLogin(a, cmd, url, args)
		if err != nil {
			return err
		}
		target, err := lock.Launch{URL: pin.Launch.URL}.TargetIn(v.Env(), "")
		if err != nil {
			return err
		}
		logout, err := v.Logins().Logout(cmd.Context(), target.URL)
		switch {
		case err != nil:
			return err
		case !logout.Found:
			return cli.PrintLine(a.Out, logout, "there was no login to %s", pin.Launch.URL)
		case logout.Revoked:
			return cli.PrintLine(a.Out, logout, "logged out of %s, and its tokens are revoked", pin.Launch.URL)
		}
		return cli.PrintLine(a.Out, logout, "logged out of %s; its tokens are deleted, but not revoked: %s",
			pin.Launch.URL, logout.Reason)
	}
	cmd.Flags().StringVar(&url, "url", "", "`URL` of the server, instead of the name of a pin")
	a.LockFlags(cmd.Flags())
	return cmd
}
