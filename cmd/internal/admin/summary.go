package admin

import (
	"fmt"
	"strings"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry/model"
)

// attribution says who decided, when and why.
func attribution(a model.Attribution) string {
	text := fmt.Sprintf("by %s on %s", a.Actor, cli.FormatTime(a.Time))
	if a.Reason == "" {
		return text
	}
	return text + ": " + a.Reason
}

func showNotes(out *cli.Output, notes []string) {
	for _, note := range notes {
		out.Line("note: %s", note)
	}
}

func showRefusals(out *cli.Output, refusals []model.Refusal) {
	if len(refusals) > 0 {
		out.Line("")
		out.Line("This name or this text was refused before:")
	}
	for _, r := range refusals {
		out.Line("%s was %s %s", r.Ref, r.State, attribution(r.Attribution))
		if len(r.SameText) > 0 {
			out.Line("    this release has the same %s", strings.Join(r.SameText, ", "))
		}
	}
}

func showRisks(out *cli.Output, risks []model.ToolRisk) {
	out.Line("")
	if len(risks) == 0 {
		out.Line("No tool's annotations, name or schema suggest that it runs code, deletes or reaches outside.")
		return
	}
	out.Line("These tools may run code, delete or reach outside. Below each is the policy rule that denies it:")
	for _, r := range risks {
		var changed string
		if r.Changed {
			changed = " (new or changed)"
		}
		out.Line("%q%s %s: %s",
			r.Tool, changed, strings.Join(formatEach("%s", r.Risks), ", "), strings.Join(r.Signs, ", "))
		out.Line("    - %s", r.Rule)
	}
}

func showWaivers(out *cli.Output, waivers []model.Waiver) {
	for _, w := range waivers {
		if w.By != nil {
			out.Line("%s in %s %q was waived %s", w.Rule, w.Kind, w.Name, attribution(*w.By))
		}
	}
}
