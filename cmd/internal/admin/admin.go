// Package admin has the commands for a registry's reviewers and admins.
//
// They work through the registry's API, which checks the caller's role.
package admin

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/verify"
)

func Commands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{
		publisherCommand(a), allowlistCommand(a), namesCommand(a), reviewCommand(a), rescanCommand(a), quarantineCommand(a), reinstateCommand(a), revokeCommand(a), tokenCommand(a), auditCommand(a),
	}
}

// A call is one request to the registry, made once its arguments have been read.
type call[T any] func(context.Context, client.Client) (T, error)

// callRegistry makes a call and prints its answer.
func callRegistry[T any](a *cli.App, cmd *cobra.Command, do call[T], text func(T)) error {
	c, err := a.Client()
	if err != nil {
		return err
	}
	answer, err := do(cmd.Context(), c)
	if err != nil {
		return err
	}
	return cli.Print(a.Out, answer, func() { text(answer) })
}

// reasonFlag adds --reason, and makes the command require it.
func reasonFlag(cmd *cobra.Command, reason *string) {
	cmd.Flags().StringVar(reason, "reason", "", "why; this `text` goes into the ledger, and clients show it")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if strings.TrimSpace(*reason) == "" {
			return cli.UsageError(cmd, "--reason TEXT is required")
		}
		return nil
	}
}

func dryRunFlag(cmd *cobra.Command, dryRun *bool) {
	cmd.Flags().BoolVar(dryRun, "dry-run", false, "show what would change, and change nothing")
}

func tokenCommand(a *cli.App) *cobra.Command {
	type tokens struct {
		Tokens []model.Token `json:"tokens"`
	}
	list := &cobra.Command{Use: "list", Short: "List the tokens", Args: cli.Args(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (all tokens, err error) {
			all.Tokens, err = c.Tokens(ctx)
			return all, err
		}, func(all tokens) { showTokens(a.Out, all.Tokens...) })
	}}
	revoke := &cobra.Command{Use: "revoke ID", Short: "End a token", Args: cli.Args(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (model.Token, error) {
			return c.RevokeToken(ctx, args[0])
		}, func(t model.Token) { showTokens(a.Out, t) })
	}}
	return cli.Group("token", "Make and end API tokens", tokenCreateCommand(a), list, revoke)
}

func tokenCreateCommand(a *cli.App) *cobra.Command {
	var role model.Role
	life := verify.Age(90 * 24 * time.Hour)
	cmd := &cobra.Command{Use: "create NAME --role ROLE", Short: "Make a token, and print it once", Args: cli.Args(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
		if !role.Includes(model.Reader) {
			return cli.UsageError(cmd, "--role must be reader, reviewer or admin")
		}
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (model.Token, error) {
			return c.CreateToken(ctx, args[0], role, time.Duration(life))
		}, func(t model.Token) {
			a.Out.Line("%s", t.Secret)
			cli.Notice("The token %s (%s) expires on %s. It cannot be shown again.", t.ID, t.Role, cli.FormatTime(t.ExpiresAt))
		})
	}}
	cmd.Flags().StringVar((*string)(&role), "role", "", "`role`: reader, reviewer or admin")
	cmd.Flags().Var(cli.TextFlag("duration", &life), "expires", "how long it lives")
	return cmd
}

func showTokens(out *cli.Output, tokens ...model.Token) {
	rows := [][]string{{"ID", "NAME", "ROLE", "EXPIRES"}}
	for _, t := range tokens {
		expires := cli.FormatTime(t.ExpiresAt)
		if t.Revoked {
			expires = "revoked"
		}
		rows = append(rows, []string{t.ID, t.Name, string(t.Role), expires})
	}
	out.Table(rows...)
}

type auditReport struct {
	model.Audit
	// Replayed says that this machine has replayed the ledger too, under its own trust.
	Replayed bool `json:"replayed"`
}

func auditCommand(a *cli.App) *cobra.Command {
	var ledgerOnly bool
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Replay the ledger against the index, the withdrawn list and the stored artifacts",
		Long: `The registry checks its own database and storage, which needs a reviewer's token.
Where the registry is trusted, this machine also downloads the ledger and replays it.`,
		Args: cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := runAudit(cmd.Context(), a, ledgerOnly)
			if err != nil {
				return err
			}
			return cli.FailIf(!report.OK, cli.Print(a.Out, report, func() {
				for _, problem := range report.Problems {
					a.Out.Line("%s", problem)
				}
				switch {
				case !report.OK:
					a.Out.Line("audit failed: %s", cli.Plural(len(report.Problems), "problem"))
				case ledgerOnly:
					a.Out.Line("ok: %d ledger entries match the signed status; the index and storage were not checked", report.Entries)
				default:
					a.Out.Line("ok: %d ledger entries match the index and storage (%s, %s)", report.Entries, cli.Plural(report.Publishers, "publisher"), cli.Plural(report.Releases, "release"))
				}
			}))
		},
	}
	cmd.Flags().BoolVar(&ledgerOnly, "ledger-only", false, "only replay the ledger on this machine, which needs no token")
	return cmd
}

// auditTimeout stands in for the default, since the registry reads every blob before it answers.
const auditTimeout = 2 * time.Hour

func runAudit(ctx context.Context, a *cli.App, ledgerOnly bool) (report auditReport, err error) {
	v, t, err := a.Trusted()
	if err != nil {
		return report, err
	}
	report.OK = true
	if !ledgerOnly {
		c, err := a.Client()
		if err != nil {
			return report, err
		}
		if c.Timeout == cli.DefaultTimeout {
			c.Timeout = auditTimeout
		}
		if report.Audit, err = c.Audit(ctx); err != nil || !report.OK {
			return report, err
		}
		if len(t.Registries) == 0 {
			cli.Warn(`this is the registry's own word; after "assay trust add", this machine replays the ledger too`)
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
