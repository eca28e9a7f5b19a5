package registry

import (
	"context"
	"fmt"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A purpose says why the allowlist is asked about a key.
type purpose int

const (
	// forPush is for a new release, which a retired key may not sign.
	forPush purpose = iota
	// forDecision is for a release that was pushed earlier, which stays valid when its key is retired.
	forDecision
)

// An admission is the allowlist's permission for one identity to use one server name.
type admission struct {
	publisher ledger.Publisher
	// curated is true if the publisher signs as a curator, outside its own namespaces.
	curated bool
	// exempt is true if an allow entry covers the name, so that it does not count as a lookalike.
	exempt bool
	why    string
}

// admitKey returns the publisher and the identity with that fingerprint, if the allowlist lets it sign.
func admitKey(
	ctx context.Context, v *journal.View, fingerprint manifest.Digest, to purpose,
) (*ledger.Publisher, signing.Identity, error) {
	p, err := publisherByKey(ctx, v, fingerprint)
	identity, found := identityOf(p, fingerprint)
	switch {
	case err != nil:
	case !found:
		err = model.Errorf(model.UnknownPublisher,
			"unknown publisher: the key %s is not on this registry's allowlist", fingerprint)
	case p.State == ledger.PublisherUnreviewed:
		err = model.Errorf(model.UnreviewedPublisher,
			"the publisher %s is unreviewed: an admin has not approved it yet", p.ID)
	case p.State != ledger.PublisherApproved:
		err = model.Errorf(model.BlockedPublisher, "the publisher %s is blocked", p.ID)
	case slices.Contains(p.Leaked, identity):
		err = model.Errorf(model.RetiredKey, "%s of the publisher %s is marked as leaked", identity, p.ID)
	case to == forPush && slices.Contains(p.Retired, identity):
		err = model.Errorf(model.RetiredKey,
			"%s of the publisher %s is retired; sign with its present key", identity, p.ID)
	}
	return p, identity, err
}

func identityOf(p *ledger.Publisher, fingerprint manifest.Digest) (signing.Identity, bool) {
	if p != nil {
		for _, identity := range review.AllIdentities(*p) {
			if identity.Fingerprint() == fingerprint {
				return identity, true
			}
		}
	}
	return signing.Identity{}, false
}

// admitBundle returns the identity against which a pushed bundle must be verified. A certificate can match several
// identities. The narrowest one on record is used, but if any of them is marked as leaked, the push is refused.
func admitBundle(ctx context.Context, v *journal.View, b *signing.Bundle) (none signing.Identity, _ error) {
	var fingerprint manifest.Digest
	claims := b.Claims()
	for _, id := range claims {
		p, err := publisherByKey(ctx, v, id.Fingerprint())
		if err != nil {
			return none, err
		}
		if p != nil && (fingerprint.IsZero() || slices.Contains(p.Leaked, id)) {
			fingerprint = id.Fingerprint()
		}
	}
	if len(claims) == 0 {
		fingerprint = b.Signer()
	} else if fingerprint.IsZero() {
		return none, model.Errorf(model.UnknownPublisher,
			"unknown publisher: %s is not on this registry's allowlist", claims[len(claims)-1])
	}
	_, identity, err := admitKey(ctx, v, fingerprint, forPush)
	return identity, err
}

// admitName is the allowlist's whole answer for an identity and a server's name.
func admitName(
	ctx context.Context, l *Ledger, v *journal.View, fingerprint manifest.Digest, name manifest.Name, to purpose,
) (none admission, _ error) {
	p, _, err := admitKey(ctx, v, fingerprint, to)
	if err == nil {
		err = checkNotDenied(ctx, l, v, name)
	}
	if err != nil {
		return none, err
	}
	allow, err := fromState(ctx, l, v, func(s *state.State) *model.Rule { return s.Covering(ledger.Allow, name, p.ID) })
	if err != nil {
		return none, err
	}
	namespace := ledger.Namespace(name.Namespace())
	owner := slices.Contains(p.Namespaces, namespace)
	a := admission{publisher: *p, curated: p.Curator && !owner, exempt: allow != nil}
	switch {
	case owner:
		a.why = fmt.Sprintf("the publisher %s holds the namespace %s", p.ID, namespace)
	case allow != nil:
		a.why = fmt.Sprintf("the allowlist says %q", allow.Rule)
	case !p.Curator:
		return none, model.Errorf(model.WrongNamespace,
			"the publisher %s may not publish in the namespace %s; it has %v", p.ID, namespace, p.Namespaces)
	default:
		holder, err := holderOf(ctx, l, v, p.ID, namespace)
		if err != nil {
			return none, err
		}
		// What a curator pushed before the namespace's owner enrolled can still be decided on.
		if holder != nil && to == forPush {
			return none, model.Errorf(model.WrongNamespace, "%s, so a curator needs an allow entry for it", holder)
		}
		a.why = fmt.Sprintf("the publisher %s is a curator, and nobody holds the namespace %s", p.ID, namespace)
	}
	return a, nil
}

func checkNotDenied(ctx context.Context, l *Ledger, v *journal.View, name manifest.Name) error {
	deny, err := fromState(ctx, l, v, func(s *state.State) *model.Rule { return s.Covering(ledger.Deny, name, "") })
	if err != nil || deny == nil {
		return err
	}
	return model.Errorf(model.DeniedName, "%s is denied here, by the entry %s: %s", name, deny.Name, deny.Reason)
}

// checkMayEnable refuses to approve or reinstate a release if the allowlist no longer admits it,
// or if the actor is one of its publisher's maintainers.
func checkMayEnable(
	ctx context.Context, l *Ledger, v *journal.View, by model.Actor, name manifest.Name, s ledger.Submission,
) error {
	a, err := admitName(ctx, l, v, s.Identity.Fingerprint(), name, forDecision)
	if err != nil {
		return err
	}
	return review.CheckNotMaintainer(by, a.publisher.ID, a.publisher.Maintainers)
}
