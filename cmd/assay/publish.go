package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func (a *app) publish() *cobra.Command {
	var bundleFile string
	cmd := &cobra.Command{
		Use:   "publish FILE (--key KEY | --bundle FILE)",
		Short: "Sign a manifest and push it to the registry",
		Args:  count(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.keyFile == "" && bundleFile == "" || bundleFile != "" && cmd.Flags().Changed("key") {
				return usage(cmd, "give either --key KEY or --bundle FILE")
			}
			m, err := parseDefinitions(args[0], a.limits, manifest.Parse)
			if err != nil {
				return err
			}
			bundle, err := a.bundle(cmd.Context(), bundleFile, m)
			if err != nil {
				return err
			}
			c, err := a.client()
			if err != nil {
				return err
			}
			receipt, err := c.Publish(cmd.Context(), registry.Push{Manifest: m.Bytes(), Bundle: bundle})
			if err != nil {
				return err
			}
			return result(a.out, receipt, func() {
				a.out.line("published %s (%s): %s", receipt.Ref, receipt.Digest, receipt.State)
				if receipt.State == ledger.Pending {
					a.out.line("held for review: %s", receipt.Reason)
				} else if receipt.State != ledger.Approved {
					a.out.line("%s: %s", receipt.State, receipt.Reason)
				}
				for _, f := range receipt.Findings {
					a.out.finding("", f)
				}
			})
		},
	}
	cmd.Flags().StringVar(&bundleFile, "bundle", "", "a Sigstore bundle `file` over the manifest, as \"cosign sign-blob\" writes one")
	a.signingFlags(cmd.Flags())
	a.limitFlags(cmd.Flags())
	return cmd
}

func (a *app) bundle(ctx context.Context, file string, m *manifest.Manifest) ([]byte, error) {
	if file != "" {
		return parseFile(file, signing.MaxBundleBytes, func(data []byte) ([]byte, error) {
			_, err := signing.ParseBundle(data)
			return data, err
		})
	}
	key, err := a.signingKey(ctx)
	if err != nil {
		return nil, err
	}
	return key.Sign(m.Bytes())
}
