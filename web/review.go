package web

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/codediff"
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
	// Approved is true if the visitor's own approval already counts.
	Approved bool
	Dynamic  bool
	// Counts has the number of cards for each way of differing.
	Counts map[diff.Op]int
	// Lookalikes affect the decision. Notices are only shown.
	Lookalikes, Notices []lookalike.Match
}

// A note is a finding with its status in this review.
type note struct {
	scan.Finding
	Anchor string
	New    bool
	Waiver *model.Waiver
}

func queuePage(req *request) error {
	releases, total, err := req.registry().Reviews.Queue(req.ctx, int(req.number("skip")))
	if err != nil {
		return err
	}
	seen, err := req.registry().Fleet.Changes(req.ctx, "")
	if err != nil {
		return err
	}
	return show(req, http.StatusOK, "queue", struct {
		frame
		pager
		Seen     []model.SeenChange
		Releases []model.Listed
	}{req.frame("queue", "Review queue"), req.pager("skip", model.ConsolePage, len(releases), total), seen, releases})
}

func showReview(req *request) error {
	d, err := req.releaseDetails()
	if err != nil {
		return err
	}
	if !d.IsQueued() && len(req.problems) > 0 {
		return releasePage(req)
	} else if !d.IsQueued() {
		return req.redirect(address("/release", d.Ref))
	}
	page := reviewPage{frame: req.frame("queue", "Review "+d.Ref.String())}
	if page.Review, err = req.registry().Reviews.ShowTo(req.ctx, req.session.Actor, d.Ref); err != nil {
		return err
	}
	if page.Digest != d.Manifest.Digest() {
		return model.Errorf(model.Corrupt, "the index and the ledger disagree on %s", d.Ref)
	}
	if page.Seen, err = req.registry().Fleet.Changes(req.ctx, d.Name); err != nil {
		return err
	}
	page.Approved = page.HasApproved(req.session.Actor)
	page.Dynamic, page.Findings = describe(d.Manifest).Dynamic, mostSevereFirst(page.Findings)
	page.chooseChanges(d.Approval != nil)
	page.arrangeCards(paint.Cards(d.Manifest.Parts(), page.Changes, page.Findings, address("/raw", d.Ref)))
	page.classifyFindings()
	return show(req, http.StatusOK, "review", page)
}

// chooseChanges keeps the differences that the page shows on cards.
func (p *reviewPage) chooseChanges(approvedBefore bool) {
	if approvedBefore {
		// After a rescan the reviewer decides on the findings, so differences from another release are not shown.
		p.Previous, p.Changes, p.Code.Changes = nil, nil, codediff.Report{}
	}
	p.Changes = slices.DeleteFunc(p.Changes, func(c diff.Change) bool {
		// The code has a section of its own. A first release only adds, and the page says if a list is dynamic.
		return c.Kind == manifest.KindCode || p.Previous == nil && c.Op != diff.Added
	})
}

// arrangeCards opens the cards that differ or are flagged, the most important first, and folds the others.
func (p *reviewPage) arrangeCards(cards []paint.Card) {
	p.Counts = map[diff.Op]int{}
	for _, card := range cards {
		p.Counts[card.Op]++
		if card.Op != "" || card.Flagged {
			p.Open = append(p.Open, card)
		} else {
			p.Folded = append(p.Folded, card)
		}
	}
	first := map[bool]int{true: -1}
	slices.SortStableFunc(p.Open, func(a, b paint.Card) int {
		// The server's document comes early, because it says what is run or contacted.
		server := first[a.Kind == manifest.KindServer] - first[b.Kind == manifest.KindServer]
		return cmp.Or(first[a.Flagged]-first[b.Flagged], server, first[a.Op == diff.Added]-first[b.Op == diff.Added])
	})
}

// classifyFindings sorts the findings and matches for the page, and decides whether the form asks for a waiver. The
// registry itself refuses an approval that lacks one.
func (p *reviewPage) classifyFindings() {
	waived, fresh := map[ledger.Waiver]*model.Waiver{}, map[scan.Finding]bool{}
	for _, w := range p.Waived {
		waived[w.Waiver] = &w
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
		n := note{f, paint.Anchor(f.Kind, f.Name), fresh[f],
			waived[ledger.Waiver{Rule: f.Rule, Definition: f.Definition}]}
		p.Notes, p.NeedsWaiver = append(p.Notes, n), p.NeedsWaiver || f.Flagged() && n.Waiver == nil
	}
}

func mostSevereFirst(findings []scan.Finding) []scan.Finding {
	rising := []scan.Severity{scan.Low, scan.Medium, scan.High, scan.Critical}
	return slices.SortedStableFunc(slices.Values(findings), func(a, b scan.Finding) int {
		return slices.Index(rising, b.Severity) - slices.Index(rising, a.Severity)
	})
}

// A riskGroup has the tools with the same most serious risk.
type riskGroup struct {
	Risk  model.Risk
	Tools []model.ToolRisk
}

func groupRisks(risks []model.ToolRisk) (groups []riskGroup) {
	for _, r := range risks {
		if len(groups) == 0 || groups[len(groups)-1].Risk != r.Risks[0] {
			groups = append(groups, riskGroup{Risk: r.Risks[0]})
		}
		last := &groups[len(groups)-1]
		last.Tools = append(last.Tools, r)
	}
	return groups
}
