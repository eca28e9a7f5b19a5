package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

func (a *app) publisherSet() *cobra.Command {
	var texts, maintainers []string
	var curator, packageUpdates bool
	cmd := publisherCommand("set ID", "Replace a publisher's namespaces, maintainers or rights", func(cmd *cobra.Command, id ledger.PublisherID) error {
		namespaces, err := parseNamespaces(texts)
		if err != nil {
			return err
		}
		s := model.Settings{
			Publisher: id, Namespaces: ifGiven(cmd, "namespace", &namespaces), Maintainers: ifGiven(cmd, "maintainer", &maintainers),
			Curator: ifGiven(cmd, "curator", &curator), PackageUpdates: ifGiven(cmd, "package-updates", &packageUpdates),
		}
		if s == (model.Settings{Publisher: id}) {
			return usage(cmd, "give --namespace, --maintainer, --curator or --package-updates")
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (model.PublisherChange, error) {
			return c.SetPublisher(ctx, s)
		}, func(m model.PublisherChange) {
			a.showOutcome(model.AllowlistChange{Changes: words(string(id)+" %s", m.Changes)}, false)
		})
	})
	cmd.Flags().StringSliceVar(&texts, "namespace", nil, namespaceHelp)
	cmd.Flags().StringSliceVar(&maintainers, "maintainer", nil, maintainerHelp)
	cmd.Flags().BoolVar(&curator, "curator", false, curatorHelp)
	cmd.Flags().BoolVar(&packageUpdates, "package-updates", false, "let a new version of its packages pass without a review")
	return cmd
}

func ifGiven[T any](cmd *cobra.Command, flag string, value *T) *T {
	if cmd.Flags().Changed(flag) {
		return value
	}
	return nil
}

func (a *app) publisherRetire() *cobra.Command {
	var end model.Retirement
	var who identityFlags
	cmd := publisherCommand("retire ID (--key PUB | --issuer URL …) [--leaked --reason TEXT]", "Retire a key or a keyless identity, or mark it as leaked", func(cmd *cobra.Command, id ledger.PublisherID) (err error) {
		if end.Publisher = id; !who.given() || end.Leaked && strings.TrimSpace(end.Reason) == "" {
			return usage(cmd, "--key or --issuer is required, and with --leaked so is --reason")
		}
		if end.Key, err = who.fingerprint(cmd); err != nil {
			return err
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (model.PublisherChange, error) {
			return c.RetireKey(ctx, end)
		}, a.amendmentPrinter(end.DryRun))
	})
	who.define(cmd.Flags(), "the public key's `file`, or its fingerprint")
	cmd.Flags().BoolVar(&end.Leaked, "leaked", false, "also quarantine all that it has signed; this is final")
	dryRunFlag(cmd, &end.DryRun)
	cmd.Flags().StringVar(&end.Reason, "reason", "", "why; this `text` goes into the ledger")
	return cmd
}

func (a *app) publisherBlock() *cobra.Command {
	var block model.Block
	cmd := publisherCommand("block ID --reason TEXT", "Block a publisher, and quarantine its releases", func(cmd *cobra.Command, id ledger.PublisherID) error {
		return remote(a, cmd, func(ctx context.Context, c client.Client) (model.PublisherChange, error) {
			block.Publisher = id
			return c.BlockPublisher(ctx, block)
		}, a.amendmentPrinter(block.DryRun))
	})
	reasonFlag(cmd, &block.Reason)
	dryRunFlag(cmd, &block.DryRun)
	return cmd
}
