package registry

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify/outbound"
)

func (r *Registry) roots() signing.RootSource {
	return r.options.Sigstore.Roots(trustroot.Options{
		Cache:  filepath.Join(r.options.Dir, trustroot.Folder),
		Client: outbound.RedirectingClient(0),
	})
}

// unchecked returns the error for a signature that could not be checked, and nil for any other.
// A root that is named and cannot be had is a fault of the service, so the caller tries again.
func (r *Registry) unchecked(err error) error {
	switch {
	case !errors.Is(err, signing.ErrNoRoot):
		return nil
	case r.options.Sigstore == nil:
		return model.Errorf(model.BadSignature, `this registry has no Sigstore trusted root to check a keyless signature with; its operator gives one to "assay serve" with --sigstore-root or --sigstore-tuf`)
	}
	return err
}

// claimant returns the fingerprint under which the allowlist is asked about a bundle. Of a
// certificate's identities that is the narrowest on record, unless one has leaked: no other makes that good.
func claimant(ctx context.Context, v *journal.View, b *signing.Bundle) (manifest.Digest, error) {
	claims := b.Claims()
	if len(claims) == 0 {
		return b.Signer(), nil
	}
	var known []manifest.Digest
	for _, id := range claims {
		p, err := publisherByKey(ctx, v, id.Fingerprint())
		switch {
		case err != nil:
			return manifest.Digest{}, err
		case p == nil:
		case slices.Contains(p.Leaked, id):
			return id.Fingerprint(), nil
		default:
			known = append(known, id.Fingerprint())
		}
	}
	if len(known) == 0 {
		return manifest.Digest{}, model.Errorf(model.UnknownPublisher, "unknown publisher: %s is not on this registry's allowlist", claims[len(claims)-1])
	}
	return known[0], nil
}
