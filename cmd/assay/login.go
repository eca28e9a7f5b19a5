package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/editors"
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

func (a *app) login() *cobra.Command {
	var o oauth.LoginOptions
	var url string
	var status, noBrowser bool
	cmd := &cobra.Command{
		Use:   "login (NAME | --url URL | --status)",
		Short: "Log in to a remote server with OAuth",
		Long:  "Capture, pin, verify and guard then send the token to that URL, and renew it.",
		Args:  count(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if status && url == "" && len(args) == 0 {
				return a.listLogins()
			}
			v, pin, err := a.loginSubject(cmd, url, args)
			if err != nil {
				return err
			}
			v = a.withEntryEnv(v, pin)
			if status {
				return a.showLogin(v, pin)
			}
			target, err := loginTarget(cmd.Context(), v, pin)
			if err != nil {
				return err
			}
			o.Label, o.Header = pin.Launch.URL, target.Header
			o.Visit = func(page, issuer string, scopes []string) {
				notice("%s asks you to sign in with %s, for %s.", o.Label, issuer, cmp.Or(strings.Join(scopes, ", "), "its default scopes"))
				if notice("To go on, log in at %s", page); !noBrowser {
					openBrowser(page)
				}
			}
			ctx, cancel := context.WithTimeoutCause(cmd.Context(), loginWait, fmt.Errorf("%s have passed", loginWait))
			defer cancel()
			login, err := v.Logins().Login(ctx, target.URL, o)
			if errors.Is(err, oauth.ErrUnreachable) {
				return exitError{undecided, err}
			} else if err != nil {
				return exitError{failed, err}
			}
			return result(a.out, login, func() { a.out.line("logged in to %s", login.URL) })
		},
	}
	f := cmd.Flags()
	f.StringVar(&url, "url", "", "the `URL` of a server that is not pinned yet")
	f.BoolVar(&status, "status", false, "only show the login, or all of them")
	f.StringVar(&o.ClientID, "client-id", "", "the `id` of a client that is registered already, or the URL of its metadata document")
	f.StringVar(&o.Issuer, "issuer", "", "the authorization server's `URL`, which the server must name too; required with a secret")
	f.StringVar(&o.Redirect, "redirect-url", "", "the client's redirect `URL`, on loopback (default: /callback on 127.0.0.1, at a free port)")
	f.StringSliceVar(&o.Scopes, "scope", nil, "`scopes` to ask for, in place of those that the server names")
	settings(f, func(f *pflag.FlagSet) {
		f.StringVar(&o.ClientSecret, "client-secret", "", "the `secret` of --client-id; prefer ASSAY_CLIENT_SECRET, which other users cannot see")
		f.BoolVar(&noBrowser, "no-browser", false, "only print the sign-in page's address")
	})
	a.lockFlag(f)
	a.statusFlags(f)
	return cmd
}

// loginSubject returns the named pin, or for a URL a pin that has only that.
func (a *app) loginSubject(cmd *cobra.Command, url string, args []string) (*verify.Verifier, lock.Pin, error) {
	if (url == "") == (len(args) == 0) {
		return nil, lock.Pin{}, usage(cmd, "give either the name of a pin or --url URL")
	}
	if url == "" && strings.Contains(args[0], "://") {
		url = args[0]
	}
	if url != "" {
		launch := lock.Launch{URL: url}
		v, err := a.verifier()
		return v, lock.Pin{Launch: launch}, cmp.Or(err, launch.Check(), launch.RefuseSecrets())
	}
	v, pins, err := a.pins(args)
	if err != nil {
		return nil, lock.Pin{}, err
	}
	if pins[0].Launch.URL == "" {
		return nil, lock.Pin{}, hinted{fmt.Errorf("%s is not pinned with a URL, so it has no login", pins[0].Name), "a server that runs as a command takes its credentials from the environment: pin it with --env NAME"}
	}
	return v, pins[0], nil
}

// withEntryEnv returns a Verifier that fills in the pin's placeholders as its editor would.
func (a *app) withEntryEnv(v *verify.Verifier, pin lock.Pin) *verify.Verifier {
	var servers []*editors.Server
	if pin.Name != "" && len(pin.Launch.Variables()) > 0 {
		servers, _ = editors.List(".", v.Home())
	}
	return v.WithVariables(a.entryEnv(v, servers, pin).Values)
}

// loginTarget makes the decision first: a lockfile's word alone must not send anyone to a sign-in page.
func loginTarget(ctx context.Context, v *verify.Verifier, pin lock.Pin) (capture.Target, error) {
	if pin.Name == "" {
		return pin.Launch.Target("")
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
		warn(note.Message)
	}
	target, err := w.Target(nil, false)
	if err == nil && target.Header.Get("Authorization") != "" {
		err = hinted{fmt.Errorf("the pin of %s has an Authorization header of its own, so a login would not be used", pin.Name), "pin it again with --url and without that header"}
	}
	return target, err
}

func setLoginAllow(cmd *cobra.Command, t *verify.Trust) error {
	texts, err := cmd.Flags().GetStringSlice(loginAllowFlag)
	if cmd.Flags().Changed(loginAllowFlag) {
		t.LoginAllow = nil
	}
	for _, text := range texts {
		var allowance oauth.Allowance
		err = cmp.Or(err, allowance.UnmarshalText([]byte(text)))
		t.LoginAllow = append(t.LoginAllow, allowance)
	}
	return err
}
