package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/editors"
)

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

func (a *app) configUnwrap() *cobra.Command {
	var o editFlags
	cmd := &cobra.Command{
		Use:   "unwrap [FILE…]",
		Short: "Take back what wrap and install did to editors' files",
		Long:  scopeHelp + "\nEdits that were made since are kept, and so are the pins.",
		RunE: func(cmd *cobra.Command, paths []string) error {
			places, err := a.places(cmd, paths, o.editors)
			if err != nil {
				return err
			}
			v, err := a.verifier()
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
					r, err = a.backups(v).Revert(f)
				}
				if err != nil {
					status = report(hinted{err, "that file was left alone"})
					continue
				}
				if r.Changes() {
					reversals = append(reversals, r)
				}
				if r.Changes() || len(r.Kept) > 0 {
					done.Files = append(done.Files, a.showReversal(place, r))
				}
			}
			if done.Written = len(reversals) > 0 && !o.dryRun; done.Written {
				if err := cmp.Or(a.out.err, confirm(cmd.Context(), o.yes, "Make these changes?")); err != nil {
					return err
				}
				for _, r := range reversals {
					if err := r.Apply(); err != nil {
						return err
					}
				}
			}
			return cmp.Or(result(a.out, done, func() {
				if done.Written {
					a.out.line(`restored %s; the pins stay, and "assay unpin" takes one out`, plural(len(reversals), "file"))
				} else {
					a.out.line("nothing was changed")
				}
			}), exitWith(status))
		},
	}
	o.editors.add(cmd, "restore only this `editor`'s files")
	o.addConsent(cmd.Flags())
	cmd.Flags().BoolVar(&a.global, "global", false, "take your own files, instead of the repository's")
	return cmd
}

func (a *app) showReversal(place editors.Place, r *editors.Reversal) unwrappedFile {
	for _, key := range r.Restored {
		a.out.line("%s: %s gets back what it had", place, key)
	}
	for _, key := range r.Removed {
		a.out.line("%s: %s is taken out", place, key)
	}
	for _, key := range r.Kept {
		a.out.line("%s: %s stays guarded, since no backup on this machine has it otherwise", place, key)
	}
	return unwrappedFile{place.String(), r.Restored, r.Removed, r.Kept}
}
