package state

import (
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

// subjects has what is needed to filter the ledger's entries. It is compact, because a replica holds it for them all.
type subjects struct {
	entries []subject
	// publishers has the publisher of each entry that is about one, and not about a release.
	publishers      []ledger.PublisherID
	actors, actions stringTable
}

type subject struct {
	// about is a position among the submitted releases if isRelease is set, and otherwise in publishers. It is -1 if
	// the entry is about neither.
	about int32
	// actor is -1 for a release's own publisher. That keeps the table of actors small.
	actor     int32
	action    int16
	isRelease bool
}

// A stringTable gives each distinct string a number.
type stringTable struct {
	all     []string
	numbers map[string]int32
}

func (t *stringTable) number(s string) int32 {
	n, known := t.numbers[s]
	if !known {
		if t.numbers == nil {
			t.numbers = map[string]int32{}
		}
		n, t.all = int32(len(t.all)), append(t.all, s)
		t.numbers[s] = n
	}
	return n
}

const publisherActor = "publisher:"

// add records the ledger's next entry. release is its position among the submitted releases, or -1.
func (s *subjects) add(e ledger.Entry, release int) {
	entry := subject{about: int32(release), actor: -1, action: int16(s.actions.number(string(e.Action)))}
	entry.isRelease = release >= 0
	if e.Action != ledger.ReleaseSubmit || e.Actor != publisherActor+string(e.Submission.Publisher) {
		entry.actor = s.actors.number(e.Actor)
	}
	if e.Publisher != nil {
		entry.about, s.publishers = int32(len(s.publishers)), append(s.publishers, e.Publisher.ID)
	} else if e.Rule != nil {
		entry.about, s.publishers = int32(len(s.publishers)), append(s.publishers, e.Rule.Publisher)
	}
	s.entries = append(s.entries, entry)
}

// Actions returns the actions that occur in the ledger, sorted.
func (s *State) Actions() []string { return slices.Sorted(slices.Values(s.subjects.actions.all)) }

// A Found is one page of the entries that match a filter.
type Found struct {
	// Entries has their indexes, newest first.
	Entries []int64
	// Total counts the matches on all pages, and Newer those on the pages before this one.
	Total, Newer int
	// Previous is the value of before for the previous page.
	Previous int64
}

// FindEntries returns up to limit entries that match and are below before, in a ledger of size entries.
func (s *State) FindEntries(filter model.EntryFilter, before, size int64, limit int) (found Found) {
	matches := s.matcher(filter)
	for i := before - 1; i >= 0; i-- {
		if matches(s.subjects.entries[i]) {
			if found.Total++; len(found.Entries) < limit {
				found.Entries = append(found.Entries, i)
			}
		}
	}
	for i := before; i < size; i++ {
		if matches(s.subjects.entries[i]) {
			if found.Newer++; found.Newer <= limit {
				found.Previous = i + 1
			}
		}
	}
	found.Total += found.Newer
	return found
}

// textMatcher matches text that contains part, in any case. If isWhole is set, the text must equal part, so that a
// link to the history of "a.b/notes" does not also show "a.b/notes-2".
func textMatcher(part string, isWhole bool) func(string) bool {
	part = strings.ToLower(part)
	return func(text string) bool {
		return part == "" || strings.Contains(strings.ToLower(text), part) && (!isWhole || len(text) == len(part))
	}
}

// matching says for each string of the table whether it matches.
func (t *stringTable) matching(matches func(string) bool) (found []bool) {
	for _, s := range t.all {
		found = append(found, matches(s))
	}
	return found
}

func (s *State) matcher(f model.EntryFilter) func(subject) bool {
	_, knownActor := s.subjects.actors.numbers[f.Actor]
	id, isPublisher := strings.CutPrefix(f.Actor, publisherActor)
	_, knownPublisher := s.EverApproved[ledger.PublisherID(id)]
	name := textMatcher(f.Name, s.Releases.HasName(f.Name))
	actor := textMatcher(f.Actor, knownActor || isPublisher && knownPublisher)
	actors := s.subjects.actors.matching(actor)
	actions := s.subjects.actions.matching(textMatcher(f.Action, false))
	return func(e subject) bool {
		switch {
		case !actions[e.action] || e.actor >= 0 && !actors[e.actor]:
			return false
		case !e.isRelease:
			return f.Name == "" && f.Version == "" &&
				(f.Publisher == "" || e.about >= 0 && s.subjects.publishers[e.about] == f.Publisher)
		case f == model.EntryFilter{Action: f.Action}:
			return true
		}
		ref, publisher := s.Releases.Submitted(int(e.about))
		return (f.Publisher == "" || f.Publisher == publisher) && name(string(ref.Name)) &&
			(f.Version == "" || f.Version == string(ref.Version)) &&
			(e.actor >= 0 || f.Actor == "" || actor(publisherActor+string(publisher)))
	}
}
