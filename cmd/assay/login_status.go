package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/oauth"
)

func (a *app) listLogins() error {
	v, err := a.verifier()
	if err != nil {
		return err
	}
	logins, err := v.Logins().List()
	return cmp.Or(a.showLogins(logins...), err)
}

func (a *app) showLogin(v *verify.Verifier, pin lock.Pin) error {
	login, err := v.LoginStatus(pin)
	if err != nil {
		return hinted{err, "a new login replaces it"}
	}
	return failIf(!login.Usable(), a.showLogins(login))
}

func (a *app) showLogins(logins ...oauth.Status) error {
	type report struct {
		Logins []oauth.Status `json:"logins"`
	}
	return result(a.out, report{logins}, func() {
		if len(logins) == 0 {
			a.out.line("there are no logins")
			return
		}
		rows := [][]string{{"SERVER", "LOGIN", "ISSUER", "SCOPES"}}
		for _, l := range logins {
			rows = append(rows, []string{l.URL, string(l.State), l.Issuer, strings.Join(l.Scopes, " ")})
		}
		a.out.table(rows...)
	})
}

func (a *app) logout() *cobra.Command {
	var url string
	cmd := &cobra.Command{
		Use:   "logout (NAME | --url URL)",
		Short: "Delete a server's login, and have its tokens revoked",
		Args:  count(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// This needs no decision: the pin only says which login, and the server is not contacted.
			v, pin, err := a.loginSubject(cmd, url, args)
			if err != nil {
				return err
			}
			target, err := lock.Launch{URL: pin.Launch.URL}.TargetIn(a.withEntryEnv(v, pin).Env(), "")
			if err != nil {
				return err
			}
			out, err := v.Logins().Logout(cmd.Context(), target.URL)
			if err != nil {
				return err
			}
			return result(a.out, out, func() {
				switch {
				case !out.Found:
					a.out.line("there was no login to %s", pin.Launch.URL)
				case out.Revoked:
					a.out.line("logged out of %s, and its tokens are revoked", pin.Launch.URL)
				default:
					a.out.line("logged out of %s; its tokens are deleted, but not revoked: %s", pin.Launch.URL, out.Reason)
				}
			})
		},
	}
	cmd.Flags().StringVar(&url, "url", "", "the server's `URL`, in place of a pin's name")
	a.lockFlag(cmd.Flags())
	return cmd
}
