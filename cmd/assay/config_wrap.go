package main

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/signing/manifest"
)

func (a *app) configWrap() *cobra.Command {
	var o editFlags
	var as []string
	cmd := &cobra.Command{
		Use:   "wrap [FILE…]",
		Short: "Pin the servers in editors' files, and put the guard in front of each",
		Long: scopeHelp + `
A server whose package or URL is in the catalog gets a pin that follows it. Any
other is started and pinned as it is, where unsigned pins are allowed.`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			places, err := a.places(cmd, paths, o.editors)
			if err != nil {
				return err
			}
			if len(places) == 0 {
				return errors.New(a.noFiles())
			}
			plan, err := a.newPlan(o)
			if err != nil {
				return err
			}
			if err := a.prepareMatching(cmd, plan, as); err != nil {
				return err
			}
			var files []*editors.File
			status := 0
			for _, place := range places {
				f, err := editors.Read(place)
				if err == nil && len(f.Servers) > 0 {
					err = f.Writable()
				}
				if err != nil {
					status = graver(status, report(hinted{err, "that file was left alone"}))
					continue
				}
				setup, err := a.setupOf(plan.Verifier, place)
				if err == nil {
					err = plan.Wrap(cmd.Context(), f, setup)
				}
				if err != nil {
					return err
				}
				files = append(files, f)
			}
			for key := range plan.Names {
				if !slices.ContainsFunc(plan.Changes, func(c *editors.Change) bool { return c.Server.Key == key }) {
					return usage(cmd, "--as names %q, and no file has such a server", key)
				}
			}
			if err := a.askToStart(cmd, plan, o); err != nil {
				return err
			}
			skipped, err := a.carryOut(cmd.Context(), plan, files, o)
			return cmp.Or(err, exitWith(graver(status, skipped)))
		},
	}
	o.editors.add(cmd, "wrap only this `editor`'s files")
	cmd.Flags().StringArrayVar(&as, "as", nil, "`KEY=NAME`: the catalog's name for an entry whose command does not tell")
	a.editFlags(cmd, &o)
	a.listingFlags(cmd.Flags())
	return cmd
}

func (a *app) prepareMatching(cmd *cobra.Command, plan *editors.Plan, as []string) error {
	plan.Names = map[string]manifest.Name{}
	for _, pair := range as {
		at := strings.LastIndex(pair, "=")
		name, err := manifest.ParseName(pair[at+1:])
		if at < 1 || err != nil {
			return usage(cmd, "--as takes an entry's key and a server's name, such as notes=com.acme/notes")
		}
		plan.Names[pair[:at]] = name
	}
	t, err := plan.Verifier.Trust()
	if err != nil || len(t.Registries) == 0 {
		return err
	}
	c, err := a.client()
	plan.Registry = c.Endpoint
	return err
}

// askToStart gets consent before a command from a file is run, since anyone may have written that file.
func (a *app) askToStart(cmd *cobra.Command, plan *editors.Plan, o editFlags) error {
	var rows [][]string
	for _, pin := range plan.Pins {
		if pin.Starts() {
			rows = append(rows, []string{"  " + string(pin.Ref.Name), pin.Launch.String()})
		}
	}
	if len(rows) == 0 {
		return nil
	}
	a.out.line("No catalog vouches for these, so each is started or contacted to pin what it says:")
	if a.out.table(rows...); o.dryRun {
		return a.out.err
	}
	return cmp.Or(a.out.err, confirm(cmd.Context(), o.yes, "Start them?"))
}
