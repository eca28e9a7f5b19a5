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

// failIf ends a command whose printed result has said what failed.
func failIf(bad bool, printing error) error {
	if bad && printing == nil {
		return exitError{status: failed}
	}
	return printing
}

func (a *app) diff() *cobra.Command {
	type changes struct {
		Changes     []diff.Change  `json:"changes"`
		NewFindings []scan.Finding `json:"newFindings"`
	}
	cmd := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Compare two manifests, saved lists or releases, word by word",
		Long:  "Each side is a manifest, a saved list, or NAME@VERSION in the registry.\nFindings that only NEW has are listed. The exit status is 1 if they differ.",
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
			fresh, err := a.newFindings(old, next)
			if err != nil {
				return err
			}
			return failIf(len(found) > 0, result(a.out, changes{found, fresh}, func() {
				if a.out.changes(found); len(found) == 0 {
					a.out.line("no differences")
				}
				for _, f := range fresh {
					a.out.finding("new finding: ", f)
				}
			}))
		},
	}
	a.scanFlags(cmd.Flags())
	a.limitFlags(cmd.Flags())
	return cmd
}

// newFindings scans what diff compares: unless both sides are manifests, no server document.
func (a *app) newFindings(old, next document) ([]scan.Finding, error) {
	options, err := a.scanOptions()
	if err != nil {
		return nil, err
	}
	if old.manifest == nil || next.manifest == nil {
		old.manifest, next.manifest = nil, nil
	}
	before, err := old.parts()
	if err != nil {
		return nil, err
	}
	after, err := next.parts()
	return scan.New(scan.Definitions(before, options), scan.Definitions(after, options)), err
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
