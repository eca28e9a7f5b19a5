package admin

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/policy"
)

func orgCommand(a *cli.App) *cobra.Command {
	return cli.Group("org", "Apply and show the policy that holds on every machine",
		orgApplyCommand(a), orgShowCommand(a))
}

func orgApplyCommand(a *cli.App) *cobra.Command {
	var request model.PolicyRequest
	cmd := cli.Command("apply FILE", cli.Args(1, 1), `Put the organisation's policy into the ledger

Running guards and gateways apply it within seconds, and users cannot turn it
off. Every section is optional.

  calls:                      # a policy file, as for "assay policy test"
    rules:
      - {name: no-deletes, tools: ["delete_*"], action: deny}
      - {name: no-drops, tools: ["drop_*"], action: deny, mode: observe}
  access:                     # only these groups may use these servers
    - {servers: [com.acme/payroll], groups: [finance]}
  trust: {max_age: 3d, allow_unsigned: false}
  review: {approvers: 2}
  collector: {url: "https://otel.acme.example:4318"}
  checkIn: true               # machines report what they run
  selfService: true           # signed launches need no "assay allow"`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		org, err := cli.ParseFile(args[0], cli.MaxSmallFile, func(data []byte) (*verify.OrgPolicy, error) {
			org, _, err := policy.ParseOrg(data)
			return org, err
		})
		if err != nil {
			return err
		}
		request.Text = org.Text
		c, err := a.Client()
		if err != nil {
			return err
		}
		change, err := c.Org().ApplyPolicy(cmd.Context(), request)
		if err != nil {
			return err
		}
		for _, warning := range change.Warnings {
			cli.Warn(warning)
		}
		// The admin's own machine gets the policy at once, so that they can try it.
		if v, err := a.Verifier(); err == nil && !request.DryRun {
			_ = v.RefreshPolicies(cmd.Context())
		}
		return cli.Print(a.Out, change, func() { showPolicyChange(a.Out, change, request.DryRun) })
	}
	cmd.Flags().StringVar(&request.Reason, "reason", "", reasonHelp)
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, dryRunHelp)
	return cmd
}

func showPolicyChange(out *cli.Output, change model.PolicyChange, dryRun bool) {
	showLines(out, change.Diff())
	switch {
	case !change.Changed:
		out.Line("nothing to change: the policy is %s already", change.Digest)
	case dryRun:
		out.Line("nothing was changed; the policy would be %s", change.Digest)
	default:
		out.Line("the policy is now %s, in ledger entry %d", change.Digest, change.Entry)
	}
}

// showLines prints a text with its indentation, and with its invisible characters spelled out.
func showLines(out *cli.Output, text string) {
	for line := range strings.Lines(text) {
		out.Line("%s", strings.TrimRight(line, "\r\n"))
	}
}

type policyReport struct {
	model.OrgPolicy
	// Machines is empty unless machines check in and the caller may see the fleet.
	Machines []model.PolicyCount `json:"machines,omitempty"`
}

func orgShowCommand(a *cli.App) *cobra.Command {
	cmd := cli.Command("show", cli.Args(0, 0), `Show the organisation's policy

If machines check in and you are a reader, it also shows how many of them have
each version.`)
	cmd.RunE = withClient(a, func(ctx context.Context, c client.Client) (err error) {
		var report policyReport
		if report.OrgPolicy, err = c.Org().Policy(ctx); err != nil {
			return err
		}
		if report.Digest == "" {
			return cli.PrintLine(a.Out, report, `there is no policy; an admin sets one with "assay org apply FILE"`)
		}
		if c.Token != "" {
			if report.Machines, err = c.Org().FleetPolicies(ctx); err != nil {
				cli.Warn("the machines were not counted: " + err.Error())
			}
		}
		return cli.Print(a.Out, report, func() { showPolicy(a.Out, report) })
	})
	return cmd
}

// showPolicy prints everything but the policy itself as comments, so that the output is a valid policy.
func showPolicy(out *cli.Output, r policyReport) {
	out.Line("# %s, applied by %s at %s", r.Digest, r.Actor, cli.FormatTime(r.Time))
	for _, count := range r.Machines {
		version := count.Policy.String()
		if count.Policy.IsZero() {
			version = "no policy"
		} else if version == r.Digest {
			version = "this version"
		}
		out.Line("# %s with %s", cli.Plural(count.Machines, "machine"), version)
	}
	showLines(out, r.Text)
}
