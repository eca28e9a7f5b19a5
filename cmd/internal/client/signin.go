package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify/oauth"
)

func signInCommand(a *cli.App) *cobra.Command {
	var status, noBrowser bool
	var redirect string
	cmd := cli.Command("signin", cli.Args(0, 0), `Sign in to the registry with your organisation's account

Afterwards, Assay sends your token to that registry unless ASSAY_TOKEN is set,
and renews it when it expires. Guards then know your name and your groups.
To log in to an MCP server instead, use "assay login".`)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		v, err := a.Verifier()
		if err != nil {
			return err
		}
		if status {
			person := v.SignIns().Person(cmd.Context())
			if person == nil {
				return cli.WithHint(cli.Exitf(cli.Failed, "you are not signed in"), `run "assay signin"`)
			}
			return showPerson(a.Out, *person)
		}
		ctx, cancel := context.WithTimeoutCause(cmd.Context(), loginWait, fmt.Errorf("%s have passed", loginWait))
		defer cancel()
		person, err := v.SignIns().SignIn(ctx, redirect, func(page string) { cli.ShowLoginPage(page, !noBrowser) })
		switch {
		case err == nil:
			return showPerson(a.Out, person)
		case errors.Is(err, oauth.ErrUnreachable), cli.StatusOf(err) == cli.Undecided:
			return cli.Exit(cli.Undecided, err)
		}
		return cli.WithHint(cli.Exit(cli.Failed, err), "")
	}
	cmd.Flags().BoolVar(&status, "status", false, "only show who is signed in")
	cli.DefineSettings(cmd.Flags(), func(f *pflag.FlagSet) {
		f.StringVar(&redirect, "signin-redirect-url", "",
			"loopback redirect `URL`, for the issuer (default: /callback on 127.0.0.1, at a free port)")
		f.BoolVar(&noBrowser, "no-browser", false, "print the address of the sign-in page without opening it")
	})
	return cmd
}

func showPerson(out *cli.Output, p ledger.Person) error {
	if p.GroupsError != "" {
		cli.Warn("your groups are not known, so conditions on them deny: " + p.GroupsError)
	}
	groups := cmp.Or(strings.Join(p.Groups, ", "), "none")
	return cli.PrintLine(out, p, "signed in to %s as %s; groups: %s", p.Origin, p.Name, groups)
}

func signOutCommand(a *cli.App) *cobra.Command {
	type result struct {
		SignedOut bool `json:"signedOut"`
	}
	cmd := cli.Command("signout", cli.Args(0, 0), `Remove the tokens that "assay signin" has stored`)
	cmd.RunE = func(*cobra.Command, []string) error {
		v, err := a.Verifier()
		if err == nil {
			err = v.SignIns().SignOut()
		}
		if err != nil {
			return err
		}
		return cli.PrintLine(a.Out, result{true}, "signed out")
	}
	return cmd
}
