package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/verify"
)

type auditReport struct {
	model.Audit
	// Replayed says that this machine has replayed the ledger too, under its own trust.
	Replayed bool `json:"replayed"`
}

func (a *app) audit() *cobra.Command {
	var ledgerOnly bool
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Replay the ledger against the index, the withdrawn list and the stored artifacts",
		Long: `The registry checks its own database and storage, which needs a reviewer's token.
Where the registry is trusted, this machine also downloads the ledger and replays it.`,
		Args: count(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := a.runAudit(cmd.Context(), ledgerOnly)
			if err != nil {
				return err
			}
			return failIf(!report.OK, result(a.out, report, func() {
				for _, problem := range report.Problems {
					a.out.line("%s", problem)
				}
				switch {
				case !report.OK:
					a.out.line("audit failed: %s", plural(len(report.Problems), "problem"))
				case ledgerOnly:
					a.out.line("ok: %d ledger entries match the signed status; the index and storage were not checked", report.Entries)
				default:
					a.out.line("ok: %d ledger entries match the index and storage (%s, %s)", report.Entries, plural(report.Publishers, "publisher"), plural(report.Releases, "release"))
				}
			}))
		},
	}
	cmd.Flags().BoolVar(&ledgerOnly, "ledger-only", false, "only replay the ledger on this machine, which needs no token")
	return cmd
}

// auditTimeout stands in for the default, since the registry reads every blob before it answers.
const auditTimeout = 2 * time.Hour

func (a *app) runAudit(ctx context.Context, ledgerOnly bool) (report auditReport, err error) {
	v, t, err := a.trusted()
	if err != nil {
		return report, err
	}
	report.OK = true
	if !ledgerOnly {
		c, err := a.client()
		if err != nil {
			return report, err
		}
		if c.Timeout == defaultTimeout {
			c.Timeout = auditTimeout
		}
		if report.Audit, err = c.Audit(ctx); err != nil || !report.OK {
			return report, err
		}
		if len(t.Registries) == 0 {
			warn(`this is the registry's own word; after "assay trust add", this machine replays the ledger too`)
			return report, nil
		}
	}
	entries, err := v.Audit(ctx)
	var problem *verify.Problem
	if errors.As(err, &problem) && !problem.Code.Undecided() {
		report.OK, report.Problems = false, append(report.Problems, string(problem.Code)+": "+problem.Message)
		return report, nil
	}
	report.Entries, report.Replayed = entries, true
	return report, err
}
