package main

import (
	"context"
	"fmt"
	"time"

	"github.com/moby/sys/atomicwriter"
	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
)

func (a *app) resolveRef(ctx context.Context, ref manifest.Ref) (*verify.Release, error) {
	v, err := a.verifier()
	if err != nil {
		return nil, err
	}
	return v.Resolve(ctx, ref)
}

func (a *app) resolve() *cobra.Command {
	type resolved struct {
		ledger.Approval
		State       ledger.State          `json:"state"`
		AsOf        time.Time             `json:"asOf"`
		Definitions map[manifest.Kind]int `json:"definitions"`
	}
	var output string
	cmd := &cobra.Command{
		Use:   "resolve NAME[@VERSION]",
		Short: "Show a release's verified provenance, without connecting to it",
		Args:  count(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ref, err := manifest.ParseRef(args[0])
			if err != nil {
				return err
			}
			r, err := a.resolveRef(cmd.Context(), ref)
			if err != nil {
				return err
			}
			if output != "" {
				if err := atomicwriter.WriteFile(output, r.Manifest().Bytes(), 0o644); err != nil {
					return fmt.Errorf("cannot write %s: %w", output, err)
				}
			}
			return result(a.out, resolved{*r.Approval(), ledger.Approved, r.AsOf(), countKinds(r.Manifest())}, func() {
				a.out.line("%s", r.Manifest().Ref())
				a.out.table(provenance(r)...)
			})
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "also write the verified manifest to this `file`")
	a.limitFlags(cmd.Flags())
	return cmd
}
