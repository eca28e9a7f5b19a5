package registry

import (
	"cmp"
	"context"
	"encoding/binary"
	"hash/maphash"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A history has the subject of every entry, so no row can hide one. It keeps hashes, which take little
// memory; their seed is secret, so nobody can choose subjects that collide.
type history struct {
	seed     maphash.Seed
	subjects []subjectHash
}

// A subjectHash has zeros for an empty member. Among a million names, about one search in 500,000
// also shows another's entries.
type subjectHash [3][5]byte

func (h *history) hash(s model.Subject) (sum subjectHash) {
	for i, member := range [...]string{s.Name.Lower(), string(s.Publisher), s.Actor} {
		if member != "" {
			var whole [8]byte
			binary.LittleEndian.PutUint64(whole[:], maphash.String(h.seed, member)|1<<39)
			sum[i] = [5]byte(whole[:])
		}
	}
	return sum
}

func (h *history) add(s model.Subject) { h.subjects = append(h.subjects, h.hash(s)) }

// find returns the indexes of up to limit entries that match, from below before, newest first.
func (h *history) find(f model.Subject, before int64, limit int) (found []int64) {
	want := h.hash(f)
	for i := before - 1; i >= 0 && len(found) < limit; i-- {
		if s := h.subjects[i]; s == (subjectHash{cmp.Or(want[0], s[0]), cmp.Or(want[1], s[1]), cmp.Or(want[2], s[2])}) {
			found = append(found, i)
		}
	}
	return found
}

func (m *mirror) subject(e ledger.Entry) model.Subject {
	s := model.Subject{Actor: e.Actor}
	switch {
	case e.Release != nil:
		s.Name = e.Release.Name
		for _, l := range m.releases.listings(s.Name) {
			if l.digest == e.Release.Digest {
				s.Publisher = l.signer.Publisher
			}
		}
	case e.Publisher != nil:
		s.Publisher = e.Publisher.ID
	case e.Rule != nil:
		s.Publisher = e.Rule.Publisher
	}
	return s
}

// History returns the entries that match, from below the index before; 0 means from the head.
func (c *Console) History(ctx context.Context, f model.Subject, before int64) (model.History, error) {
	// A status is renewed only when it is asked for.
	if _, err := c.registry.Status(ctx, 0, manifest.Digest{}); err != nil {
		return model.History{}, err
	}
	return read(ctx, c.registry, func(v *journal.View) (page model.History, err error) {
		var found []int64
		err = c.registry.consult(ctx, v, func(m *mirror) {
			found = m.history.find(f, min(cmp.Or(before, v.Status.Size), v.Status.Size), model.ConsolePage+1)
		})
		if err != nil {
			return page, err
		}
		if len(found) > model.ConsolePage {
			found, page.Older = found[:model.ConsolePage], found[model.ConsolePage-1]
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
