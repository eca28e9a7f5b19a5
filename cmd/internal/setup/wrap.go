package setup

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/signing/manifest"
)

func configWrapCommand(a *cli.App) *cobra.Command {
	var o editFlags
	var as []string
	cmd := &cobra.Command{
		Use:   "wrap [FILE…]",
		Short: "Pin the servers in editors' files, and put the guard in front of each",
		Long: scopeHelp + `
A server whose package or URL is in the catalog gets a pin that follows it. Any
other is started and pinned as it is, where unsigned pins are allowed.`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			places, err := findPlaces(a, cmd, paths, o.editors)
			if err != nil {
				return err
			}
			if len(places) == 0 {
				return errors.New(noFilesMessage(a))
			}
			plan, err := newPlan(a, o)
			if err != nil {
				return err
			}
			if err := prepareMatching(a, cmd, plan, as); err != nil {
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
					status = cli.WorseStatus(status, cli.Report(cli.WithHint(err, "that file was left alone")))
					continue
				}
				setup, err := setupOf(a, plan.Verifier, place)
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
					return cli.UsageError(cmd, "--as names %q, and no file has such a server", key)
				}
			}
			if err := askToStart(a.Out, cmd, plan, o); err != nil {
				return err
			}
			skipped, err := applyPlan(cmd.Context(), a.Out, plan, files, o)
			return cmp.Or(err, cli.ExitWith(cli.WorseStatus(status, skipped)))
		},
	}
	o.editors.define(cmd, "wrap only this `editor`'s files")
	cmd.Flags().StringArrayVar(&as, "as", nil, "`KEY=NAME`: the catalog's name for an entry whose command does not tell")
	defineEditFlags(a, cmd, &o)
	a.ListingFlags(cmd.Flags())
	return cmd
}

func prepareMatching(a *cli.App, cmd *cobra.Command, plan *editors.Plan, as []string) error {
	plan.Names = map[string]manifest.Name{}
	for _, pair := range as {
		at := strings.LastIndex(pair, "=")
		name, err := manifest.ParseName(pair[at+1:])
		if at < 1 || err != nil {
			return cli.UsageError(cmd, "--as takes an entry's key and a server's name, such as notes=com.acme/notes")
		}
		plan.Names[pair[:at]] = name
	}
	t, err := plan.Verifier.Trust()
	if err != nil || len(t.Registries) == 0 {
		return err
	}
	c, err := a.Client()
	plan.Registry = c.Endpoint
	return err
}

// askToStart gets consent before a command from a file is run, since anyone may have written that file.
func askToStart(out *cli.Output, cmd *cobra.Command, plan *editors.Plan, o editFlags) error {
	var rows [][]string
	for _, pin := range plan.Pins {
		if pin.Starts() {
			rows = append(rows, []string{"  " + string(pin.Ref.Name), pin.Launch.String()})
		}
	}
	if len(rows) == 0 {
		return nil
	}
	out.Line("No catalog vouches for these, so each is started or contacted to pin what it says:")
	if out.Table(rows...); o.dryRun {
		return out.Err
	}
	return cmp.Or(out.Err, cli.Confirm(cmd.Context(), o.yes, "Start them?"))
}

type (
	unwrapReport struct {
		Written bool            `json:"written"`
		Files   []unwrappedFile `json:"files"`
	}
	unwrappedFile struct {
		File     string   `json:"file"`
		Restored []string `json:"restored"`
		Removed  []string `json:"removed"`
		Kept     []string `json:"kept"`
	}
)

func configUnwrapCommand(a *cli.App) *cobra.Command {
	var o editFlags
	cmd := &cobra.Command{
		Use:   "unwrap [FILE…]",
		Short: "Take back what wrap and install did to editors' files",
		Long:  scopeHelp + "\nEdits that were made since are kept, and so are the pins.",
		RunE: func(cmd *cobra.Command, paths []string) error {
			places, err := findPlaces(a, cmd, paths, o.editors)
			if err != nil {
				return err
			}
			v, err := a.Verifier()
			if err != nil {
				return err
			}
			var done unwrapReport
			var reversals []*editors.Reversal
			status := 0
			for _, place := range places {
				var r *editors.Reversal
				f, err := editors.Read(place)
				if err == nil {
					r, err = backupsOf(a.Out, v).Revert(f)
				}
				if err != nil {
					status = cli.Report(cli.WithHint(err, "that file was left alone"))
					continue
				}
				if r.Changes() {
					reversals = append(reversals, r)
				}
				if r.Changes() || len(r.Kept) > 0 {
					done.Files = append(done.Files, showReversal(a.Out, place, r))
				}
			}
			if done.Written = len(reversals) > 0 && !o.dryRun; done.Written {
				if err := cmp.Or(a.Out.Err, cli.Confirm(cmd.Context(), o.yes, "Make these changes?")); err != nil {
					return err
				}
				for _, r := range reversals {
					if err := r.Apply(); err != nil {
						return err
					}
				}
			}
			return cmp.Or(cli.Print(a.Out, done, func() {
				if done.Written {
					a.Out.Line(`restored %s; the pins stay, and "assay unpin" takes one out`, cli.Plural(len(reversals), "file"))
				} else {
					a.Out.Line("nothing was changed")
				}
			}), cli.ExitWith(status))
		},
	}
	o.editors.define(cmd, "restore only this `editor`'s files")
	o.addConsent(cmd.Flags())
	cmd.Flags().BoolVar(&a.Global, "global", false, "take your own files, instead of the repository's")
	return cmd
}

func showReversal(out *cli.Output, place editors.Place, r *editors.Reversal) unwrappedFile {
	for _, key := range r.Restored {
		out.Line("%s: %s gets back what it had", place, key)
	}
	for _, key := range r.Removed {
		out.Line("%s: %s is taken out", place, key)
	}
	for _, key := range r.Kept {
		out.Line("%s: %s stays guarded, since no backup on this machine has it otherwise", place, key)
	}
	return unwrappedFile{place.String(), r.Restored, r.Removed, r.Kept}
}
