package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func showStates(out *cli.Output, list ...model.Release) {
	for _, r := range list {
		out.Line("%s is %s", r.Ref, r.State)
	}
}

func quarantineCommand(a *cli.App) *cobra.Command {
	return rulingCommand(a, ledger.ReleaseQuarantine, "quarantine NAME[@VERSION]", "Withdraw a release, or all of a name, until reinstated")
}

func reinstateCommand(a *cli.App) *cobra.Command {
	return rulingCommand(a, ledger.ReleaseReinstate, "reinstate NAME[@VERSION]", "End a quarantine")
}

func revokeCommand(a *cli.App) *cobra.Command {
	return rulingCommand(a, ledger.ReleaseRevoke, "revoke NAME[@VERSION]", "Withdraw a release, or all of a name, for good")
}

// A rulingReport is a [model.DecisionResult] as --json prints it.
type rulingReport struct {
	Releases []model.Release    `json:"releases"`
	Changed  []manifest.Version `json:"changed"`
	Followed []model.Release    `json:"followed"`
	Notes    []string           `json:"notes"`
}

func rulingCommand(a *cli.App, action ledger.Action, use, short string) *cobra.Command {
	var ruling model.Decision
	var yes bool
	cmd := &cobra.Command{Use: use + " --reason TEXT", Short: short, Args: cli.Args(1, 1)}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if ruling.Ref, err = manifest.ParseRef(args[0]); action == ledger.ReleaseReject {
			ruling.Ref, err = parseRelease(cmd, args[0])
		}
		if err != nil {
			return err
		}
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (rulingReport, error) {
			if action == ledger.ReleaseRevoke && ruling.Version == "" && !yes && !ruling.DryRun {
				agreed, err := confirmRevocation(ctx, a.Out, c, ruling)
				if err != nil {
					return rulingReport{}, err
				}
				ruling.AtMost = &agreed
			}
			result, err := c.Decide(ctx, action, ruling)
			return rulingReport(result), err
		}, func(report rulingReport) {
			showRuling(a.Out, report, ruling, action)
			if ruling.DryRun {
				a.Out.Line("this was a dry run, so nothing was changed")
			}
		})
	}
	reasonFlag(cmd, &ruling.Reason)
	dryRunFlag(cmd, &ruling.DryRun)
	if action == ledger.ReleaseRevoke {
		cmd.Flags().BoolVar(&yes, "yes", false, "revoke all releases of the name without asking")
	}
	return cmd
}

// confirmRevocation asks before more than one release is revoked, and returns how many may be.
func confirmRevocation(ctx context.Context, out *cli.Output, c client.Client, ruling model.Decision) (int, error) {
	ruling.DryRun = true
	preview, err := c.Decide(ctx, ledger.ReleaseRevoke, ruling)
	n := len(preview.Changed)
	if err != nil || n <= 1 {
		return n, err
	}
	showRuling(out, rulingReport(preview), ruling, ledger.ReleaseRevoke)
	return n, cli.Confirm(ctx, false, fmt.Sprintf("Revoke these %d releases? That cannot be undone.", n))
}

func showRuling(out *cli.Output, report rulingReport, ruling model.Decision, action ledger.Action) {
	for _, r := range report.Releases {
		verb := "is"
		if ruling.DryRun && slices.Contains(report.Changed, r.Version) {
			verb = "would be"
		}
		if ruling.Version == "" || r.Version == ruling.Version {
			out.Line("%s %s %s", r.Ref, verb, r.State)
		} else {
			out.Line("%s %s %s: %s", r.Ref, verb, r.State, r.Reason)
		}
	}
	for _, note := range report.Notes {
		out.Line("note: %s", note)
	}
	if action == ledger.ReleaseReject {
		return
	}
	will := "will"
	if ruling.DryRun {
		will = "would"
	}
	for _, r := range report.Followed {
		out.Line("following pins of the publisher %s %s use %s", r.Publisher, will, r.Ref)
	}
	if len(report.Followed) == 0 {
		out.Line("following pins %s refuse to start: no approved release is left", will)
	}
}
