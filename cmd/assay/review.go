package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

type releases struct {
	Releases []model.Release `json:"releases"`
}

func (a *app) review() *cobra.Command {
	return group("review", "Read and decide on releases", a.reviewList(), a.reviewShow(), a.reviewApprove(), a.reviewResigned(),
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
		return remote(a, cmd, func(ctx context.Context, c client.Client) (list releases, err error) {
			if all {
				list.Releases, err = c.Releases(ctx, name, "")
			} else {
				list.Releases, err = c.Queue(ctx, name)
			}
			return list, err
		}, func(list releases) {
			if len(list.Releases) == 0 && !all {
				a.out.line("no release waits for review")
				return
			}
			rows := [][]string{{"RELEASE", "PUBLISHER", "STATE", "SUBMITTED", "WHY"}}
			for _, r := range list.Releases {
				rows = append(rows, []string{r.Ref.String(), asPublisher(r.Publisher, r.Curated), string(r.State), when(r.SubmittedAt), r.Reason})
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
		return remote(a, cmd, func(ctx context.Context, c client.Client) (model.Review, error) { return c.Review(ctx, ref) }, a.showReview)
	}}
}

func (a *app) showReview(r model.Review) {
	a.out.line("%s is %s", r.Ref, r.State)
	rows := [][]string{{"  digest", r.Digest.String()}, {"  publisher", asPublisher(r.Publisher, r.Curated) + ", " + r.Identity.String()}, {"  submitted", when(r.SubmittedAt)}}
	if r.Reason != "" {
		rows = append(rows, []string{"  why", r.Reason})
	}
	if r.Required > 1 || len(r.Approvers) > 0 {
		rows = append(rows, []string{"  approvers", approvers(r.Tally)})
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
		} else if r.Previous != nil && slices.Contains(r.NewFindings, f) {
			prefix = "(new) "
		}
		a.out.finding(prefix, f)
	}
	a.out.matches("the name", r.Matches)
	for _, t := range r.Tools {
		a.out.line("%s: the tool %q and %q in %v: %s", t.Level, t.Tool, t.Name, t.Servers, t.Message)
	}
}

func approvers(t model.Tally) string {
	if t.State != ledger.Pending && !t.Flagged {
		return strings.Join(t.Approvers, ", ")
	}
	return strings.TrimSuffix(fmt.Sprintf("%d of %d: %s", len(t.Approvers), t.Required, strings.Join(t.Approvers, ", ")), ": ")
}

func (a *app) reviewApprove() *cobra.Command {
	var verdict model.ApprovalRequest
	var digest manifest.Digest
	cmd := &cobra.Command{Use: "approve NAME@VERSION", Short: "Approve a release, and have it countersigned", Args: count(1, 1), RunE: func(cmd *cobra.Command, args []string) (err error) {
		if verdict.Ref, err = parseRelease(cmd, args[0]); err != nil {
			return err
		}
		if cmd.Flags().Changed("digest") {
			verdict.Digest = &digest
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (model.Tally, error) {
			return c.Approve(ctx, verdict)
		}, func(t model.Tally) {
			if a.showStates(t.Release); t.State == ledger.Pending || t.Flagged {
				a.out.line("approved by %s", approvers(t))
			}
		})
	}}
	cmd.Flags().Var(textFlag("digest", &digest), "digest", "approve only if the release has this digest")
	cmd.Flags().StringVar(&verdict.Waive, "waive", "", "accept the flagged findings and lookalikes, for this `reason`")
	return cmd
}

func (a *app) rescan() *cobra.Command {
	return &cobra.Command{
		Use:   "rescan",
		Short: "Scan the approved catalog again, and queue what is flagged",
		Long:  "It withdraws nothing. The exit status is 1 if a release has flagged findings that nobody has waived.",
		Args:  count(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			var found model.Rescan
			err := remote(a, cmd, func(ctx context.Context, c client.Client) (_ model.Rescan, err error) {
				found, err = c.Rescan(ctx)
				return found, err
			}, func(model.Rescan) {
				for _, r := range found.Flagged {
					a.out.line("%s: %s", r.Ref, r.Reason)
				}
				for _, failure := range found.Failed {
					a.out.line("not scanned: %s", failure)
				}
				a.out.line("scanned %s; %d queued for review, and none withdrawn", plural(found.Scanned, "release"), len(found.Flagged))
			})
			if err == nil && len(found.Flagged) == 0 && len(found.Failed) > 0 {
				return exitError{status: undecided}
			}
			return failIf(len(found.Flagged) > 0, err)
		},
	}
}
