package registry

import (
	"context"
	"fmt"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A purpose says whether a key is signing something new.
type purpose bool

const (
	pushing purpose = true
	// deciding is on a release that was pushed before, which a retired key does not spoil.
	deciding purpose = false
)

// An admission is the allowlist's leave for one identity to use one name.
type admission struct {
	ledger.Signer
	Curated bool
	why     string
	// exempt means that an allow entry covers the name, whatever it resembles.
	exempt         bool
	namespaces     []ledger.Namespace
	maintainers    []string
	packageUpdates bool
}

// admit returns the publisher and identity with that fingerprint, if the allowlist lets it sign.
func admit(ctx context.Context, v *journal.View, fingerprint manifest.Digest, to purpose) (*ledger.Publisher, signing.Identity, error) {
	p, err := publisherByKey(ctx, v, fingerprint)
	if err != nil {
		return nil, signing.Identity{}, err
	}
	identity, found := identityOf(p, fingerprint)
	switch {
	case !found:
		err = model.Errorf(model.UnknownPublisher, "unknown publisher: the key %s is not on this registry's allowlist", fingerprint)
	case p.State == ledger.PublisherUnreviewed:
		err = model.Errorf(model.UnreviewedPublisher, "the publisher %s is unreviewed: an admin has not approved it yet", p.ID)
	case p.State != ledger.PublisherApproved:
		err = model.Errorf(model.BlockedPublisher, "the publisher %s is blocked", p.ID)
	case slices.Contains(p.Leaked, identity):
		err = model.Errorf(model.RetiredKey, "%s of the publisher %s is marked as leaked", identity, p.ID)
	case to == pushing && slices.Contains(p.Retired, identity):
		err = model.Errorf(model.RetiredKey, "%s of the publisher %s is retired; sign with its present key", identity, p.ID)
	}
	return p, identity, err
}

func identityOf(p *ledger.Publisher, fingerprint manifest.Digest) (signing.Identity, bool) {
	if p != nil {
		for _, identity := range allIdentities(*p) {
			if identity.Fingerprint() == fingerprint {
				return identity, true
			}
		}
	}
	return signing.Identity{}, false
}

func allIdentities(p ledger.Publisher) []signing.Identity {
	return slices.Concat(p.Identities, p.Retired, p.Leaked)
}

// admitName is the allowlist's whole answer for an identity and a server's name.
func (r *Registry) admitName(ctx context.Context, v *journal.View, fingerprint manifest.Digest, name manifest.Name, to purpose) (admission, error) {
	p, identity, err := admit(ctx, v, fingerprint, to)
	if err == nil {
		err = r.checkDenied(ctx, v, name)
	}
	if err != nil {
		return admission{}, err
	}
	a := admission{Signer: ledger.Signer{Publisher: p.ID, Identity: identity}, namespaces: p.Namespaces, maintainers: p.Maintainers, packageUpdates: p.PackageUpdates}
	var allow model.Rule
	if err := r.consult(ctx, v, func(m *mirror) { allow, a.exempt = m.covering(ledger.Allow, name, p.ID) }); err != nil {
		return admission{}, err
	}
	namespace := ledger.Namespace(name.Namespace())
	if slices.Contains(p.Namespaces, namespace) {
		a.why = fmt.Sprintf("the publisher %s holds the namespace %s", p.ID, namespace)
		return a, nil
	}
	if a.Curated = p.Curator; a.exempt {
		a.why = fmt.Sprintf("the allowlist says %q", allow.Rule)
		return a, nil
	}
	if !p.Curator {
		return admission{}, model.Errorf(model.WrongNamespace, "the publisher %s may not publish in the namespace %s; it has %v", p.ID, namespace, p.Namespaces)
	}
	// What a curator pushed before the owner enrolled can still be decided on.
	if _, holder, err := holderOf(ctx, v, p.ID, namespace); err != nil {
		return admission{}, err
	} else if holder != "" && to == pushing {
		return admission{}, model.Errorf(model.WrongNamespace, "the namespace %s belongs to the publisher %s, so a curator needs an allow entry for it", namespace, holder)
	}
	a.why = fmt.Sprintf("the publisher %s is a curator, and nobody holds the namespace %s", p.ID, namespace)
	return a, nil
}

func (r *Registry) checkDenied(ctx context.Context, v *journal.View, name manifest.Name) error {
	var deny model.Rule
	var denied bool
	if err := r.consult(ctx, v, func(m *mirror) { deny, denied = m.covering(ledger.Deny, name, "") }); err != nil || !denied {
		return err
	}
	return model.Errorf(model.DeniedName, "%s is denied here, by the entry %s: %s", name, deny.Name, deny.Reason)
}
