package registry

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/launch"
)

// packages are the package versions that a release runs.
type packages struct {
	versions []launch.PackageVersion
	// unknown says that the release could not be read, so it may run anything.
	unknown bool
}

func packagesOf(m *manifest.Manifest) packages {
	d, err := launch.Parse(m.Contents().Server)
	return packages{d.Versions(), err != nil}
}

func (p packages) none() bool { return !p.unknown && len(p.versions) == 0 }

// overlap reports whether both run one package version, or might.
func (p packages) overlap(other packages) bool {
	if p.unknown || other.unknown {
		return !p.none() && !other.none()
	}
	return slices.ContainsFunc(p.versions, func(v launch.PackageVersion) bool {
		return slices.ContainsFunc(other.versions, v.Same)
	})
}

// without returns those of p that other does not name in just the same way.
func (p packages) without(other packages) packages {
	return packages{without(p.versions, other.versions), p.unknown}
}

const maxCachedPackages = 10_000

// A packageCache spares a decision from reading manifests while it holds the ledger's lock.
type packageCache struct {
	// mu guards byRelease. It is not held while a blob is read.
	mu        sync.Mutex
	byRelease map[manifest.Digest]packages
}

func (c *packageCache) get(release manifest.Digest) (packages, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, ok := c.byRelease[release]
	return p, ok
}

func (c *packageCache) put(release manifest.Digest, p packages) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.byRelease)%maxCachedPackages == 0 {
		c.byRelease = map[manifest.Digest]packages{}
	}
	c.byRelease[release] = p
}

// A packageReader reads releases' packages for one decision. It never fails, because a withdrawal must
// work without the blobs: what it cannot read is unknown.
type packageReader struct {
	blobs *oci.Store
	cache *packageCache
	// storageDown keeps a decision from waiting for the storage more than once.
	storageDown bool
}

func (r *Registry) packageReader() *packageReader {
	return &packageReader{blobs: r.blobs, cache: &r.packages}
}

func (r *packageReader) read(release manifest.Digest) packages {
	if p, ok := r.cache.get(release); ok {
		return p
	}
	if r.storageDown {
		return packages{unknown: true}
	}
	file, err := r.blobs.Get(release)
	if err != nil {
		r.storageDown = !errors.Is(err, oci.ErrCorrupt)
		return packages{unknown: true}
	}
	m, err := manifest.Parse(file, storedLimits)
	if err != nil {
		return packages{unknown: true}
	}
	p := packagesOf(m)
	r.cache.put(release, p)
	return p
}

// sharing returns the rows, other than release, that are in one of the states and share a package version with it.
func (r *packageReader) sharing(release manifest.Digest, rows []model.Release, states ...ledger.State) (found []model.Release) {
	for _, row := range rows {
		if row.Digest == release || !slices.Contains(states, row.State) {
			continue
		}
		if own := r.read(release); !own.none() && own.overlap(r.read(row.Digest)) {
			found = append(found, row)
		}
	}
	return found
}

// SamePackage returns the other releases of a name that run a package version of this one, or cannot be read.
// It leaves out those that were rejected.
func (c *Console) SamePackage(ctx context.Context, release ledger.Release) ([]model.Release, error) {
	r := c.registry
	rows, err := read(ctx, r, func(v *journal.View) ([]model.Release, error) { return r.named(ctx, v, release.Name) })
	states := []ledger.State{ledger.Pending, ledger.Approved, ledger.Quarantined, ledger.Revoked}
	return r.packageReader().sharing(release.Digest, rows, states...), err
}
