package publisher

import (
	"context"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/source"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/codediff"
)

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
