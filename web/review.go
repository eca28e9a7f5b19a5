package web

import (
	"cmp"
	"fmt"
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
	// Lookalikes affect the decision. Notices are only shown.
	Lookalikes, Notices []lookalike.Match
}

// A note is a finding with its status in this review.
type note struct {
	scan.Finding
	Anchor      string
	New, Waived bool
}

func (c *Console) review(req *request) error {
	d, err := c.releaseDetails(req)
	if err != nil {
		return err
	}
	if !queued(d.Release) {
		return req.redirect(address("/release", d.Ref))
	}
	page := reviewPage{frame: req.frame("queue", "Review "+d.Ref.String())}
	if page.Review, err = c.registry.Reviews.Review(req.ctx, d.Ref); err != nil {
		return err
	}
	if page.Digest != d.Manifest.Digest() {
		return refuse(model.Corrupt, "the index and the ledger disagree on %s", d.Ref)
	}
	page.Shown, page.Dynamic, page.Counts = reviewDigest(page.Review), describe(d.Manifest).Dynamic, map[diff.Op]int{}
	page.Findings = mostSevereFirst(page.Findings)
	if page.Previous == nil {
		// The page says in words that a list is dynamic, and a first release has changed nothing.
		page.Changes = slices.DeleteFunc(page.Changes, func(c diff.Change) bool { return c.Op != diff.Added })
	}
	page.Held = d.Held
	if d.Approval != nil {
		// After a rescan the reviewer decides on the findings, so differences from another release are not shown.
		page.Previous, page.Changes, page.Held = nil, nil, d.Reason
	}
	for _, card := range paint.Cards(d.Manifest.Parts(), page.Changes, page.Findings, address("/raw", d.Ref)) {
		page.Counts[card.Op]++
		if card.Op != "" || card.Flagged {
			page.Open = append(page.Open, card)
		} else {
			page.Folded = append(page.Folded, card)
		}
	}
	first := map[bool]int{true: -1}
	slices.SortStableFunc(page.Open, func(a, b paint.Card) int {
		// The server's document comes early, because it says what is run or contacted.
		server := first[a.Kind == manifest.KindServer] - first[b.Kind == manifest.KindServer]
		return cmp.Or(first[a.Flagged]-first[b.Flagged], server, first[a.Op == diff.Added]-first[b.Op == diff.Added])
	})
	page.classifyFindings()
	return show(req, http.StatusOK, "review", page)
}

// classifyFindings sorts the findings and matches for the page, and decides whether the form asks for a waiver. The
// registry itself refuses an approval that lacks one.
func (p *reviewPage) classifyFindings() {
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
		n := note{f, paint.Anchor(f.Kind, f.Name), fresh[f],
			waived[ledger.Waiver{Rule: f.Rule, Definition: f.Definition}]}
		p.Notes, p.NeedsWaiver = append(p.Notes, n), p.NeedsWaiver || f.Flagged() && !n.Waived
	}
}

func mostSevereFirst(findings []scan.Finding) []scan.Finding {
	rising := []scan.Severity{scan.Low, scan.Medium, scan.High, scan.Critical}
	return slices.SortedStableFunc(slices.Values(findings), func(a, b scan.Finding) int {
		return slices.Index(rising, b.Severity) - slices.Index(rising, a.Severity)
	})
}

func (c *Console) approve(req *request) error {
	ref, err := req.ref()
	if err != nil {
		return err
	}
	digest, err := manifest.ParseDigest(req.form.Get("digest"))
	if err != nil {
		return refuse(model.Invalid, "an approval must carry the digest that its page showed")
	}
	review, err := c.registry.Reviews.Review(req.ctx, ref)
	if err == nil && queued(review.Release) {
		err = req.checkShown(ref.String(), reviewDigest(review))
	}
	if err != nil {
		return err
	}
	waive := strings.TrimSpace(req.form.Get("waive"))
	verdict := model.ApprovalRequest{Ref: ref, Digest: &digest, Waive: waive, TokenID: req.session.TokenID}
	if _, err := c.registry.Reviews.Approve(req.ctx, req.session.Actor, verdict); err != nil {
		return err
	}
	return req.redirect(address("/release", ref))
}

// A form that approves or reinstates something has the field "shown", which identifies what its page showed. A form
// that withdraws something does not, because it must work whatever has happened since.

// checkShown refuses a form if the page that it came from is out of date.
func (req *request) checkShown(subject, now string) error {
	if req.form.Get("shown") != now {
		return refuse(model.Conflict, "%s has changed since that page was shown; look at it again", subject)
	}
	return nil
}

// reviewDigest identifies what an approval would accept in addition to the manifest. A rescan or a new lookalike name
// changes it.
func reviewDigest(r model.Review) string {
	text := fmt.Appendf(nil, "%s %t", r.State, r.Flagged)
	for _, f := range r.Findings {
		text = fmt.Appendf(text, " %q %s %s", f.Rule, f.Severity, f.Definition)
	}
	for _, m := range r.Matches {
		if m.Level == lookalike.Lookalike {
			text = fmt.Appendf(text, " %q", m.Name)
		}
	}
	return manifest.Sum(text).String()
}

// withdrawalDigest identifies the quarantine that reinstating would lift.
func withdrawalDigest(r model.Release) string {
	return manifest.Sum(fmt.Appendf(nil, "%s %s %q", r.State, r.UpdatedAt, r.Reason)).String()
}
