package web

import (
	"net/http"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lookalike"
	"github.com/assay-mcp/assay/verify/scan"
	"github.com/assay-mcp/assay/web/internal/paint"
)

type reviewPage struct {
	frame
	registry.Review
	// Open has the definitions that differ or have a flagged finding, and Folded the rest.
	Open, Folded []paint.Card
	Notes        []note
	NeedsWaiver  bool
}

// A note is a finding, and how it stands in this review.
type note struct {
	scan.Finding
	Anchor      string
	New, Waived bool
}

func (c *Console) review(v *visit) error {
	d, err := c.dossier(v)
	if err != nil {
		return err
	}
	if !queued(d.Release) {
		return v.redirect(address("/release", d.Ref))
	}
	page := reviewPage{frame: v.frame("queue", "Review "+d.Ref.String())}
	if page.Review, err = c.registry.Review(v.ctx, d.Ref); err != nil {
		return err
	}
	if page.Digest != d.Manifest.Digest() {
		return refuse(registry.Corrupt, "the index and the ledger disagree on %s", d.Ref)
	}
	if d.Approval != nil {
		// A rescan asks about findings. What differs from another release is not the question.
		page.Previous, page.Changes = nil, nil
	}
	for _, card := range paint.Cards(d.Manifest.Parts(), page.Changes, page.Findings, address("/raw", d.Ref)) {
		if card.Op != "" || card.Flagged {
			page.Open = append(page.Open, card)
		} else {
			page.Folded = append(page.Folded, card)
		}
	}
	page.weigh()
	return show(v, http.StatusOK, "review", page)
}

// weigh only chooses what the form asks for. The registry itself refuses an approval that lacks a waiver.
func (p *reviewPage) weigh() {
	waived, fresh := map[ledger.Waiver]bool{}, map[scan.Finding]bool{}
	for _, w := range p.Waived {
		waived[w] = true
	}
	for _, f := range p.NewFindings {
		fresh[f] = p.Previous != nil
	}
	p.NeedsWaiver = p.Previous == nil && p.State == ledger.Pending &&
		slices.ContainsFunc(p.Matches, func(m lookalike.Match) bool { return m.Level == lookalike.Lookalike })
	var low []note
	for _, f := range p.Findings {
		n := note{f, paint.Anchor(f.Kind, f.Name), fresh[f], waived[ledger.Waiver{Rule: f.Rule, Definition: f.Definition}]}
		if f.Flagged() {
			p.Notes, p.NeedsWaiver = append(p.Notes, n), p.NeedsWaiver || !n.Waived
		} else {
			low = append(low, n)
		}
	}
	p.Notes = append(p.Notes, low...)
}

func (c *Console) approve(v *visit) error {
	ref, err := v.ref()
	if err != nil {
		return err
	}
	digest, err := manifest.ParseDigest(v.form.Get("digest"))
	if err != nil {
		return refuse(registry.Invalid, "an approval must carry the digest that its page showed")
	}
	if _, err := c.registry.Approve(v.ctx, v.session.Actor, registry.Verdict{Ref: ref, Digest: &digest, Waive: strings.TrimSpace(v.form.Get("waive"))}); err != nil {
		return err
	}
	return v.redirect(address("/release", ref))
}
