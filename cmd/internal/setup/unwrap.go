package setup

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
)

type unwrappedFile struct {
	File     string   `json:"file"`
	Restored []string `json:"restored"`
	Removed  []string `json:"removed"`
	Kept     []string `json:"kept"`
}

func unwrapCommand(a *cli.App) *cobra.Command {
	var o editFlags
	var done struct {
		Written bool            `json:"written"`
		Files   []unwrappedFile `json:"files"`
	}
	cmd := cli.Command("unwrap [FILE…]", nil, "Undo what wrap and install did to editors' files"+filesHelp+
		"\nLater edits to the files are kept, and so are the pins.")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		places, err := findPlaces(a, cmd, paths, o.editors)
		if err != nil {
			return err
		}
		v, err := a.Verifier()
		if err != nil {
			return err
		}
		var reversals []*editors.Reversal
		status := 0
		for _, place := range places {
			var r *editors.Reversal
			f, err := editors.Read(place)
			if err == nil {
				r, err = backupsOf(v).Revert(f)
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
		if len(reversals) == 0 || o.dryRun {
			return cmp.Or(cli.PrintLine(a.Out, done, "nothing was changed"), cli.ExitWith(status))
		}
		if err := a.Out.Confirm(cmd.Context(), o.yes, "Make these changes?"); err != nil {
			return err
		}
		for _, r := range reversals {
			if err := r.Apply(); err != nil {
				return err
			}
		}
		done.Written = true
		const summary = `restored %s; the pins stay, and "assay unpin" removes one`
		return cmp.Or(cli.PrintLine(a.Out, done, summary, cli.Plural(len(reversals), "file")), cli.ExitWith(status))
	}
	o.editors.define(cmd, "restore only the files of this `editor`")
	o.defineConsent(cmd.Flags())
	cmd.Flags().BoolVar(&a.Global, "global", false, "use your own files instead of the repository's")
	return cmd
}

func showReversal(out *cli.Output, place editors.Place, r *editors.Reversal) unwrappedFile {
	for _, key := range r.Restored {
		out.Line("%s: %s gets its original entry back", place, key)
	}
	for _, key := range r.Removed {
		out.Line("%s: %s is removed", place, key)
	}
	for _, key := range r.Kept {
		out.Line("%s: %s stays guarded, because no backup on this machine has its original entry", place, key)
	}
	return unwrappedFile{place.String(), r.Restored, r.Removed, r.Kept}
}
