package web

import (
	"net/http"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A form that approves or reinstates something has the field "shown", which identifies what its page showed. The
// registry compares that inside its transaction. A withdrawal ignores it, and works whatever has happened since.

var errNothingShown = model.Errorf(model.Invalid, "this form must say what its page showed; load the page again")

func approve(req *request) error {
	ref, err := req.ref()
	if err != nil {
		return err
	}
	digest, err := manifest.ParseDigest(req.form.Get("digest"))
	if err != nil {
		return model.Errorf(model.Invalid, "an approval must carry the digest that its page showed")
	}
	shown, err := manifest.ParseDigest(req.form.Get("shown"))
	if err != nil || shown.IsZero() {
		return errNothingShown
	}
	tally, err := req.registry().Reviews.Approve(req.ctx, req.session.Actor, model.ApprovalRequest{
		Ref: ref, Digest: &digest, Shown: shown, TokenID: req.session.TokenID,
		Waive: strings.TrimSpace(req.form.Get("waive")), Reason: strings.TrimSpace(req.form.Get("why")),
	})
	// The form has one text: the reason for a waiver if it needs one, and otherwise the reason for the approval.
	field := "why"
	if req.form.Has("waive") || model.CodeOf(err) == model.NeedsWaiver {
		field = "waive"
	}
	if req.explain(field, err) || req.explainConflict(err) {
		return showReview(req)
	} else if err != nil {
		return err
	}
	return req.finish(address("/release", ref), tally.Notes)
}

var decisions = map[string]ledger.Action{
	"reject": ledger.ReleaseReject, "quarantine": ledger.ReleaseQuarantine, "reinstate": ledger.ReleaseReinstate,
	"revoke": ledger.ReleaseRevoke,
}

func decide(req *request) error {
	ref, err := req.ref()
	if err != nil {
		return err
	}
	action, known := decisions[req.form.Get("ruling")]
	// Without a version the decision would apply to every release of the name, which no form offers.
	if !known || ref.Version == "" {
		return model.Errorf(model.Invalid, "choose a decision and one version")
	}
	d := model.Decision{Ref: ref, Reason: req.form.Get("reason"), Quarantine: req.number("shown")}
	if action == ledger.ReleaseReinstate && d.Quarantine == 0 {
		return errNothingShown
	}
	result, err := req.registry().Reviews.Decide(req.ctx, req.session.Actor, action, d)
	switch {
	case err == nil:
		return req.finish(address("/release", ref), result.Notes)
	case !req.explain("reason", err) && !req.explainConflict(err):
		return err
	case req.form.Get("from") == "review":
		return showReview(req)
	}
	return releasePage(req)
}

// finish leads to the next page after a decision. If the registry has notes on the decision, it shows those first.
func (req *request) finish(next string, notes []string) error {
	if len(notes) == 0 {
		return req.redirect(next)
	}
	return show(req, http.StatusOK, "notes", struct {
		frame
		Notes []string
		Next  string
	}{req.frame("", "About your decision"), notes, next})
}
