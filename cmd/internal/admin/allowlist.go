package admin

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/allowfile"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

const maxAllowlistBytes = 16 << 20

func allowlistCommand(a *cli.App) *cobra.Command {
	return cli.Group("allowlist", "Keep the whole allowlist in a file, or change one entry",
		allowlistApplyCommand(a), allowlistExportCommand(a),
		ruleCommand(a, ledger.Allow, "PATTERN --publisher ID", "Let a publisher use names outside its namespaces, whatever they resemble"),
		ruleCommand(a, ledger.Deny, "PATTERN --reason TEXT", "Keep everyone from using names, and quarantine their releases"),
		ruleCommand(a, ledger.Protect, "BRAND [--publisher ID]", "Make names that resemble a brand lookalikes"))
}

func ruleCommand(a *cli.App, kind ledger.RuleKind, use, short string) *cobra.Command {
	rule := model.Rule{Rule: ledger.Rule{Kind: kind}}
	var remove bool
	cmd := &cobra.Command{Use: string(kind) + " " + use, Short: short, Args: cli.Args(1, 1), RunE: func(cmd *cobra.Command, args []string) (err error) {
		rule.Name = args[0]
		if rule.Rule, err = rule.Normal(); err != nil {
			return cli.UsageError(cmd, "%v", err)
		}
		if kind == ledger.Deny && !remove && strings.TrimSpace(rule.Reason) == "" {
			return cli.UsageError(cmd, "--reason TEXT is required")
		}
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (model.AllowlistChange, error) {
			if remove {
				return c.RemoveRule(ctx, rule.Rule)
			}
			return c.AddRule(ctx, rule)
		}, func(o model.AllowlistChange) { showOutcome(a.Out, o, false) })
	}}
	if kind != ledger.Deny {
		cmd.Flags().Var(cli.TextFlag("id", &rule.Publisher), "publisher", "the publisher whose names these are")
	}
	cmd.Flags().StringVar(&rule.Reason, "reason", "", "why; this `text` goes into the ledger")
	cmd.Flags().BoolVar(&remove, "remove", false, "remove the entry instead")
	return cmd
}

func allowlistApplyCommand(a *cli.App) *cobra.Command {
	var prune, dryRun bool
	cmd := &cobra.Command{Use: "apply FILE", Short: "Make the registry's allowlist that of a YAML file", Args: cli.Args(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
		list, err := cli.ParseFile(args[0], maxAllowlistBytes, func(data []byte) (model.Allowlist, error) {
			return allowfile.Parse(data, func(path string) ([]byte, error) {
				if !filepath.IsAbs(path) {
					path = filepath.Join(filepath.Dir(args[0]), path)
				}
				return cli.ReadFile(path, cli.MaxSmallFile)
			})
		})
		if err != nil {
			return err
		}
		list.Prune, list.DryRun = prune, dryRun
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (model.AllowlistChange, error) { return c.Apply(ctx, list) },
			func(o model.AllowlistChange) { showOutcome(a.Out, o, dryRun) })
	}}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show what would change, and change nothing")
	cmd.Flags().BoolVar(&prune, "prune", false, "block the approved publishers that the file does not have")
	return cmd
}

func allowlistExportCommand(a *cli.App) *cobra.Command {
	return &cobra.Command{Use: "export", Short: "Print the allowlist as a file for apply", Args: cli.Args(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
		var file []byte
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (list model.Allowlist, err error) {
			publishers, err := c.Publishers(ctx)
			if err != nil {
				return list, err
			}
			for _, p := range publishers {
				if p.State != ledger.PublisherUnreviewed {
					list.Publishers = append(list.Publishers, model.DeclaredPublisher{Publisher: p.Publisher})
				}
			}
			if list.Rules, err = c.Rules(ctx); err == nil {
				file, err = allowfile.Format(list)
			}
			return list, err
		}, func(model.Allowlist) { a.Out.Write(string(file)) })
	}}
}

func showOutcome(out *cli.Output, o model.AllowlistChange, dryRun bool) {
	for _, change := range o.Changes {
		out.Line("%s", change)
	}
	for _, r := range o.Quarantined {
		out.Line("quarantine %s", r.Ref)
	}
	for _, note := range o.Notes {
		out.Line("note: %s", note)
	}
	switch {
	case len(o.Changes) == 0:
		out.Line("nothing to change")
	case dryRun:
		out.Line("%s would be made; nothing was changed", cli.Plural(len(o.Changes), "change"))
	default:
		out.Line("%s made", cli.Plural(len(o.Changes), "change"))
	}
}
