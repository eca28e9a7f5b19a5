package web

import (
	"fmt"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lookalike"
)

// A form that puts something in use carries the field "shown": a mark of what its page showed.
// One that withdraws carries none, since it must work whatever has happened meanwhile.

// checkShown refuses a form whose page would now ask another question.
func (v *visit) checkShown(subject, now string) error {
	if v.form.Get("shown") != now {
		return refuse(model.Conflict, "%s has changed since that page was shown; look at it again", subject)
	}
	return nil
}

// question marks what an approval would accept beside the bytes. A rescan or a new name can add to that.
func question(r model.Review) string {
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

// withdrawal marks the quarantine that reinstating would lift.
func withdrawal(r model.Release) string {
	return manifest.Sum(fmt.Appendf(nil, "%s %s %q", r.State, r.UpdatedAt, r.Reason)).String()
}
