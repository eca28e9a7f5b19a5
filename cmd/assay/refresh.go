package main

import (
	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/curate"
	"github.com/assay-mcp/assay/signing/manifest"
)

func (a *app) refresh() *cobra.Command {
	var o curatorFlags
	var forget, allowWithdrawn bool
	cmd := &cobra.Command{
		Use:   "refresh [NAME…]",
		Short: "Capture the imported servers again, and submit what changed",
		Long:  `Runs only the launches that you confirmed in "assay import", and asks nothing, so a schedule can run it.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			names, err := serverNames(args)
			if err != nil {
				return err
			}
			if forget && len(names) == 0 {
				return usage(cmd, "--forget needs the names of servers")
			}
			if allowWithdrawn && len(names) == 0 {
				return usage(cmd, "--allow-withdrawn needs the names of servers")
			}
			book, err := o.open(cmd.Context(), a)
			if err != nil {
				return err
			}
			defer book.Close()
			if names, err = book.Select(names); err != nil {
				return exitError{failed, err}
			}
			var results []curate.Result
			switch {
			case forget:
				results, err = book.Forget(names)
			case len(names) == 0:
				warn("nothing has been imported; a schedule needs the ASSAY_HOME that the import had")
			default:
				results, err = a.refreshAll(cmd, book, names, allowWithdrawn)
			}
			if err != nil {
				return err
			}
			return a.curated(results)
		},
	}
	cmd.Flags().BoolVar(&forget, "forget", false, "stop refreshing these servers; their releases stay")
	cmd.Flags().BoolVar(&allowWithdrawn, "allow-withdrawn", false, allowWithdrawnHelp)
	o.add(a, cmd.Flags())
	// These are recorded with each server at its import.
	_ = cmd.Flags().MarkHidden("protocol")
	_ = cmd.Flags().MarkHidden("client-capabilities")
	return cmd
}

func (a *app) refreshAll(
	cmd *cobra.Command, book *curate.Book, names []manifest.Name, allowWithdrawn bool,
) ([]curate.Result, error) {
	curator, err := a.curator(cmd)
	if err != nil {
		return nil, err
	}
	curator.Book, curator.AllowWithdrawn = book, allowWithdrawn
	return curator.Refresh(cmd.Context(), names)
}
