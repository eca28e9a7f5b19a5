package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// These bound the refusals that one review lists, and the definitions that each of them names.
const maxRefusals, maxSameText = 20, 20

// addHistory adds to a review what people have decided before, about this release and about others like it.
func (r *Reviews) addHistory(ctx context.Context, v *journal.View, c *candidate, out *model.Review) (err error) {
	if out.Tally, _, err = r.tally(ctx, v, c); err != nil {
		return err
	}
	if out.Decision, err = decisionInForce(ctx, v, c.row); err != nil {
		return err
	}
	if out.Waived, err = r.waivers(ctx, v, c); err != nil {
		return err
	}
	out.Refusals, err = r.refusals(ctx, v, c)
	out.Shown = review.Shown(c.row, c.Candidate, c.Assessment, out.Refusals)
	return err
}

// attribute proves one entry. It returns nil for an entry that the state in memory has, but the snapshot does not.
func attribute(ctx context.Context, v *journal.View, index int64) (*model.Attribution, error) {
	if index == 0 || index >= v.Status.Size {
		return nil, nil
	}
	e, err := v.Entry(ctx, index)
	return new(model.AttributionOf(e)), err
}

// decisionInForce returns who has rejected or withdrawn a release, or nil if it is pending or approved.
func decisionInForce(ctx context.Context, v *journal.View, row model.Release) (*model.Attribution, error) {
	if !row.IsRefused() || row.SetbackEntry == 0 || row.SetbackEntry >= v.Status.Size {
		return nil, nil
	}
	e, err := v.Entry(ctx, row.SetbackEntry)
	if err == nil && (e.Release == nil || *e.Release != row.Release) {
		err = fmt.Errorf("%w: entry %d is not a decision on %s", journal.ErrCorrupt, e.Index, row.Ref)
	}
	return new(model.AttributionOf(e)), err
}

// waivers returns the waivers that apply to a release, each with the entry that last gave it.
func (r *Reviews) waivers(ctx context.Context, v *journal.View, c *candidate) ([]model.Waiver, error) {
	applying, before := c.Carried, v.Status.Size
	if c.Approval != nil {
		applying = review.Without(slices.Concat(c.Approval.Waivers, applying), nil)
	}
	if len(applying) == 0 {
		return nil, nil
	}
	given, err := fromState(ctx, r.ledger, v, func(s *state.State) map[ledger.Waiver]int64 {
		given := map[ledger.Waiver]int64{}
		for _, w := range s.WaiverEntries[c.row.Name.Lower()] {
			// An approved release keeps the waiver that it was approved with.
			if w.Entry < cmp.Or(c.row.ApprovalEntry, before) || given[w.Waiver] == 0 {
				given[w.Waiver] = w.Entry
			}
		}
		return given
	})
	if err != nil {
		return nil, err
	}
	definitions := map[manifest.Digest]model.Waiver{}
	for _, f := range c.Findings {
		definitions[f.Definition] = model.Waiver{Kind: f.Kind, Name: f.Name}
	}
	for _, d := range c.Manifest.Parts() {
		definitions[d.Digest] = model.Waiver{Kind: d.Kind, Name: d.Name}
	}
	return collect(applying, func(w ledger.Waiver) (waiver model.Waiver, err error) {
		waiver = definitions[w.Definition]
		waiver.Waiver, waiver.Kind = w, cmp.Or(waiver.Kind, manifest.KindServer)
		waiver.By, err = attribute(ctx, v, given[w])
		return waiver, err
	})
}

// pastVotes returns the votes of the people whom a release's approval names. The last of them completed the approval,
// and is included only if they gave a reason.
func (r *Reviews) pastVotes(ctx context.Context, v *journal.View, c *candidate) (votes []model.Attribution, _ error) {
	entries, err := fromState(ctx, r.ledger, v, func(s *state.State) []int64 { return s.PastVotes[c.row.Digest] })
	if err != nil {
		return nil, err
	}
	for _, index := range entries {
		vote, err := attribute(ctx, v, index)
		if err != nil {
			return nil, err
		}
		if vote != nil && slices.Contains(c.Approval.Reviewers, string(vote.Actor)) {
			votes = append(votes, *vote)
		}
	}
	last, err := attribute(ctx, v, c.row.ApprovalEntry)
	if last != nil && last.Reason != "" && slices.Contains(c.Approval.Reviewers, string(last.Actor)) {
		votes = append(votes, *last)
	}
	return votes, err
}

// refusals returns the rejected and revoked releases, under any name, that have text which is new in this one. It adds
// the releases of the same name that were refused since the newest approval. Those with the same text come first.
func (r *Reviews) refusals(ctx context.Context, v *journal.View, c *candidate) ([]model.Refusal, error) {
	// The list only grows, so it can be read after the state's lock is released.
	all, err := fromState(ctx, r.ledger, v, func(s *state.State) []ledger.Release { return s.Refused })
	if err != nil {
		return nil, err
	}
	sameText, err := r.refused.sharing(r.releases.blobs, all, newDefinitions(c.Previous, c.Manifest))
	if err != nil {
		return nil, err
	}
	names := map[manifest.Name]bool{c.row.Name: true}
	for release := range sameText {
		names[release.Name] = true
	}
	var approved int64
	for _, row := range c.siblings {
		if c.Previous != nil && row.Digest == c.Previous.Digest() {
			approved = row.ApprovalEntry
		}
	}
	rows, err := fromState(ctx, r.ledger, v, func(s *state.State) (rows []model.Release) {
		for name := range names {
			rows = append(rows, s.Releases.Named(name)...)
		}
		return rows
	})
	if err != nil {
		return nil, err
	}
	rows = slices.DeleteFunc(rows, func(row model.Release) bool {
		relevant := sameText[row.Release] != nil || row.Name == c.row.Name && row.SetbackEntry > approved
		return !relevant || !row.IsRefused() || row.Digest == c.row.Digest || row.SetbackEntry >= v.Status.Size
	})
	slices.SortFunc(rows, func(a, b model.Release) int {
		return cmp.Or(len(sameText[b.Release])-len(sameText[a.Release]), cmp.Compare(b.SetbackEntry, a.SetbackEntry))
	})
	return collect(rows[:min(len(rows), maxRefusals)], func(row model.Release) (model.Refusal, error) {
		e, err := v.Entry(ctx, row.SetbackEntry)
		return model.Refusal{
			Ref: row.Ref, State: row.State, Attribution: model.AttributionOf(e), SameText: sameText[row.Release],
		}, err
	})
}

// texts returns the definitions that a model reads. Of a greeting only the instructions count, because unrelated
// servers declare the same capabilities, and the same instructions come with another version number.
func texts(m *manifest.Manifest) (all []manifest.Definition) {
	for _, d := range m.Contents().Instructions() {
		var greeting struct {
			Instructions string `json:"instructions"`
		}
		if json.Unmarshal(d.Raw, &greeting) == nil && greeting.Instructions != "" {
			d.Digest = manifest.Sum([]byte(greeting.Instructions))
			all = append(all, d)
		}
	}
	return append(all, m.Contents().Definitions...)
}

// newDefinitions returns the texts of m that previous, which may be nil, does not have.
func newDefinitions(previous, m *manifest.Manifest) []manifest.Definition {
	old := map[manifest.Digest]bool{}
	if previous != nil {
		for _, d := range texts(previous) {
			old[d.Digest] = true
		}
	}
	return slices.DeleteFunc(texts(m), func(d manifest.Definition) bool { return old[d.Digest] })
}

// refusedTexts finds the rejected and revoked releases that have a definition.
type refusedTexts struct {
	// mu guards the fields below. It is held while blobs are read.
	mu sync.Mutex
	// loaded counts the releases of [state.State.Refused] that are in holders.
	loaded int
	// holders has positions in that list, by the digest of a definition.
	holders map[manifest.Digest][]int32
}

// sharing returns, for each of the refused releases that has any of the definitions, which those are.
func (t *refusedTexts) sharing(
	blobs *oci.Store, refused []ledger.Release, definitions []manifest.Definition,
) (map[ledger.Release][]string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for ; t.loaded < len(refused); t.loaded++ {
		if err := t.load(blobs, refused[t.loaded].Digest); err != nil {
			return nil, err
		}
	}
	found := map[ledger.Release][]string{}
	for _, d := range definitions {
		label := string(d.Kind)
		if d.Name != "" {
			label = fmt.Sprintf("%s %q", d.Kind, d.Name)
		}
		for _, i := range t.holders[d.Digest] {
			if int(i) < len(refused) && len(found[refused[i]]) < maxSameText {
				found[refused[i]] = review.Without(append(found[refused[i]], label), nil)
			}
		}
	}
	return found, nil
}

func (t *refusedTexts) load(blobs *oci.Store, release manifest.Digest) error {
	file, err := blobs.Get(release)
	if errors.Is(err, oci.ErrCorrupt) {
		// Damage to one refused release must not prevent every review. It is still listed under its own name.
		return nil
	} else if err != nil {
		return err
	}
	m, err := manifest.Parse(file, storedLimits)
	if err != nil {
		return err
	}
	if t.holders == nil {
		t.holders = map[manifest.Digest][]int32{}
	}
	for _, d := range texts(m) {
		t.holders[d.Digest] = append(t.holders[d.Digest], int32(t.loaded))
	}
	return nil
}
