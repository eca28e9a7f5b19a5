package main

import (
	"cmp"
	"fmt"

	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

func configSARIF(findings []editors.Finding) *sarifRun {
	summaries := map[editors.Code]string{
		editors.Unpinned:      "A server has no pin",
		editors.Unguarded:     "A server is started without the guard",
		editors.LaunchChanged: "A server's command is not the one that was pinned under its name",
		editors.GuardWeakened: "An entry changes what its guard trusts or runs",
		editors.OtherArgv:     "A guard's command is not the one that allowlists name",
		editors.AutoApprove:   "A setting approves servers or tools by itself",
		editors.ToolCollision: "Two servers have a tool of the same name",
		editors.ToolLookalike: "A tool's name looks like that of another server's",
		editors.Unreadable:    "An editor's file cannot be read",
	}
	run := newSARIFRun()
	run.Tool.Driver.Version = "1"
	for _, f := range findings {
		severity := scan.High
		if f.Level == editors.Warning {
			severity = scan.Medium
		}
		summary := cmp.Or(summaries[f.Code], "A server's pin fails the check "+string(f.Code))
		index := run.ruleIndex(scan.Finding{Rule: string(f.Code), Severity: severity, Message: summary})
		run.Tool.Driver.Rules[index].ShortDescription.Text = summary
		var at sarifLocation
		at.Physical.Artifact.URI, at.Physical.Region.StartLine = fileURI(f.File), f.Line
		identity := manifest.Sum(fmt.Appendf(nil, "%q", []string{f.Server, string(f.Code), f.Message}))
		run.Results = append(run.Results, sarifResult{
			RuleID: string(f.Code), RuleIndex: index, Level: sarifGrades[severity].level,
			Message: sarifText{sarifEscapes.Replace(diff.Visible(aboutServer(f)))}, Locations: []sarifLocation{at},
			Fingerprints: map[string]string{"assay/v1": identity.Hex()},
		})
	}
	return run
}
