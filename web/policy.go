package web

import (
	"net/http"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/verify/diff"
)

// A policyVersion is one version of the organisation's policy, with the number of machines that report it.
type policyVersion struct {
	model.OrgPolicy
	Machines int
}

// A policyLine is one line of a diff. Op is empty if the line has not changed.
type policyLine struct {
	Op   diff.Op
	Text string
}

// policyPage shows the newest version of the policy, or the one in a given entry, and how it differs from the last.
func policyPage(req *request) error {
	page := struct {
		frame
		Versions []policyVersion
		Shown    policyVersion
		InForce  bool
		Changes  []policyLine
		// Others counts the machines that report no policy, or one that is not listed.
		Others int
	}{frame: req.frame("policy", "Policy")}
	history, err := req.registry().Org.History(req.ctx)
	if err != nil {
		return err
	}
	counts, err := req.registry().Fleet.Policies(req.ctx)
	if err != nil {
		return err
	}
	machines := map[string]int{}
	for _, count := range counts {
		machines[count.Policy.String()] += count.Machines
		page.Others += count.Machines
	}
	for _, version := range history {
		// If the same text was applied twice, its machines count for the later entry.
		page.Versions = append(page.Versions, policyVersion{version, machines[version.Digest]})
		page.Others -= machines[version.Digest]
		delete(machines, version.Digest)
	}
	wanted := req.number("entry")
	at := slices.IndexFunc(history, func(p model.OrgPolicy) bool { return wanted == 0 || p.Entry == wanted })
	if at < 0 && wanted != 0 {
		return model.Errorf(model.NotFound, "ledger entry %d is not one of the recent versions of the policy", wanted)
	}
	if at >= 0 {
		page.Shown, page.InForce = page.Versions[at], at == 0
	}
	if at >= 0 && at+1 < len(history) {
		page.Changes = policyLines(model.PolicyChange{OrgPolicy: history[at], Previous: history[at+1]})
	}
	return show(req, http.StatusOK, "policy", page)
}

func splitLines(text string) []string {
	return strings.Split(strings.TrimRight(strings.ReplaceAll(text, "\r\n", "\n"), "\n"), "\n")
}

func policyLines(change model.PolicyChange) (lines []policyLine) {
	ops := map[byte]diff.Op{'+': diff.Added, '-': diff.Removed}
	for line := range strings.Lines(change.Diff()) {
		lines = append(lines, policyLine{ops[line[0]], strings.TrimRight(line, "\r\n")})
	}
	return lines
}
