package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func (a *app) showStates(list ...model.Release) {
	for _, r := range list {
		a.out.line("%s is %s", r.Ref, r.State)
	}
}

func (a *app) quarantine() *cobra.Command {
	return a.ruling(ledger.ReleaseQuarantine, "quarantine NAME[@VERSION]", "Withdraw a release, or all of a name, until reinstated")
}

func (a *app) reinstate() *cobra.Command {
	return a.ruling(ledger.ReleaseReinstate, "reinstate NAME[@VERSION]", "End a quarantine")
}

func (a *app) revoke() *cobra.Command {
	return a.ruling(ledger.ReleaseRevoke, "revoke NAME[@VERSION]", "Withdraw a release, or all of a name, for good")
}

func dryRunFlag(cmd *cobra.Command, dryRun *bool) {
	cmd.Flags().BoolVar(dryRun, "dry-run", false, "show what would change, and change nothing")
}

// A rulingReport is a [model.DecisionResult] as --json prints it.
type rulingReport struct {
	Releases []model.Release    `json:"releases"`
	Changed  []manifest.Version `json:"changed"`
	Followed []model.Release    `json:"followed"`
	Notes    []string           `json:"notes"`
}

func (a *app) ruling(action ledger.Action, use, short string) *cobra.Command {
	var ruling model.Decision
	var yes bool
	cmd := &cobra.Command{Use: use + " --reason TEXT", Short: short, Args: count(1, 1)}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if ruling.Ref, err = manifest.ParseRef(args[0]); action == ledger.ReleaseReject {
			ruling.Ref, err = parseRelease(cmd, args[0])
		}
		if err != nil {
			return err
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (rulingReport, error) {
			if action == ledger.ReleaseRevoke && ruling.Version == "" && !yes && !ruling.DryRun {
				agreed, err := a.confirmRevocation(ctx, c, ruling)
				if err != nil {
					return rulingReport{}, err
				}
				ruling.AtMost = &agreed
			}
			result, err := c.Rule(ctx, action, ruling)
			return rulingReport(result), err
		}, func(report rulingReport) {
			a.showRuling(report, ruling, action)
			if ruling.DryRun {
				a.out.line("this was a dry run, so nothing was changed")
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
func (a *app) confirmRevocation(ctx context.Context, c client.Client, ruling model.Decision) (int, error) {
	ruling.DryRun = true
	preview, err := c.Rule(ctx, ledger.ReleaseRevoke, ruling)
	n := len(preview.Changed)
	if err != nil || n <= 1 {
		return n, err
	}
	a.showRuling(rulingReport(preview), ruling, ledger.ReleaseRevoke)
	return n, confirm(ctx, false, fmt.Sprintf("Revoke these %d releases? That cannot be undone.", n))
}

func (a *app) showRuling(report rulingReport, ruling model.Decision, action ledger.Action) {
	for _, r := range report.Releases {
		verb := "is"
		if ruling.DryRun && slices.Contains(report.Changed, r.Version) {
			verb = "would be"
		}
		if ruling.Version == "" || r.Version == ruling.Version {
			a.out.line("%s %s %s", r.Ref, verb, r.State)
		} else {
			a.out.line("%s %s %s: %s", r.Ref, verb, r.State, r.Reason)
		}
	}
	for _, note := range report.Notes {
		a.out.line("note: %s", note)
	}
	if action == ledger.ReleaseReject {
		return
	}
	will := "will"
	if ruling.DryRun {
		will = "would"
	}
	for _, r := range report.Followed {
		a.out.line("following pins of the publisher %s %s use %s", r.Publisher, will, r.Ref)
	}
	if len(report.Followed) == 0 {
		a.out.line("following pins %s refuse to start: no approved release is left", will)
	}
}
