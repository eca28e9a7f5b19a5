package registry

import (
	"context"
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lookalike"
)

// A mirror is what a replica knows from the proven ledger alone. Decisions rest on it, so no row can
// add an approver, undo a rejection or hide a release. It is used only through [Registry.consult].
type mirror struct {
	follower journal.Follower

	// releases has a lock of its own, so that the catalog reads it without waiting for a decision.
	releases *releaseIndex
	history  history
	// escaped has the names whose OCI repository is not the name itself.
	escaped map[string]manifest.Name
	// keys has the entry that brought each of the registry's own keys into use.
	keys  map[signing.Identity]int64
	rules []model.Rule
	// names has every server name and namespace that was ever submitted, requested or granted.
	names lookalike.Index
	// brands is nil until it is needed, and again after a rule has changed.
	brands *lookalike.Index
	// ids has every publisher's. They are compared only at enrolment, so they need no index.
	ids lookalike.EncodedWords
	// namespaces has the entry that first granted each, or submitted to it, and whether it has ever had an approved release.
	namespaces map[ledger.Namespace]standing
	// vetted says of every publisher whether it was ever approved.
	vetted map[ledger.PublisherID]bool
	// votes has the votes so far on each release that waits.
	votes map[manifest.Digest][]vote
	// waivers has, for each server name, the release on which each waiver was given.
	waivers map[string]map[ledger.Waiver]manifest.Digest
}

func newMirror() *mirror {
	return &mirror{
		escaped: map[string]manifest.Name{}, keys: map[signing.Identity]int64{}, releases: newReleaseIndex(), history: history{seed: maphash.MakeSeed()},
		namespaces: map[ledger.Namespace]standing{}, vetted: map[ledger.PublisherID]bool{},
		votes: map[manifest.Digest][]vote{}, waivers: map[string]map[ledger.Waiver]manifest.Digest{},
	}
}

// consult brings the mirror up to the view's head, and runs use on it. What use keeps, it must copy.
func (r *Registry) consult(ctx context.Context, v *journal.View, use func(*mirror)) error {
	return r.mirror.follower.Follow(ctx, v, r.mirror.apply, func() { use(r.mirror) })
}

func (m *mirror) apply(e ledger.Entry) {
	switch {
	case e.Key != nil:
		m.keys[*e.Key] = e.Index
	case e.Rule != nil:
		m.brands = nil
		if m.rules = slices.DeleteFunc(m.rules, func(r model.Rule) bool { return r.Rule == *e.Rule }); e.Action == ledger.RuleAdd {
			m.rules = append(m.rules, model.Rule{*e.Rule, e.Reason})
		}
	case e.Publisher != nil:
		if _, known := m.vetted[e.Publisher.ID]; !known {
			m.ids = m.ids.Append(string(e.Publisher.ID))
		}
		m.vetted[e.Publisher.ID] = m.vetted[e.Publisher.ID] || e.Publisher.State == ledger.PublisherApproved
		for _, namespace := range e.Publisher.Namespaces {
			if m.names.AddNamespace(string(namespace)); e.Publisher.State == ledger.PublisherApproved {
				m.use(namespace, e.Index)
			}
		}
	case e.Release != nil:
		m.applyRelease(e)
	}
	m.history.add(m.subject(e))
}

func (m *mirror) applyRelease(e ledger.Entry) {
	// What is kept of a name then shares one string's memory.
	if known := m.releases.listings(e.Release.Name); len(known) > 0 && known[0].ref.Name == e.Release.Name {
		e.Release.Name = known[0].ref.Name
	}
	name, digest := e.Release.Name.Lower(), e.Release.Digest
	m.releases.apply(e)
	switch e.Action {
	case ledger.ReleaseSubmit:
		m.names.Add(string(e.Release.Name))
		if repository := oci.Repository(e.Release.Name); repository != name {
			m.escaped[repository] = e.Release.Name
		}
		m.use(ledger.Namespace(e.Release.Name.Namespace()), e.Index)
	case ledger.ReleaseVote:
		m.votes[digest] = append(m.votes[digest], vote{model.Actor(e.Actor), e.TokenID, e.Time})
	case ledger.ReleaseWaive:
		if m.waivers[name] == nil {
			m.waivers[name] = map[ledger.Waiver]manifest.Digest{}
		}
		m.waivers[name][*e.Waiver] = digest
	case ledger.ReleaseRevoke, ledger.ReleaseQuarantine:
		// Whatever was wrong with the release may be the very thing that was waived.
		maps.DeleteFunc(m.waivers[name], func(_ ledger.Waiver, on manifest.Digest) bool { return on == digest })
		fallthrough
	case ledger.ReleaseReject, ledger.ReleaseClear:
		delete(m.votes, digest)
	case ledger.ReleaseApprove:
		delete(m.votes, digest)
		if namespace := ledger.Namespace(e.Release.Name.Namespace()); !m.namespaces[namespace].approved {
			m.namespaces[namespace] = standing{m.namespaces[namespace].since, true}
		}
	}
}

func (m *mirror) use(namespace ledger.Namespace, entry int64) {
	if _, ok := m.namespaces[namespace]; !ok {
		m.namespaces[namespace] = standing{since: entry}
	}
}

// covering returns the first rule of a kind, for that publisher or for all, whose pattern matches name.
func (m *mirror) covering(kind ledger.RuleKind, name manifest.Name, publisher ledger.PublisherID) (model.Rule, bool) {
	for _, r := range m.rules {
		if r.Kind == kind && (r.Publisher == "" || r.Publisher == publisher) && r.Covers(name) {
			return r, true
		}
	}
	return model.Rule{}, false
}

// protected runs check on the protected names, and leaves out those that are the publisher's own.
func (m *mirror) protected(publisher ledger.PublisherID, check func(*lookalike.Index) []lookalike.Match) []lookalike.Match {
	if m.brands == nil {
		m.brands = &lookalike.Index{}
		for _, r := range m.rules {
			if r.Kind == ledger.Protect {
				m.brands.Protect(r.Name)
			}
		}
	}
	return slices.DeleteFunc(check(m.brands), func(match lookalike.Match) bool {
		own := ledger.Rule{Kind: ledger.Protect, Name: strings.ToLower(match.Name), Publisher: publisher}
		return publisher != "" && slices.ContainsFunc(m.rules, func(r model.Rule) bool { return r.Rule == own })
	})
}
