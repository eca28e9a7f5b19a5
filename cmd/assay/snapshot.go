package main

import (
	"fmt"

	"github.com/moby/sys/atomicwriter"
	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/signing/manifest"
)

func (a *app) snapshot() *cobra.Command {
	type written struct {
		File     string         `json:"file"`
		Releases []manifest.Ref `json:"releases"`
	}
	var w written
	cmd := &cobra.Command{
		Use:   "snapshot [NAME[@VERSION]…] -o FILE",
		Short: "Write evidence and a fresh status to one file, for an air gap",
		Long:  "Without names it takes the lockfile's signed pins. On the other side, set ASSAY_REGISTRY=file:FILE.",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if w.File == "" {
				return usage(cmd, "-o FILE is required")
			}
			if w.Releases, err = a.refsOrPins(args); err != nil {
				return err
			}
			v, err := a.verifier()
			if err != nil {
				return err
			}
			data, err := v.Export(cmd.Context(), w.Releases)
			if err != nil {
				return err
			}
			if err := atomicwriter.WriteFile(w.File, data, 0o644); err != nil {
				return fmt.Errorf("cannot write %s: %w", w.File, err)
			}
			return result(a.out, w, func() { a.out.line("wrote %s, with %s", w.File, plural(len(w.Releases), "release")) })
		},
	}
	cmd.Flags().StringVarP(&w.File, "output", "o", "", "the `file` to write")
	a.lockFlag(cmd.Flags())
	a.limitFlags(cmd.Flags())
	return cmd
}

func (a *app) refsOrPins(args []string) (refs []manifest.Ref, err error) {
	for _, arg := range args {
		ref, err := manifest.ParseRef(arg)
		if err != nil {
			return nil, err
		}
		refs = append(refs, ref)
	}
	if len(refs) > 0 {
		return refs, nil
	}
	_, pins, err := a.pins(nil)
	for _, pin := range pins {
		if pin.Follow {
			refs = append(refs, manifest.Ref{Name: pin.Name})
		}
		if pin.Signer != nil {
			refs = append(refs, pin.Ref)
		}
	}
	return refs, err
}
