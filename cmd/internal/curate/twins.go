package curate

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// A Twin is a pending release that differs only in its version from one that a leak has withdrawn.
type Twin struct {
	ledger.Release
	// Of was submitted at that time, and approved by that actor.
	Of        manifest.Version `json:"of"`
	Submitted time.Time        `json:"submitted"`
	Approver  string           `json:"approver"`
}

// Twins returns a publisher's. It takes nothing on the publisher's word: each is built anew from
// the approved bytes, and must come to the pending release's digest.
func (h *History) Twins(ctx context.Context, c client.Client, id ledger.PublisherID, limits manifest.Limits, notice func(string)) (twins []Twin, err error) {
	if _, known := h.publishers[id]; !known {
		return nil, fmt.Errorf("there is no publisher %s", id)
	}
	for _, l := range h.losses(id) {
		for _, pending := range l.sound {
			if pending.state != ledger.Pending {
				continue
			}
			old, err := l.original(ctx, c, pending, limits, notice)
			if err != nil {
				return nil, err
			}
			if old != nil {
				twins = append(twins, Twin{pending.Release, old.Version, old.submitted, old.approver})
			}
		}
	}
	return twins, nil
}

// original returns the lost release that pending repeats, or nil. Of several in a row it returns
// the first: that is the one that a person read, and a thief may have made the others.
func (l loss) original(ctx context.Context, c client.Client, pending *life, limits manifest.Limits, notice func(string)) (found *life, err error) {
	for _, old := range l.lost {
		if old.approval == 0 || pending.entry < old.entry {
			continue
		}
		m, err := fetchManifest(ctx, c, old.Release, limits, notice)
		if err != nil {
			return nil, err
		}
		if isTwin(m, pending.Release, limits) {
			found = old
		} else if found != nil {
			break
		}
	}
	return found, nil
}

func isTwin(old *manifest.Manifest, r ledger.Release, limits manifest.Limits) bool {
	m, err := build(old.Contents(), r.Version, limits)
	return err == nil && m.Digest() == r.Digest
}

// fetchManifest returns the bytes of a release that was once approved, checked against the ledger's digest.
func fetchManifest(ctx context.Context, c client.Client, r ledger.Release, limits manifest.Limits, notice func(string)) (*manifest.Manifest, error) {
	e, err := patiently(ctx, notice, "the registry", func() (ledger.Evidence, error) {
		return endpoint.Get[ledger.Evidence](ctx, c.Endpoint, "/evidence", url.Values{"name": {string(r.Name)}, "version": {string(r.Version)}})
	})
	if err != nil {
		return nil, err
	}
	if manifest.Sum(e.Manifest) != r.Digest {
		return nil, fmt.Errorf("the registry's copy of %s is not the one in its ledger", r.Ref)
	}
	return manifest.Parse(e.Manifest, limits)
}
