package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

func (a *app) scan() *cobra.Command {
	type finding struct {
		File string `json:"file"`
		scan.Finding
	}
	type findings struct {
		Findings []finding `json:"findings"`
	}
	cmd := &cobra.Command{
		Use:   "scan FILE…",
		Short: "Look for hidden text and injections in manifests or saved lists",
		Args:  count(1, -1),
		RunE: func(_ *cobra.Command, files []string) error {
			var all findings
			flagged := 0
			for _, file := range files {
				d, err := parseDefinitions(file, a.limits, parseDocument)
				if err != nil {
					return err
				}
				parts, err := d.listing.Parts()
				if err != nil {
					return err
				}
				if d.manifest != nil {
					parts = d.manifest.Parts()
				}
				for _, f := range scan.Definitions(parts, scan.Options{}) {
					all.Findings = append(all.Findings, finding{file, f})
					if f.Flagged() {
						flagged++
					}
				}
			}
			return failIf(flagged > 0, result(a.out, all, func() {
				for _, f := range all.Findings {
					a.out.finding(f.File+": ", f.Finding)
				}
				a.out.line("%s in %s, %d flagged", plural(len(all.Findings), "finding"), plural(len(files), "file"), flagged)
			}))
		},
	}
	a.limitFlags(cmd.Flags())
	return cmd
}

// failIf ends a command whose printed result has said what failed.
func failIf(bad bool, printing error) error {
	if bad && printing == nil {
		return exitError{status: failed}
	}
	return printing
}

func (a *app) diff() *cobra.Command {
	type changes struct {
		Changes []diff.Change `json:"changes"`
	}
	cmd := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Compare two manifests, saved lists or releases, word by word",
		Long:  "Each side is a manifest, a saved list, or NAME@VERSION in the registry.\nThe exit status is 1 if they differ.",
		Args:  count(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			old, err := a.side(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			next, err := a.side(cmd.Context(), args[1])
			if err != nil {
				return err
			}
			found := diff.Listings(old.listing, next.listing)
			if old.manifest != nil && next.manifest != nil {
				found = diff.Manifests(old.manifest, next.manifest)
			}
			return failIf(len(found) > 0, result(a.out, changes{found}, func() {
				if a.out.changes(found); len(found) == 0 {
					a.out.line("no differences")
				}
			}))
		},
	}
	a.limitFlags(cmd.Flags())
	return cmd
}

func (a *app) side(ctx context.Context, arg string) (document, error) {
	ref, err := manifest.ParseRef(arg)
	if _, missing := os.Stat(arg); err != nil || ref.Version == "" || !errors.Is(missing, fs.ErrNotExist) || strings.HasSuffix(arg, ".json") {
		return parseDefinitions(arg, a.limits, parseDocument)
	}
	r, err := a.resolveRef(ctx, ref)
	if err != nil {
		return document{}, err
	}
	return document{r.Manifest(), r.Manifest().Contents().Listing}, nil
}
