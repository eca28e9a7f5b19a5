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
	"github.com/assay-mcp/assay/cmd/internal/fleet"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify"
)

// Commands returns the commands of this package.
func Commands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{
		publisherCommand(a), allowlistCommand(a), namesCommand(a), reviewCommand(a), rescanCommand(a),
		tokenCommand(a), orgCommand(a), auditCommand(a), fleet.Command(a),
		decisionCommand(a, ledger.ReleaseQuarantine, "quarantine NAME[@VERSION]",
			"Withdraw a release, or all releases of a name, until it is reinstated"),
		decisionCommand(a, ledger.ReleaseReinstate, "reinstate NAME[@VERSION]", "End a quarantine"),
		decisionCommand(a, ledger.ReleaseRevoke, "revoke NAME[@VERSION]",
			"Withdraw a release, or all releases of a name, permanently"),
	}
}

// send calls a method of the registry's client with one request, and prints the answer.
func send[Request, Answer any](
	a *cli.App, cmd *cobra.Command, method func(client.Client, context.Context, Request) (Answer, error),
	request Request, text func(*cli.Output, Answer),
) error {
	c, err := a.Client()
	if err != nil {
		return err
	}
	answer, err := method(c, cmd.Context(), request)
	if err != nil {
		return err
	}
	return cli.Print(a.Out, answer, func() { text(a.Out, answer) })
}

// withClient returns the RunE of a command that has no arguments to check before it calls the registry.
func withClient(a *cli.App, run func(context.Context, client.Client) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		c, err := a.Client()
		if err != nil {
			return err
		}
		return run(cmd.Context(), c)
	}
}

const (
	reasonHelp = "`text` that says why; it goes into the ledger"
	dryRunHelp = "show what would change, without changing anything"
)

// requireReason defines --reason, and makes the command fail without it.
func requireReason(cmd *cobra.Command, reason *string) {
	cmd.Flags().StringVar(reason, "reason", "", reasonHelp+", and clients show it")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if strings.TrimSpace(*reason) == "" {
			return cli.UsageError(cmd, "--reason TEXT is required")
		}
		return nil
	}
}

func tokenCommand(a *cli.App) *cobra.Command {
	type tokenList struct {
		Tokens []model.Token `json:"tokens"`
	}
	list := cli.Command("list", cli.Args(0, 0), "List the tokens")
	list.RunE = withClient(a, func(ctx context.Context, c client.Client) error {
		tokens, err := c.Tokens(ctx)
		if err != nil {
			return err
		}
		return cli.Print(a.Out, tokenList{tokens}, func() { showTokens(a.Out, tokens...) })
	})
	revoke := cli.Command("revoke ID", cli.Args(1, 1), "Revoke a token")
	revoke.RunE = func(cmd *cobra.Command, args []string) error {
		return send(a, cmd, client.Client.RevokeToken, args[0],
			func(out *cli.Output, t model.Token) { showTokens(out, t) })
	}
	return cli.Group("token", "Create and revoke API tokens", tokenCreateCommand(a), list, revoke)
}

func tokenCreateCommand(a *cli.App) *cobra.Command {
	var role model.Role
	lifetime := verify.Age(90 * 24 * time.Hour)
	cmd := cli.Command("create NAME --role ROLE", cli.Args(1, 1), "Create a token, and print it this one time")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !role.Includes(model.Reader) {
			return cli.UsageError(cmd, "--role must be reader, reviewer or admin")
		}
		create := func(c client.Client, ctx context.Context, name string) (model.Token, error) {
			return c.CreateToken(ctx, name, role, time.Duration(lifetime))
		}
		return send(a, cmd, create, args[0], func(out *cli.Output, t model.Token) {
			out.Line("%s", t.Secret)
			cli.Notice("The token %s (%s) expires on %s. It cannot be shown again.", t.ID, t.Role,
				cli.FormatTime(t.ExpiresAt))
		})
	}
	cmd.Flags().StringVar((*string)(&role), "role", "", "`role` of the token: reader, reviewer or admin")
	cmd.Flags().Var(cli.TextFlag("duration", &lifetime), "expires", "how long the token is valid")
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
	// Replayed says that this machine has also replayed the ledger, with its own trust.
	Replayed bool `json:"replayed"`
}

// auditTimeout replaces the default timeout, because the registry reads every blob before it answers.
const auditTimeout = 2 * time.Hour

func auditCommand(a *cli.App) *cobra.Command {
	var ledgerOnly bool
	cmd := cli.Command("audit", cli.Args(0, 0), `Check that the index, withdrawals and artifacts match the ledger

The registry checks its own database and storage, which needs a reviewer's token.
If this machine trusts the registry, it also downloads the ledger and replays it.`)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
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
				a.Out.Line("ok: %d ledger entries match the signed status; the index and storage were not checked",
					report.Entries)
			default:
				a.Out.Line("ok: %d ledger entries match the index and storage (%s, %s)",
					report.Entries, cli.Plural(report.Publishers, "publisher"), cli.Plural(report.Releases, "release"))
			}
		}))
	}
	cmd.Flags().BoolVar(&ledgerOnly, "ledger-only", false, "only replay the ledger on this machine; needs no token")
	cmd.AddCommand(auditExportCommand(a), auditVerifyCommand(a))
	return cmd
}

func runAudit(ctx context.Context, a *cli.App, ledgerOnly bool) (report auditReport, err error) {
	v, err := a.Verifier()
	if err != nil {
		return report, err
	}
	t, err := v.Trust()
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
			cli.Warn(`only the registry has checked itself; after "assay trust add", this machine checks it too`)
			return report, nil
		}
	}
	entries, err := v.Audit(ctx)
	if problem, ok := errors.AsType[*verify.Problem](err); ok && !problem.Code.Undecided() {
		report.OK = false
		report.Problems = append(report.Problems, string(problem.Code)+": "+problem.Message)
		return report, nil
	}
	report.Entries, report.Replayed = entries, true
	return report, err
}
