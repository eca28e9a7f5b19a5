package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/curate"
	"github.com/assay-mcp/assay/cmd/internal/fleet"
	"github.com/assay-mcp/assay/cmd/internal/publisher"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/endpoint"
)

const waiveHelp = "accept the flagged findings and lookalikes, for this `reason`"

func reviewCommand(a *cli.App) *cobra.Command {
	inspect := cli.Command("show NAME@VERSION", cli.Args(1, 1), "Show a release's findings and changes")
	inspect.RunE = func(cmd *cobra.Command, args []string) error {
		ref, err := parseRelease(cmd, args[0])
		if err != nil {
			return err
		}
		return send(a, cmd, client.Client.Review, ref, showReview)
	}
	reject := decisionCommand(a, ledger.ReleaseReject, "reject NAME@VERSION", "Reject a pending release permanently")
	return cli.Group("review", "Read releases, and approve or reject them",
		queueCommand(a), inspect, approveCommand(a), resignedCommand(a), reject)
}

// parseRelease parses NAME@VERSION, and requires the version.
func parseRelease(cmd *cobra.Command, arg string) (manifest.Ref, error) {
	ref, err := manifest.ParseRef(arg)
	if err == nil && ref.Version == "" {
		err = cli.UsageError(cmd, "name one release, as %s@VERSION", ref.Name)
	}
	return ref, err
}

func queueCommand(a *cli.App) *cobra.Command {
	var name manifest.Name
	var all bool
	var list struct {
		Releases []model.Listed     `json:"releases"`
		Seen     []model.SeenChange `json:"seen,omitempty"`
	}
	cmd := cli.Command("list", cli.Args(0, 0), "List the releases that are waiting for review")
	cmd.RunE = withClient(a, func(ctx context.Context, c client.Client) (err error) {
		if all {
			list.Releases, err = c.Releases(ctx, name, "")
		} else {
			list.Releases, err = c.Queue(ctx, name)
		}
		if err != nil {
			return err
		}
		if list.Seen, err = c.Org().SeenChanges(ctx, name); err != nil {
			cli.Warn("what guards have seen is not known: " + err.Error())
		}
		rows := [][]string{{"RELEASE", "PUBLISHER", "STATE", "SUBMITTED", "CODE", "WHY"}}
		for _, r := range list.Releases {
			by := show.PublisherName(r.Publisher, r.Curated)
			why := r.Reason
			for _, vote := range r.Votes {
				why += "; approved " + attribution(vote)
			}
			submitted := cli.FormatTime(r.SubmittedAt)
			rows = append(rows, []string{r.Ref.String(), by, string(r.State), submitted, r.Code.Brief(), why})
		}
		return cli.Print(a.Out, list, func() {
			if len(list.Releases) == 0 && !all {
				a.Out.Line("no release waits for review")
			} else {
				a.Out.Table(rows...)
			}
			fleet.ShowChanges(a.Out, list.Seen)
		})
	})
	cmd.Flags().Var(cli.TextFlag("name", &name), "name", "list only the releases of this server")
	cmd.Flags().BoolVar(&all, "all", false, "also list the releases that have been decided")
	return cmd
}

func showReview(out *cli.Output, r model.Review) {
	out.Line("%s is %s", r.Ref, r.State)
	var rows show.Fields
	rows.Add("permissions", "%s", r.Code.Permissions)
	rows.Add("digest", "%s", r.Digest)
	rows.Add("publisher", "%s, %s", show.PublisherName(r.Publisher, r.Curated), r.Identity)
	rows.Add("submitted", "%s", cli.FormatTime(r.SubmittedAt))
	rows.Add("code", "%s", r.Code.Summary)
	if p := r.Code.Provenance; p != nil {
		rows.Add("provenance", "%s", p)
		rows.Add("advisories", "%s", r.Code.Advisories)
	} else if !r.Code.Locked && r.Code.Package != "" {
		rows.Add("package", "%s", r.Code.Package)
	}
	if r.Reason != "" {
		rows.Add("why", "%s", r.Reason)
	}
	if r.Decision != nil {
		rows.Add(string(r.State), "by %s on %s", r.Decision.Actor, cli.FormatTime(r.Decision.Time))
	}
	if r.Required > 1 || len(r.Approvers) > 0 {
		rows.Add("approvers", "%s", approvers(r.Tally))
	}
	for _, vote := range r.Votes {
		rows.Add("vote", "%s", attribution(vote))
	}
	out.Table(rows...)
	showRefusals(out, r.Refusals)
	showRisks(out, r.Risks)
	out.Line("")
	if r.Previous != nil {
		out.Line("Changes from %s:", r.Previous.Ref)
	} else {
		out.Line("No other release is approved, so all definitions are shown:")
	}
	show.Changes(out, "", r.Changes...)
	show.CodeChanges(out, r.Code.Changes)
	out.Line("")
	out.Line("The scanner has %s.", cli.Plural(len(r.Findings), "finding"))
	for _, f := range r.Findings {
		prefix := ""
		if r.WaiverOf(f.Rule, f.Definition) != nil {
			prefix = "(waived before) "
		} else if r.Previous != nil && slices.Contains(r.NewFindings, f) {
			prefix = "(new) "
		}
		show.Findings(out, prefix, f)
	}
	showWaivers(out, r.Waived)
	fleet.ShowChanges(out, r.Seen)
	show.Matches(out, "the name", r.Matches)
	for _, t := range r.Tools {
		out.Line("%s: the tool %q and %q in %v: %s", t.Level, t.Tool, t.Name, t.Servers, t.Message)
	}
}

// approvers lists who has approved. While more approvals are needed, it also says how many.
func approvers(t model.Tally) string {
	names := strings.Join(t.Approvers, ", ")
	if t.State != ledger.Pending && !t.Flagged {
		return names
	}
	return strings.TrimSuffix(fmt.Sprintf("%d of %d: %s", len(t.Approvers), t.Required, names), ": ")
}

func approveCommand(a *cli.App) *cobra.Command {
	var request model.ApprovalRequest
	var digest manifest.Digest
	cmd := cli.Command("approve NAME@VERSION", cli.Args(1, 1), "Approve a release, which adds it to the catalog")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if request.Ref, err = parseRelease(cmd, args[0]); err != nil {
			return err
		}
		request.Digest = cli.IfChanged(cmd, "digest", &digest)
		return send(a, cmd, client.Client.Approve, request, func(out *cli.Output, t model.Tally) {
			out.Line("%s is %s", t.Ref, t.State)
			if t.State == ledger.Pending || t.Flagged {
				out.Line("approved by %s", approvers(t))
			}
			showNotes(out, t.Notes)
		})
	}
	cmd.Flags().Var(cli.TextFlag("digest", &digest), "digest", "approve only if the release has this digest")
	cmd.Flags().StringVar(&request.Waive, "waive", "", waiveHelp)
	cmd.Flags().StringVar(&request.Reason, "reason", "", reasonHelp)
	return cmd
}

func rescanCommand(a *cli.App) *cobra.Command {
	cmd := cli.Command("rescan", cli.Args(0, 0), `Scan approved releases again, and queue flagged ones for review

It withdraws nothing. The exit status is 1 if a release has flagged findings that
nobody has waived.`)
	cmd.RunE = withClient(a, func(ctx context.Context, c client.Client) error {
		found, err := c.Rescan(ctx)
		if err != nil {
			return err
		}
		err = cli.Print(a.Out, found, func() {
			for _, r := range found.Flagged {
				a.Out.Line("%s: %s%s", r.Ref, r.Reason, found.Code.Beside(r))
			}
			for _, failure := range found.Failed {
				a.Out.Line("not scanned: %s", failure)
			}
			a.Out.Line("scanned %s; %d queued for review, and none withdrawn",
				cli.Plural(found.Scanned, "release"), len(found.Flagged))
		})
		if err == nil && len(found.Flagged) == 0 && len(found.Failed) > 0 {
			return cli.ExitWith(cli.Undecided)
		}
		return cli.FailIf(len(found.Flagged) > 0, err)
	})
	return cmd
}

func resignedCommand(a *cli.App) *cobra.Command {
	var yes bool
	var waive string
	cmd := cli.Command("resigned PUBLISHER", cli.Args(1, 1),
		"Approve the releases that were signed again after a leak, and are otherwise unchanged")
	cmd.RunE = withPublisherID(func(cmd *cobra.Command, id ledger.PublisherID) error {
		ctx := cmd.Context()
		c, err := a.Client()
		if err != nil {
			return err
		}
		history, err := publisher.ReplayLedger(ctx, a)
		if err != nil {
			return err
		}
		curator := curate.Curator{Registry: c, Capture: capture.Options{Limits: a.Limits}, Notice: cli.Progress}
		releases, err := curator.Twins(ctx, history, id)
		if err != nil {
			return err
		}
		if len(releases) > 0 {
			a.Out.Line("Apart from its version, each of these equals an approved release that only the leak withdrew:")
			rows := [][]string{{"PENDING", "SAME AS", "SUBMITTED", "APPROVED BY"}}
			for _, r := range releases {
				rows = append(rows, []string{r.Ref.String(), string(r.Of), cli.FormatTime(r.Submitted), r.Approver})
			}
			a.Out.Table(rows...)
			if err := a.Out.Confirm(ctx, yes, "Approve "+cli.Plural(len(releases), "release")+"?"); err != nil {
				return err
			}
		}
		return approveResigned(ctx, a.Out, c, releases, waive)
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "approve without asking")
	cmd.Flags().StringVar(&waive, "waive", "", waiveHelp)
	a.LimitFlags(cmd.Flags())
	return cmd
}

// approveResigned sends an ordinary approval for each release, so every rule of a review still applies.
func approveResigned(
	ctx context.Context, out *cli.Output, c client.Client, releases []curate.Twin, waive string,
) error {
	type decided struct {
		curate.Twin
		State ledger.State `json:"state"`
		// Reason says why the release is still pending.
		Reason string `json:"reason,omitempty"`
	}
	var report struct {
		Releases []decided `json:"releases"`
	}
	var failure error
	for _, r := range releases {
		tally, err := c.Approve(ctx, model.ApprovalRequest{Ref: r.Ref, Digest: &r.Digest, Waive: waive})
		d := decided{Twin: r, State: tally.State}
		if err != nil {
			failure = err
			d.State, d.Reason = ledger.Pending, err.Error()
		} else if d.State == ledger.Pending {
			d.Reason = "approved by " + approvers(tally)
		}
		report.Releases = append(report.Releases, d)
		if errors.Is(err, endpoint.ErrUnreachable) {
			break
		}
	}
	return cmp.Or(failure, cli.Print(out, report, func() {
		if len(releases) == 0 {
			out.Line("nothing that was signed again is pending")
		}
		for _, d := range report.Releases {
			if d.Reason != "" {
				d.Reason = ": " + d.Reason
			}
			out.Line("%s is %s%s", d.Ref, d.State, d.Reason)
		}
	}))
}

// A decisionReport is a [model.DecisionResult] as --json prints it.
type decisionReport struct {
	Releases []model.Release    `json:"releases"`
	Changed  []manifest.Version `json:"changed"`
	Followed []model.Release    `json:"followed"`
	Notes    []string           `json:"notes"`
	Machines int                `json:"machines,omitzero"`
	Code     model.Labels       `json:"code,omitempty"`
}

// decisionCommand returns the command that rejects, quarantines, reinstates or revokes releases.
func decisionCommand(a *cli.App, action ledger.Action, use, help string) *cobra.Command {
	var d model.Decision
	var yes bool
	cmd := cli.Command(use+" --reason TEXT", cli.Args(1, 1), help)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if action == ledger.ReleaseReject {
			d.Ref, err = parseRelease(cmd, args[0])
		} else {
			d.Ref, err = manifest.ParseRef(args[0])
		}
		if err != nil {
			return err
		}
		c, err := a.Client()
		if err != nil {
			return err
		}
		if action == ledger.ReleaseRevoke && d.Version == "" && !yes && !d.DryRun {
			agreed, err := confirmRevocation(cmd.Context(), a.Out, c, d)
			if err != nil {
				return err
			}
			d.AtMost = &agreed
		}
		result, err := c.Decide(cmd.Context(), action, d)
		if err != nil {
			return err
		}
		return cli.Print(a.Out, decisionReport(result), func() {
			showDecision(a.Out, action, d, result)
			if d.DryRun {
				a.Out.Line("this was a dry run, so nothing was changed")
			}
		})
	}
	requireReason(cmd, &d.Reason)
	cmd.Flags().BoolVar(&d.DryRun, "dry-run", false, dryRunHelp)
	if action == ledger.ReleaseRevoke {
		cmd.Flags().BoolVar(&yes, "yes", false, "revoke all releases of the name without asking")
	}
	return cmd
}

// confirmRevocation asks before more than one release is revoked, and returns how many may be.
func confirmRevocation(ctx context.Context, out *cli.Output, c client.Client, d model.Decision) (int, error) {
	d.DryRun = true
	preview, err := c.Decide(ctx, ledger.ReleaseRevoke, d)
	n := len(preview.Changed)
	if err != nil || n <= 1 {
		return n, err
	}
	showDecision(out, ledger.ReleaseRevoke, d, preview)
	return n, out.Confirm(ctx, false, fmt.Sprintf("Revoke these %d releases? That cannot be undone.", n))
}

func showDecision(out *cli.Output, action ledger.Action, d model.Decision, result model.DecisionResult) {
	for _, r := range result.Releases {
		verb := "is"
		if d.DryRun && slices.Contains(result.Changed, r.Version) {
			verb = "would be"
		}
		if d.Version == "" || r.Version == d.Version {
			out.Line("%s %s %s%s", r.Ref, verb, r.State, result.Code.Beside(r))
		} else {
			out.Line("%s %s %s: %s%s", r.Ref, verb, r.State, r.Reason, result.Code.Beside(r))
		}
	}
	showNotes(out, result.Notes)
	if action == ledger.ReleaseReject {
		return
	}
	if result.Machines > 0 {
		out.Line(`in use on %s; "assay incident %s --fleet" shows who is affected`,
			cli.Plural(result.Machines, "machine"), diff.ShellWord(d.Ref.String()))
	}
	will := "will"
	if d.DryRun {
		will = "would"
	}
	for _, r := range result.Followed {
		out.Line("following pins of the publisher %s %s use %s%s", r.Publisher, will, r.Ref, result.Code.Beside(r))
	}
	if len(result.Followed) == 0 {
		out.Line("following pins %s refuse to start: no approved release is left", will)
	}
}
