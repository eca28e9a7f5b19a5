package setup

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/verify"
)

func setupCommand(a *cli.App) *cobra.Command {
	var o editFlags
	cmd := cli.Command("setup", cli.Args(0, 0), `Guard the servers in all of your own editors

It gets your organisation's policy, and then does what "assay config wrap
--global" does. It is safe to run again, also if you have no editor yet.`)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		a.Global = true
		v, err := a.Verifier()
		if err != nil {
			return err
		}
		if err := v.RefreshPolicies(cmd.Context()); err != nil {
			return err
		}
		policies, err := v.OrgPolicies()
		if err != nil {
			return err
		}
		for _, p := range policies {
			a.Out.Line("the policy of %s applies here (%s)", p.Origin, p.Digest)
		}
		namesGroups := slices.ContainsFunc(policies, func(p *verify.OrgPolicy) bool { return p.Access != nil })
		if namesGroups && v.SignIns().Person(cmd.Context()) == nil {
			defer cli.Notice(`hint: some servers are only for certain groups; run "assay signin" to use them`)
		}
		places, err := findPlaces(a, cmd, nil, o.editors)
		if err != nil {
			return err
		}
		if len(places) == 0 {
			return cli.PrintLine(a.Out, editReport{}, "%s, so there is nothing to guard yet", noFilesMessage(a))
		}
		return wrapPlaces(a, cmd, places, o, nil)
	}
	o.editors.define(cmd, "guard only the servers of this `editor`")
	o.define(a, cmd)
	a.ListingFlags(cmd.Flags())
	return cmd
}
