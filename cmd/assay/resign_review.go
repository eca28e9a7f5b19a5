package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/curate"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify/endpoint"
)

func (a *app) reviewResigned() *cobra.Command {
	var yes bool
	var waive string
	cmd := publisherCommand("resigned PUBLISHER", "Approve the releases that are signed again after a leak, and otherwise unchanged", func(cmd *cobra.Command, id ledger.PublisherID) error {
		c, err := a.client()
		if err != nil {
			return err
		}
		history, err := a.history(cmd.Context())
		if err != nil {
			return err
		}
		twins, err := history.Twins(cmd.Context(), c, id, a.limits, progress)
		if err != nil {
			return err
		}
		if len(twins) > 0 {
			a.out.line("Each of these differs only in its version from a release that was approved, and that the leak alone withdrew:")
			rows := [][]string{{"PENDING", "SAME AS", "SUBMITTED", "APPROVED BY"}}
			for _, t := range twins {
				rows = append(rows, []string{t.Ref.String(), string(t.Of), when(t.Submitted), t.Approver})
			}
			a.out.table(rows...)
			if err := confirm(cmd.Context(), yes, "Approve "+plural(len(twins), "release")+"?"); err != nil {
				return err
			}
		}
		return a.approveTwins(cmd, c, twins, waive)
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "approve without asking")
	cmd.Flags().StringVar(&waive, "waive", "", "accept the flagged findings and lookalikes of all of them, for this `reason`")
	a.limitFlags(cmd.Flags())
	return cmd
}

// approveTwins makes one ordinary approval for each, so every rule of a review holds.
func (a *app) approveTwins(cmd *cobra.Command, c client.Client, twins []curate.Twin, waive string) error {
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
	err := result(a.out, report, func() {
		if len(twins) == 0 {
			a.out.line("nothing that was signed again is pending")
		}
		for _, d := range report.Releases {
			if d.Reason != "" {
				d.Reason = ": " + d.Reason
			}
			a.out.line("%s is %s%s", d.Ref, d.State, d.Reason)
		}
	})
	if failure != nil {
		return failure
	}
	return err
}
