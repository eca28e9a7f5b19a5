package web

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lookalike"
	"github.com/assay-mcp/assay/verify/scan"
	"github.com/assay-mcp/assay/web/internal/paint"
)

type reviewPage struct {
	frame
	model.Review
	// Open has the definitions that differ or have a flagged finding, and Folded the rest.
	Open, Folded []paint.Card
	Notes        []note
	NeedsWaiver  bool
	Held, Shown  string
	Dynamic      bool
	// Counts has the number of cards for each way of differing.
	Counts map[diff.Op]int
	// Lookalikes weigh on the decision, and Notices are only shown.
	Lookalikes, Notices []lookalike.Match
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
		return refuse(model.Corrupt, "the index and the ledger disagree on %s", d.Ref)
	}
	page.Shown, page.Dynamic, page.Counts = question(page.Review), describe(d.Manifest).Dynamic, map[diff.Op]int{}
	page.Findings = gravestFirst(page.Findings)
	if page.Previous == nil {
		// The page says in words that a list is dynamic, and a first release has changed nothing.
		page.Changes = slices.DeleteFunc(page.Changes, func(c diff.Change) bool { return c.Op != diff.Added })
	}
	if page.Held = d.Held; d.Approval != nil {
		// A rescan asks about findings. What differs from another release is not the question.
		page.Previous, page.Changes, page.Held = nil, nil, d.Reason
	}
	for _, card := range paint.Cards(d.Manifest.Parts(), page.Changes, page.Findings, address("/raw", d.Ref)) {
		if page.Counts[card.Op]++; card.Op != "" || card.Flagged {
			page.Open = append(page.Open, card)
		} else {
			page.Folded = append(page.Folded, card)
		}
	}
	first := map[bool]int{true: -1}
	slices.SortStableFunc(page.Open, func(a, b paint.Card) int {
		// The server's document says what is run or contacted.
		server := first[a.Kind == manifest.KindServer] - first[b.Kind == manifest.KindServer]
		return cmp.Or(first[a.Flagged]-first[b.Flagged], server, first[a.Op == diff.Added]-first[b.Op == diff.Added])
	})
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
	for _, m := range p.Matches {
		if m.Level == lookalike.Lookalike {
			p.Lookalikes = append(p.Lookalikes, m)
		} else {
			p.Notices = append(p.Notices, m)
		}
	}
	p.NeedsWaiver = p.Previous == nil && p.State == ledger.Pending && len(p.Lookalikes) > 0
	for _, f := range p.Findings {
		n := note{f, paint.Anchor(f.Kind, f.Name), fresh[f], waived[ledger.Waiver{Rule: f.Rule, Definition: f.Definition}]}
		p.Notes, p.NeedsWaiver = append(p.Notes, n), p.NeedsWaiver || f.Flagged() && !n.Waived
	}
}

func gravestFirst(findings []scan.Finding) []scan.Finding {
	rising := []scan.Severity{scan.Low, scan.Medium, scan.High, scan.Critical}
	return slices.SortedStableFunc(slices.Values(findings), func(a, b scan.Finding) int {
		return slices.Index(rising, b.Severity) - slices.Index(rising, a.Severity)
	})
}

func (c *Console) approve(v *visit) error {
	ref, err := v.ref()
	if err != nil {
		return err
	}
	digest, err := manifest.ParseDigest(v.form.Get("digest"))
	if err != nil {
		return refuse(model.Invalid, "an approval must carry the digest that its page showed")
	}
	review, err := c.registry.Review(v.ctx, ref)
	if err == nil && queued(review.Release) {
		err = v.checkShown(ref.String(), question(review))
	}
	if err != nil {
		return err
	}
	waive := strings.TrimSpace(v.form.Get("waive"))
	verdict := model.ApprovalRequest{Ref: ref, Digest: &digest, Waive: waive, TokenID: v.session.TokenID}
	if _, err := c.registry.Approve(v.ctx, v.session.Actor, verdict); err != nil {
		return err
	}
	return v.redirect(address("/release", ref))
}
