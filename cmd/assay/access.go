package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// accessFlags say who may call a registry, and how often. It wraps the command's PreRunE, to refuse
// bad settings before anything starts.
func (o *serveOptions) accessFlags(cmd *cobra.Command) {
	o.api.Rate = o.api.Rate.WithDefaults()
	signIn := &o.api.SignIn
	settings(cmd.Flags(), func(f *pflag.FlagSet) {
		f.BoolVar(&o.api.Private, "private", false, "require a token for reading and pushing too")
		f.StringVar(&signIn.Issuer, "oidc-issuer", "", "also take bearer tokens from the OpenID Connect issuer at this `URL`")
		f.StringVar(&signIn.Audience, "oidc-audience", "", "the `audience` that those tokens must name, for this deployment alone")
		f.StringVar(&signIn.GroupsClaim, "oidc-groups-claim", "", "the `claim` that lists a person's groups (default: groups)")
		f.StringVar(&signIn.NameClaim, "oidc-name-claim", "", "the `claim` by which people are known (default: a verified email)")
		f.StringSliceVar(&signIn.Readers, "oidc-reader-groups", nil, "`groups` with the role reader, separated by commas")
		f.StringSliceVar(&signIn.Reviewers, "oidc-reviewer-groups", nil, "`groups` with the role reviewer")
		f.StringSliceVar(&signIn.Admins, "oidc-admin-groups", nil, "`groups` with the role admin")
		f.Var((*positive)(&o.api.Rate.Burst), "rate-burst", "pushes and requests to enrol that one address may send at once")
		f.Var((*positive)(&o.api.Rate.PerSecond), "rate-per-second", "how many it may send each second after that")
	})
	next := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if err := signIn.Check(); err != nil {
			return usage(cmd, "%v", err)
		}
		if next == nil {
			return nil
		}
		return next(cmd, args)
	}
}
