package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func (a *app) showStates(list ...registry.Release) {
	for _, r := range list {
		a.out.line("%s is %s", r.Ref, r.State)
	}
}

func (a *app) quarantine() *cobra.Command {
	return a.ruling(ledger.ReleaseQuarantine, "quarantine NAME[@VERSION]", "Withdraw a release, or all of a name, until reinstated")
}

func (a *app) reinstate() *cobra.Command {
	return a.ruling(ledger.ReleaseReinstate, "reinstate NAME[@VERSION]", "End a quarantine")
}

func (a *app) revoke() *cobra.Command {
	return a.ruling(ledger.ReleaseRevoke, "revoke NAME[@VERSION]", "Withdraw a release, or all of a name, for good")
}

func (a *app) ruling(action ledger.Action, use, short string) *cobra.Command {
	var ruling registry.Ruling
	cmd := &cobra.Command{Use: use + " --reason TEXT", Short: short, Args: count(1, 1), RunE: func(cmd *cobra.Command, args []string) (err error) {
		if ruling.Ref, err = manifest.ParseRef(args[0]); action == ledger.ReleaseReject {
			ruling.Ref, err = parseRelease(cmd, args[0])
		}
		if err == nil && action == ledger.ReleaseRevoke && ruling.Version == "" && interactive() {
			err = confirm(cmd.Context(), false, "Revoke every release of "+args[0]+"? That cannot be undone.")
		}
		if err != nil {
			return err
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (list releases, err error) {
			list.Releases, err = c.Rule(ctx, action, ruling)
			return list, err
		}, func(list releases) { a.showStates(list.Releases...) })
	}}
	reasonFlag(cmd, &ruling.Reason)
	return cmd
}
