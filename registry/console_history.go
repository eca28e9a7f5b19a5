package registry

import (
	"cmp"
	"context"
	"strings"
	"unique"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A Subject is what a ledger entry is about, and who made it. As a filter, an empty member matches all.
type Subject struct {
	Name      manifest.Name
	Publisher ledger.PublisherID
	Actor     string
}

// A history has the subject of every entry. It follows the proven ledger, so no row can hide one.
type history struct {
	follower   journal.Follower
	subjects   []unique.Handle[Subject]
	publishers map[manifest.Digest]ledger.PublisherID
}

func (h *history) apply(e ledger.Entry) {
	s := Subject{Actor: e.Actor}
	switch {
	case e.Release != nil:
		if h.publishers == nil {
			h.publishers = map[manifest.Digest]ledger.PublisherID{}
		}
		if e.Submission != nil {
			h.publishers[e.Release.Digest] = e.Submission.Publisher
		}
		s.Name, s.Publisher = manifest.Name(e.Release.Name.Lower()), h.publishers[e.Release.Digest]
	case e.Publisher != nil:
		s.Publisher = e.Publisher.ID
	case e.Rule != nil:
		s.Publisher = e.Rule.Publisher
	}
	h.subjects = append(h.subjects, unique.Make(s))
}

func (f Subject) matches(s Subject) bool {
	return (f.Name == "" || strings.EqualFold(string(f.Name), string(s.Name))) &&
		cmp.Or(f.Publisher, s.Publisher) == s.Publisher && cmp.Or(f.Actor, s.Actor) == s.Actor
}

// A History is a page of the ledger, newest first, and the status that proves it.
type History struct {
	Status    ledger.Status
	Withdrawn int
	Entries   []ledger.Entry
	// Older is where the next page starts, or 0 on the last.
	Older int64
}

// History returns the entries that match, from below the index before; 0 means from the head.
func (c *Console) History(ctx context.Context, f Subject, before int64) (History, error) {
	// A status is renewed only when it is asked for.
	if _, err := c.registry.Status(ctx, 0, manifest.Digest{}); err != nil {
		return History{}, err
	}
	return read(ctx, c.registry, func(v *journal.View) (page History, err error) {
		var found []int64
		err = c.history.follower.Follow(ctx, v, c.history.apply, func() {
			for i := min(cmp.Or(before, v.Status.Size), v.Status.Size) - 1; i >= 0 && len(found) <= ConsolePage; i-- {
				if f.matches(c.history.subjects[i].Value()) {
					found = append(found, i)
				}
			}
		})
		if err != nil {
			return page, err
		}
		if len(found) > ConsolePage {
			found, page.Older = found[:ConsolePage], found[ConsolePage-1]
		}
		for _, index := range found {
			e, err := v.Entry(ctx, index)
			if err != nil {
				return page, err
			}
			page.Entries = append(page.Entries, e)
		}
		withdrawn, err := v.Withdrawn(ctx)
		page.Status, page.Withdrawn = v.Status, len(withdrawn)
		return page, err
	})
}
