package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

// writeSARIF puts each problem and note at its server's line in the lockfile.
func writeSARIF(path, lockfile string, report verify.Report) error {
	text, err := os.ReadFile(lockfile)
	if err != nil {
		return err
	}
	if here, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(here, lockfile); err == nil && filepath.IsLocal(relative) {
			lockfile = relative
		}
	}
	run := newSARIFRun()
	run.Tool.Driver.Version = "1"
	for _, s := range report.Servers {
		var at sarifLocation
		before, _, _ := bytes.Cut(text, []byte(`"`+s.Name+`"`))
		at.Physical.Artifact.URI, at.Physical.Region.StartLine = fileURI(lockfile), 1+bytes.Count(before, []byte("\n"))
		for i, p := range slices.Concat(s.Problems, s.Notes) {
			severity := scan.High
			if i >= len(s.Problems) {
				severity = scan.Low
			}
			rule := scan.Finding{Rule: string(p.Code), Severity: severity, Message: "fails the check " + string(p.Code), Advice: problemHint(p)}
			identity := manifest.Sum(fmt.Appendf(nil, "%q", []string{string(s.Name), string(p.Code), string(p.Kind), p.Name}))
			run.Results = append(run.Results, sarifResult{
				RuleID: rule.Rule, RuleIndex: run.ruleIndex(rule), Level: sarifGrades[severity].level,
				Message: sarifText{sarifEscapes.Replace(diff.Visible(s.Ref.String() + ": " + p.Message))}, Locations: []sarifLocation{at},
				Fingerprints: map[string]string{"assay/v1": identity.Hex()},
			})
		}
	}
	return run.write(path)
}

func (run *sarifRun) write(path string) error {
	// "--sarif .mcp.json" is a slip that would cost the file.
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 && filepath.Ext(path) != ".sarif" {
		if old, _ := os.ReadFile(path); !bytes.Contains(old, []byte(`"runs"`)) {
			return hinted{fmt.Errorf("%s is no SARIF file, so it was not overwritten", path), "--sarif takes the file to write, such as assay.sarif"}
		}
	}
	data, err := json.Marshal(run.log(), jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	if err == nil {
		err = atomicwriter.WriteFile(path, append(data, '\n'), 0o644)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}
