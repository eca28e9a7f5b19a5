package main

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/allowfile"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

const maxAllowlistBytes = 16 << 20

func (a *app) allowlist() *cobra.Command {
	return group("allowlist", "Keep the whole allowlist in a file, or change one entry",
		a.allowlistApply(), a.allowlistExport(),
		a.ruleCommand(ledger.Allow, "PATTERN --publisher ID", "Let a publisher use names outside its namespaces, whatever they resemble"),
		a.ruleCommand(ledger.Deny, "PATTERN --reason TEXT", "Keep everyone from using names, and quarantine their releases"),
		a.ruleCommand(ledger.Protect, "BRAND [--publisher ID]", "Make names that resemble a brand lookalikes"))
}

func (a *app) ruleCommand(kind ledger.RuleKind, use, short string) *cobra.Command {
	rule := model.Rule{Rule: ledger.Rule{Kind: kind}}
	var remove bool
	cmd := &cobra.Command{Use: string(kind) + " " + use, Short: short, Args: count(1, 1), RunE: func(cmd *cobra.Command, args []string) (err error) {
		rule.Name = args[0]
		if rule.Rule, err = rule.Normal(); err != nil {
			return usage(cmd, "%v", err)
		}
		if kind == ledger.Deny && !remove && strings.TrimSpace(rule.Reason) == "" {
			return usage(cmd, "--reason TEXT is required")
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (model.AllowlistChange, error) {
			if remove {
				return c.RemoveRule(ctx, rule.Rule)
			}
			return c.AddRule(ctx, rule)
		}, func(o model.AllowlistChange) { a.showOutcome(o, false) })
	}}
	if kind != ledger.Deny {
		cmd.Flags().Var(textFlag("id", &rule.Publisher), "publisher", "the publisher whose names these are")
	}
	cmd.Flags().StringVar(&rule.Reason, "reason", "", "why; this `text` goes into the ledger")
	cmd.Flags().BoolVar(&remove, "remove", false, "remove the entry instead")
	return cmd
}

func (a *app) allowlistApply() *cobra.Command {
	var prune, dryRun bool
	cmd := &cobra.Command{Use: "apply FILE", Short: "Make the registry's allowlist that of a YAML file", Args: count(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
		list, err := parseFile(args[0], maxAllowlistBytes, func(data []byte) (model.Allowlist, error) {
			return allowfile.Parse(data, func(path string) ([]byte, error) {
				if !filepath.IsAbs(path) {
					path = filepath.Join(filepath.Dir(args[0]), path)
				}
				return readFile(path, maxSmallFile)
			})
		})
		if err != nil {
			return err
		}
		list.Prune, list.DryRun = prune, dryRun
		return remote(a, cmd, func(ctx context.Context, c client.Client) (model.AllowlistChange, error) { return c.Apply(ctx, list) },
			func(o model.AllowlistChange) { a.showOutcome(o, dryRun) })
	}}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show what would change, and change nothing")
	cmd.Flags().BoolVar(&prune, "prune", false, "block the approved publishers that the file does not have")
	return cmd
}

func (a *app) allowlistExport() *cobra.Command {
	return &cobra.Command{Use: "export", Short: "Print the allowlist as a file for apply", Args: count(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
		var file []byte
		return remote(a, cmd, func(ctx context.Context, c client.Client) (list model.Allowlist, err error) {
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
		}, func(model.Allowlist) { a.out.write(string(file)) })
	}}
}

func (a *app) showOutcome(o model.AllowlistChange, dryRun bool) {
	for _, change := range o.Changes {
		a.out.line("%s", change)
	}
	for _, r := range o.Quarantined {
		a.out.line("quarantine %s", r.Ref)
	}
	for _, note := range o.Notes {
		a.out.line("note: %s", note)
	}
	switch {
	case len(o.Changes) == 0:
		a.out.line("nothing to change")
	case dryRun:
		a.out.line("%s would be made; nothing was changed", plural(len(o.Changes), "change"))
	default:
		a.out.line("%s made", plural(len(o.Changes), "change"))
	}
}
