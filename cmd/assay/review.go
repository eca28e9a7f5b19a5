package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

type releases struct {
	Releases []registry.Release `json:"releases"`
}

func (a *app) review() *cobra.Command {
	return group("review", "Read and decide on releases", a.reviewList(), a.reviewShow(), a.reviewApprove(),
		a.ruling(ledger.ReleaseReject, "reject NAME@VERSION", "Reject a pending release, for good"))
}

func parseRelease(cmd *cobra.Command, arg string) (manifest.Ref, error) {
	ref, err := manifest.ParseRef(arg)
	if err == nil && ref.Version == "" {
		err = usage(cmd, "name one release, as %s@VERSION", ref.Name)
	}
	return ref, err
}

func (a *app) reviewList() *cobra.Command {
	var name manifest.Name
	var all bool
	cmd := &cobra.Command{Use: "list", Short: "List the releases that wait for review", Args: count(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
		state := ledger.Pending
		if all {
			state = ""
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (list releases, err error) {
			list.Releases, err = c.Releases(ctx, name, state)
			return list, err
		}, func(list releases) {
			if len(list.Releases) == 0 && !all {
				a.out.line("no release waits for review")
				return
			}
			rows := [][]string{{"RELEASE", "PUBLISHER", "STATE", "SUBMITTED", "WHY"}}
			for _, r := range list.Releases {
				rows = append(rows, []string{r.Ref.String(), string(r.Publisher), string(r.State), when(r.SubmittedAt), r.Reason})
			}
			a.out.table(rows...)
		})
	}}
	cmd.Flags().Var(textFlag("name", &name), "name", "only this server's")
	cmd.Flags().BoolVar(&all, "all", false, "also those that have been decided")
	return cmd
}

func (a *app) reviewShow() *cobra.Command {
	return &cobra.Command{Use: "show NAME@VERSION", Short: "Show a release's findings and changes", Args: count(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
		ref, err := parseRelease(cmd, args[0])
		if err != nil {
			return err
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (registry.Review, error) { return c.Review(ctx, ref) }, a.showReview)
	}}
}

func (a *app) showReview(r registry.Review) {
	a.out.line("%s is %s", r.Ref, r.State)
	rows := [][]string{{"  digest", r.Digest.String()}, {"  publisher", string(r.Publisher) + ", " + r.Identity.String()}, {"  submitted", when(r.SubmittedAt)}}
	if r.Reason != "" {
		rows = append(rows, []string{"  why", r.Reason})
	}
	a.out.table(rows...)
	if a.out.line(""); r.Previous != nil {
		a.out.line("Changes from %s:", r.Previous.Ref)
	} else {
		a.out.line("No other release is approved, so this is all of it:")
	}
	a.out.changes(r.Changes)
	a.out.line("")
	a.out.line("The scanner has %s.", plural(len(r.Findings), "finding"))
	for _, f := range r.Findings {
		prefix := ""
		if slices.Contains(r.Waived, ledger.Waiver{Rule: f.Rule, Definition: f.Definition}) {
			prefix = "(waived before) "
		}
		a.out.finding(prefix, f)
	}
}

func (a *app) reviewApprove() *cobra.Command {
	var verdict registry.Verdict
	var digest manifest.Digest
	cmd := &cobra.Command{Use: "approve NAME@VERSION", Short: "Approve a release, and have it countersigned", Args: count(1, 1), RunE: func(cmd *cobra.Command, args []string) (err error) {
		if verdict.Ref, err = parseRelease(cmd, args[0]); err != nil {
			return err
		}
		if cmd.Flags().Changed("digest") {
			verdict.Digest = &digest
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (registry.Release, error) {
			return c.Approve(ctx, verdict)
		}, func(r registry.Release) { a.showStates(r) })
	}}
	cmd.Flags().Var(textFlag("digest", &digest), "digest", "approve only if the release has this digest")
	cmd.Flags().StringVar(&verdict.Waive, "waive", "", "accept the flagged findings, for this `reason`")
	return cmd
}

func (a *app) showStates(list ...registry.Release) {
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

func (a *app) ruling(action ledger.Action, use, short string) *cobra.Command {
	var ruling registry.Ruling
	cmd := &cobra.Command{Use: use + " --reason TEXT", Short: short, Args: count(1, 1), RunE: func(cmd *cobra.Command, args []string) (err error) {
		if ruling.Ref, err = manifest.ParseRef(args[0]); action == ledger.ReleaseReject {
			ruling.Ref, err = parseRelease(cmd, args[0])
		}
		if err == nil && action == ledger.ReleaseRevoke && ruling.Version == "" && interactive() {
			err = confirm(cmd.Context(), false, "Revoke every release of "+args[0]+"? That cannot be undone.")
		}
		if err != nil {
			return err
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (list releases, err error) {
			list.Releases, err = c.Rule(ctx, action, ruling)
			return list, err
		}, func(list releases) { a.showStates(list.Releases...) })
	}}
	reasonFlag(cmd, &ruling.Reason)
	return cmd
}
