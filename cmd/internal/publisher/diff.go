package publisher

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/cmd/internal/source"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/codediff"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

func diffCommand(a *cli.App) *cobra.Command {
	var report struct {
		Changes     []diff.Change    `json:"changes"`
		Code        *codediff.Report `json:"code,omitempty"`
		NewFindings []scan.Finding   `json:"newFindings"`
	}
	cmd := cli.Command("diff OLD NEW", cli.Args(2, 2), `Compare two manifests, saved lists or releases, word by word

Each argument is a manifest, a saved list, or NAME@VERSION in the registry. It
also compares their locked code, and lists the scanner's findings that only NEW
has. The exit status is 1 if the two differ.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		documents, err := cli.ParseEach(args, func(arg string) (document, error) {
			return loadDocument(cmd.Context(), a, arg)
		})
		if err != nil {
			return err
		}
		old, next := documents[0], documents[1]
		if old.manifest != nil && next.manifest != nil {
			report.Changes = diff.Manifests(old.manifest, next.manifest)
			report.Code = compareCode(cmd.Context(), a, old.manifest, next.manifest)
		} else {
			// A saved list has no server document, so that is neither compared nor scanned.
			old.manifest, next.manifest = nil, nil
			report.Changes = diff.Listings(old.listing, next.listing)
		}
		options, optionsErr := a.ScanOptions()
		before, oldErr := old.parts()
		after, nextErr := next.parts()
		if err := cmp.Or(optionsErr, oldErr, nextErr); err != nil {
			return err
		}
		known := scan.Definitions(before, options)
		options.Approved = before
		report.NewFindings = scan.New(known, scan.Definitions(after, options))
		return cli.FailIf(len(report.Changes) > 0, cli.Print(a.Out, report, func() {
			if len(report.Changes) == 0 {
				a.Out.Line("no differences")
			}
			show.Changes(a.Out, "", report.Changes...)
			if report.Code != nil {
				show.CodeChanges(a.Out, *report.Code)
			}
			show.Findings(a.Out, "new finding: ", report.NewFindings...)
		}))
	}
	a.ScanFlags(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
}

// compareCode returns nil if both manifests have the same lock, or neither has one.
func compareCode(ctx context.Context, a *cli.App, old, next *manifest.Manifest) *codediff.Report {
	before, after := codediff.Release{Lock: old.Contents().Code}, codediff.Release{Lock: next.Contents().Code}
	if before.Lock.Digest() == after.Lock.Digest() {
		return nil
	}
	if after.Lock != nil && !codediff.SameArchives(before.Lock, after.Lock) {
		before, after = withArchive(ctx, a, old), withArchive(ctx, a, next)
	}
	return new(codediff.Compare(before, after))
}

// withArchive asks the registry first, because it still has a package that has been removed from the mirror.
func withArchive(ctx context.Context, a *cli.App, m *manifest.Manifest) codediff.Release {
	r := codediff.Release{Lock: m.Contents().Code, Missing: "an image has no archive"}
	if r.Lock == nil || r.Lock.Ecosystem == manifest.OCI {
		return r
	}
	if c, err := a.Client(); err == nil && c.Token != "" {
		if archive, err := c.Archive(ctx, m.Ref()); err == nil && codediff.IsLockedArchive(r.Lock, archive) {
			r.Archive = archive
			return r
		}
	}
	locker, err := newLocker(a)
	if err == nil {
		r.Archive, err = source.Archive(ctx, locker.Store, r.Lock)
	}
	if err != nil {
		r.Missing = err.Error()
	}
	return r
}
