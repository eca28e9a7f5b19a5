// Package state has what a replica knows from the proven ledger alone.
//
// The registry passes every entry to [State.Apply], in order, and bases its decisions on the result. No edited
// database row can therefore add an approver, undo a rejection or hide a release. To support a new ledger action,
// start at [State.Apply]. A State is not safe for concurrent use.
package state

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/catalog"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lookalike"
)

// never stands for the entry of something that has not happened.
const never = math.MaxInt64

// A State is the result of applying the ledger's entries.
type State struct {
	// Releases has a lock of its own, so that the catalog reads it without waiting for a decision.
	Releases *catalog.Index
	// Keys has the entry that brought each of the registry's own keys into use.
	Keys map[signing.Identity]int64
	// Rules has the allow, deny and protect entries in force.
	Rules []model.Rule
	// EverApproved says of every publisher whether it was ever approved.
	EverApproved map[ledger.PublisherID]bool
	// RefusedRequests has the entry that last refused a request with each id.
	RefusedRequests map[ledger.PublisherID]int64
	// Votes has the votes so far on each release that waits for review.
	Votes map[manifest.Digest][]review.Vote
	// PastVotes has the entries of the votes on each release that has been approved since.
	PastVotes map[manifest.Digest][]int64
	// WaiverEntries has every waiver that was ever given, oldest first, for each server name in lower case.
	WaiverEntries map[string][]WaiverEntry
	// Refused has the releases that were rejected or revoked, oldest first. Both are final, so it only grows.
	Refused []ledger.Release
	// Waivers has, for each server name in lower case, the release on which each waiver was given.
	Waivers map[string]map[ledger.Waiver]manifest.Digest
	// Repositories has the server names whose OCI repository is not the name itself, by repository.
	Repositories map[string]manifest.Name
	// Policy is the entry with the organisation's policy, if there is one. Policies has the index of each such entry.
	Policy   ledger.Entry
	Policies []int64

	// names has every server name and namespace that was ever submitted, requested or granted.
	names lookalike.Index
	// protectedNames is nil until it is needed, and again after a rule has changed.
	protectedNames *lookalike.Index
	// ids has every publisher's id. They are compared only at enrolment, so they need no index.
	ids        lookalike.EncodedWords
	namespaces map[ledger.Namespace]namespaceUse
	subjects   subjects
}

// A WaiverEntry is a waiver, and the index of the entry that gave it.
type WaiverEntry struct {
	ledger.Waiver
	Entry int64
}

type namespaceUse struct {
	// since is the entry that first granted the namespace, or submitted a release to it.
	since int64
	// approved is true if a release in the namespace was ever approved.
	approved bool
}

// New returns the state of an empty ledger.
func New() *State {
	return &State{
		Releases: catalog.NewIndex(), Keys: map[signing.Identity]int64{}, EverApproved: map[ledger.PublisherID]bool{},
		Votes: map[manifest.Digest][]review.Vote{}, Waivers: map[string]map[ledger.Waiver]manifest.Digest{},
		Repositories: map[string]manifest.Name{}, namespaces: map[ledger.Namespace]namespaceUse{},
		PastVotes: map[manifest.Digest][]int64{}, WaiverEntries: map[string][]WaiverEntry{},
		RefusedRequests: map[ledger.PublisherID]int64{},
	}
}

// Apply updates the state with the ledger's next entry.
func (s *State) Apply(e ledger.Entry) {
	release := -1
	switch {
	case e.Action == ledger.PolicyApply:
		s.Policy, s.Policies = e, append(s.Policies, e.Index)
	case e.Key != nil:
		s.Keys[*e.Key] = e.Index
	case e.Rule != nil:
		s.protectedNames = nil
		s.Rules = slices.DeleteFunc(s.Rules, func(r model.Rule) bool { return r.Rule == *e.Rule })
		if e.Action == ledger.RuleAdd {
			s.Rules = append(s.Rules, model.Rule{Rule: *e.Rule, Reason: e.Reason})
		}
	case e.Publisher != nil:
		s.applyPublisher(e.Publisher, e.Index)
	case e.Release != nil:
		release = s.Releases.Apply(e)
		s.applyRelease(e)
	}
	s.subjects.add(e, release)
}

func (s *State) applyPublisher(p *ledger.Publisher, entry int64) {
	if _, known := s.EverApproved[p.ID]; !known {
		s.ids = s.ids.Append(string(p.ID))
	}
	s.EverApproved[p.ID] = s.EverApproved[p.ID] || p.State == ledger.PublisherApproved
	if p.State == ledger.PublisherRefused {
		s.RefusedRequests[p.ID] = entry
	}
	for _, namespace := range p.Namespaces {
		s.names.AddNamespace(string(namespace))
		if p.State == ledger.PublisherApproved {
			s.useNamespace(namespace, entry, false)
		}
	}
}

func (s *State) applyRelease(e ledger.Entry) {
	name, digest := e.Release.Name.Lower(), e.Release.Digest
	if e.Action == ledger.ReleaseReject || e.Action == ledger.ReleaseRevoke {
		s.Refused = append(s.Refused, *e.Release)
	}
	switch e.Action {
	case ledger.ReleaseSubmit:
		s.names.Add(string(e.Release.Name))
		if repository := oci.Repository(e.Release.Name); repository != name {
			s.Repositories[repository] = e.Release.Name
		}
		s.useNamespace(namespaceOf(name), e.Index, false)
	case ledger.ReleaseVote:
		vote := review.Vote{Attribution: model.AttributionOf(e), TokenID: e.TokenID}
		s.Votes[digest] = append(s.Votes[digest], vote)
	case ledger.ReleaseWaive:
		if s.Waivers[name] == nil {
			s.Waivers[name] = map[ledger.Waiver]manifest.Digest{}
		}
		s.Waivers[name][*e.Waiver] = digest
		s.WaiverEntries[name] = append(s.WaiverEntries[name], WaiverEntry{*e.Waiver, e.Index})
	case ledger.ReleaseRevoke, ledger.ReleaseQuarantine:
		// The release may have been withdrawn for the very finding that was waived.
		maps.DeleteFunc(s.Waivers[name], func(_ ledger.Waiver, on manifest.Digest) bool { return on == digest })
		delete(s.Votes, digest)
	case ledger.ReleaseReject, ledger.ReleaseClear:
		delete(s.Votes, digest)
	case ledger.ReleaseApprove:
		for _, vote := range s.Votes[digest] {
			s.PastVotes[digest] = append(s.PastVotes[digest], vote.Entry)
		}
		delete(s.Votes, digest)
		s.useNamespace(namespaceOf(name), e.Index, true)
	}
}

func namespaceOf(name string) ledger.Namespace {
	return ledger.Namespace(manifest.Name(name).Namespace())
}

func (s *State) useNamespace(namespace ledger.Namespace, entry int64, approved bool) {
	if use, known := s.namespaces[namespace]; !known || approved && !use.approved {
		s.namespaces[namespace] = namespaceUse{cmp.Or(use.since, entry), approved}
	}
}

// Covering returns the first rule of a kind, for that publisher or for all, whose pattern matches name. It may be nil.
func (s *State) Covering(kind ledger.RuleKind, name manifest.Name, publisher ledger.PublisherID) *model.Rule {
	for _, r := range s.Rules {
		if r.Kind == kind && (r.Publisher == "" || r.Publisher == publisher) && r.Covers(name) {
			return new(r)
		}
	}
	return nil
}

// NameMatches returns the names that a server's name could be mistaken for.
// The publisher is zero if it is unknown.
func (s *State) NameMatches(name string, p ledger.Publisher) []lookalike.Match {
	// Until a person has approved a release in the namespace, the namespace's own spelling is checked too.
	newNamespace := !s.namespaces[namespaceOf(name)].approved
	maxLevel := func(known string) lookalike.Level { return s.maxLevel(name, known, p.Namespaces) }
	return slices.Concat(
		s.withoutOwn(p.ID, s.protected().Check(name)),
		s.names.CheckWithLimits(name, newNamespace, maxLevel))
}

// maxLevel says how serious a likeness to a known name or namespace can be. Of two similar names, only the later
// one is the lookalike. Otherwise an imitator could delay the releases of the original.
func (s *State) maxLevel(name, known string, own []ledger.Namespace) lookalike.Level {
	ours, theirs := namespaceOf(name), namespaceOf(known)
	earlier := cmp.Or(s.namespaces[theirs].since, never) < cmp.Or(s.namespaces[ours].since, never)
	if strings.Contains(known, "/") {
		theirEntry, theirApproved := s.Releases.FirstUse(manifest.Name(known))
		if theirEntry == 0 {
			return ""
		}
		ourEntry, ourApproved := s.Releases.FirstUse(manifest.Name(name))
		earlier = theirEntry < cmp.Or(ourEntry, never) || theirApproved && !ourApproved
	}
	if earlier && !slices.Contains(own, theirs) {
		return lookalike.Lookalike
	}
	return lookalike.Notice
}

// PublisherInfo returns a publisher with the known names that its id and namespaces resemble.
func (s *State) PublisherInfo(p ledger.Publisher) model.PublisherInfo {
	id := string(p.ID)
	ids := lookalike.NewFilter([]string{id})
	ids.AddSimilar(s.ids)
	matches := slices.DeleteFunc(ids.Check(id), func(m lookalike.Match) bool { return m.Name == id })
	for _, namespace := range p.Namespaces {
		others := slices.DeleteFunc(s.names.CheckNamespace(string(namespace)), func(m lookalike.Match) bool {
			return slices.Contains(p.Namespaces, namespaceOf(m.Name))
		})
		matches = slices.Concat(matches, others, s.withoutOwn(p.ID, s.protected().CheckNamespace(string(namespace))))
	}
	return model.PublisherInfo{Publisher: p, Matches: matches}
}

func (s *State) protected() *lookalike.Index {
	if s.protectedNames == nil {
		s.protectedNames = &lookalike.Index{}
		for _, r := range s.Rules {
			if r.Kind == ledger.Protect {
				s.protectedNames.Protect(r.Name)
			}
		}
	}
	return s.protectedNames
}

// withoutOwn drops the matches with names that are protected for this very publisher.
func (s *State) withoutOwn(publisher ledger.PublisherID, matches []lookalike.Match) []lookalike.Match {
	return slices.DeleteFunc(matches, func(m lookalike.Match) bool {
		own := ledger.Rule{Kind: ledger.Protect, Name: strings.ToLower(m.Name), Publisher: publisher}
		return publisher != "" && slices.ContainsFunc(s.Rules, func(r model.Rule) bool { return r.Rule == own })
	})
}
