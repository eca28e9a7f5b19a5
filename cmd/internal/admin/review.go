package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/curate"
	"github.com/assay-mcp/assay/cmd/internal/publisher"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/endpoint"
)

type releases struct {
	Releases []model.Release `json:"releases"`
}

func reviewCommand(a *cli.App) *cobra.Command {
	return cli.Group("review", "Read and decide on releases", reviewListCommand(a), reviewShowCommand(a), reviewApproveCommand(a), reviewResignedCommand(a),
		rulingCommand(a, ledger.ReleaseReject, "reject NAME@VERSION", "Reject a pending release, for good"))
}

func parseRelease(cmd *cobra.Command, arg string) (manifest.Ref, error) {
	ref, err := manifest.ParseRef(arg)
	if err == nil && ref.Version == "" {
		err = cli.UsageError(cmd, "name one release, as %s@VERSION", ref.Name)
	}
	return ref, err
}

func reviewListCommand(a *cli.App) *cobra.Command {
	var name manifest.Name
	var all bool
	cmd := &cobra.Command{Use: "list", Short: "List the releases that wait for review", Args: cli.Args(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (list releases, err error) {
			if all {
				list.Releases, err = c.Releases(ctx, name, "")
			} else {
				list.Releases, err = c.Queue(ctx, name)
			}
			return list, err
		}, func(list releases) {
			if len(list.Releases) == 0 && !all {
				a.Out.Line("no release waits for review")
				return
			}
			rows := [][]string{{"RELEASE", "PUBLISHER", "STATE", "SUBMITTED", "WHY"}}
			for _, r := range list.Releases {
				rows = append(rows, []string{r.Ref.String(), show.PublisherName(r.Publisher, r.Curated), string(r.State), cli.FormatTime(r.SubmittedAt), r.Reason})
			}
			a.Out.Table(rows...)
		})
	}}
	cmd.Flags().Var(cli.TextFlag("name", &name), "name", "only this server's")
	cmd.Flags().BoolVar(&all, "all", false, "also those that have been decided")
	return cmd
}

func reviewShowCommand(a *cli.App) *cobra.Command {
	return &cobra.Command{Use: "show NAME@VERSION", Short: "Show a release's findings and changes", Args: cli.Args(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
		ref, err := parseRelease(cmd, args[0])
		if err != nil {
			return err
		}
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (model.Review, error) { return c.Review(ctx, ref) }, func(r model.Review) { showReview(a.Out, r) })
	}}
}

func showReview(out *cli.Output, r model.Review) {
	out.Line("%s is %s", r.Ref, r.State)
	rows := [][]string{{"  digest", r.Digest.String()}, {"  publisher", show.PublisherName(r.Publisher, r.Curated) + ", " + r.Identity.String()}, {"  submitted", cli.FormatTime(r.SubmittedAt)}}
	if r.Reason != "" {
		rows = append(rows, []string{"  why", r.Reason})
	}
	if r.Required > 1 || len(r.Approvers) > 0 {
		rows = append(rows, []string{"  approvers", approvers(r.Tally)})
	}
	out.Table(rows...)
	if out.Line(""); r.Previous != nil {
		out.Line("Changes from %s:", r.Previous.Ref)
	} else {
		out.Line("No other release is approved, so this is all of it:")
	}
	out.Changes(r.Changes)
	out.Line("")
	out.Line("The scanner has %s.", cli.Plural(len(r.Findings), "finding"))
	for _, f := range r.Findings {
		prefix := ""
		if slices.Contains(r.Waived, ledger.Waiver{Rule: f.Rule, Definition: f.Definition}) {
			prefix = "(waived before) "
		} else if r.Previous != nil && slices.Contains(r.NewFindings, f) {
			prefix = "(new) "
		}
		out.Finding(prefix, f)
	}
	out.Matches("the name", r.Matches)
	for _, t := range r.Tools {
		out.Line("%s: the tool %q and %q in %v: %s", t.Level, t.Tool, t.Name, t.Servers, t.Message)
	}
}

func approvers(t model.Tally) string {
	if t.State != ledger.Pending && !t.Flagged {
		return strings.Join(t.Approvers, ", ")
	}
	return strings.TrimSuffix(fmt.Sprintf("%d of %d: %s", len(t.Approvers), t.Required, strings.Join(t.Approvers, ", ")), ": ")
}

func reviewApproveCommand(a *cli.App) *cobra.Command {
	var verdict model.ApprovalRequest
	var digest manifest.Digest
	cmd := &cobra.Command{Use: "approve NAME@VERSION", Short: "Approve a release, and have it countersigned", Args: cli.Args(1, 1), RunE: func(cmd *cobra.Command, args []string) (err error) {
		if verdict.Ref, err = parseRelease(cmd, args[0]); err != nil {
			return err
		}
		if cmd.Flags().Changed("digest") {
			verdict.Digest = &digest
		}
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (model.Tally, error) {
			return c.Approve(ctx, verdict)
		}, func(t model.Tally) {
			if showStates(a.Out, t.Release); t.State == ledger.Pending || t.Flagged {
				a.Out.Line("approved by %s", approvers(t))
			}
		})
	}}
	cmd.Flags().Var(cli.TextFlag("digest", &digest), "digest", "approve only if the release has this digest")
	cmd.Flags().StringVar(&verdict.Waive, "waive", "", "accept the flagged findings and lookalikes, for this `reason`")
	return cmd
}

func rescanCommand(a *cli.App) *cobra.Command {
	return &cobra.Command{
		Use:   "rescan",
		Short: "Scan the approved catalog again, and queue what is flagged",
		Long:  "It withdraws nothing. The exit status is 1 if a release has flagged findings that nobody has waived.",
		Args:  cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			var found model.Rescan
			err := callRegistry(a, cmd, func(ctx context.Context, c client.Client) (_ model.Rescan, err error) {
				found, err = c.Rescan(ctx)
				return found, err
			}, func(model.Rescan) {
				for _, r := range found.Flagged {
					a.Out.Line("%s: %s", r.Ref, r.Reason)
				}
				for _, failure := range found.Failed {
					a.Out.Line("not scanned: %s", failure)
				}
				a.Out.Line("scanned %s; %d queued for review, and none withdrawn", cli.Plural(found.Scanned, "release"), len(found.Flagged))
			})
			if err == nil && len(found.Flagged) == 0 && len(found.Failed) > 0 {
				return cli.ExitWith(cli.Undecided)
			}
			return cli.FailIf(len(found.Flagged) > 0, err)
		},
	}
}

func reviewResignedCommand(a *cli.App) *cobra.Command {
	var yes bool
	var waive string
	cmd := commandWithPublisherID("resigned PUBLISHER", "Approve the releases that are signed again after a leak, and otherwise unchanged", func(cmd *cobra.Command, id ledger.PublisherID) error {
		c, err := a.Client()
		if err != nil {
			return err
		}
		history, err := publisher.ReplayLedger(cmd.Context(), a)
		if err != nil {
			return err
		}
		curator := curate.Curator{Registry: c, Capture: capture.Options{Limits: a.Limits}, Notice: cli.Progress}
		twins, err := curator.Twins(cmd.Context(), history, id)
		if err != nil {
			return err
		}
		if len(twins) > 0 {
			a.Out.Line("Each of these differs only in its version from a release that was approved, and that the leak alone withdrew:")
			rows := [][]string{{"PENDING", "SAME AS", "SUBMITTED", "APPROVED BY"}}
			for _, t := range twins {
				rows = append(rows, []string{t.Ref.String(), string(t.Of), cli.FormatTime(t.Submitted), t.Approver})
			}
			a.Out.Table(rows...)
			if err := cli.Confirm(cmd.Context(), yes, "Approve "+cli.Plural(len(twins), "release")+"?"); err != nil {
				return err
			}
		}
		return approveTwins(a.Out, cmd, c, twins, waive)
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "approve without asking")
	cmd.Flags().StringVar(&waive, "waive", "", "accept the flagged findings and lookalikes of all of them, for this `reason`")
	a.LimitFlags(cmd.Flags())
	return cmd
}

// approveTwins makes one ordinary approval for each, so every rule of a review holds.
func approveTwins(out *cli.Output, cmd *cobra.Command, c client.Client, twins []curate.Twin, waive string) error {
	type decided struct {
		curate.Twin
		State ledger.State `json:"state"`
		// Reason says why it is still pending.
		Reason string `json:"reason,omitempty"`
	}
	var report struct {
		Releases []decided `json:"releases"`
	}
	var failure error
	for _, t := range twins {
		d := decided{Twin: t, State: ledger.Pending}
		tally, err := c.Approve(cmd.Context(), model.ApprovalRequest{Ref: t.Ref, Digest: &t.Digest, Waive: waive})
		if err != nil {
			d.Reason, failure = err.Error(), err
		} else if d.State = tally.State; d.State == ledger.Pending {
			d.Reason = "approved by " + approvers(tally)
		}
		if report.Releases = append(report.Releases, d); errors.Is(err, endpoint.ErrUnreachable) {
			break
		}
	}
	err := cli.Print(out, report, func() {
		if len(twins) == 0 {
			out.Line("nothing that was signed again is pending")
		}
		for _, d := range report.Releases {
			if d.Reason != "" {
				d.Reason = ": " + d.Reason
			}
			out.Line("%s is %s%s", d.Ref, d.State, d.Reason)
		}
	})
	if failure != nil {
		return failure
	}
	return err
}
