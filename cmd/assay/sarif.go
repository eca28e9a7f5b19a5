package main

import (
	"cmp"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

// These are the parts of SARIF 2.1.0 that code scanning services read.
type (
	sarifLog struct {
		Schema  string      `json:"$schema"`
		Version string      `json:"version"`
		Runs    []*sarifRun `json:"runs"`
	}
	sarifRun struct {
		Tool struct {
			Driver struct {
				Name    string      `json:"name"`
				Version string      `json:"version"`
				Rules   []sarifRule `json:"rules"`
			} `json:"driver"`
		} `json:"tool"`
		Results []sarifResult `json:"results"`
		indexes map[string]int
	}
	sarifRule struct {
		ID               string    `json:"id"`
		ShortDescription sarifText `json:"shortDescription"`
		Help             sarifText `json:"help,omitzero"`
		Properties       struct {
			Tags     []string `json:"tags"`
			Severity string   `json:"security-severity"`
		} `json:"properties"`
	}
	sarifResult struct {
		RuleID       string            `json:"ruleId"`
		RuleIndex    int               `json:"ruleIndex"`
		Level        string            `json:"level"`
		Message      sarifText         `json:"message"`
		Locations    []sarifLocation   `json:"locations"`
		Fingerprints map[string]string `json:"partialFingerprints"`
		Properties   scan.Finding      `json:"properties,omitzero"`
	}
	sarifLocation struct {
		Physical struct {
			Artifact struct {
				URI string `json:"uri"`
			} `json:"artifactLocation"`
			Region struct {
				StartLine int `json:"startLine"`
			} `json:"region"`
		} `json:"physicalLocation"`
	}
	sarifText struct {
		Text string `json:"text"`
	}
)

// sarifGrades has SARIF's level for each severity, and the score by which GitHub gives it the same name.
var sarifGrades = map[scan.Severity]struct{ level, score string }{
	scan.Low: {"note", "2.0"}, scan.Medium: {"warning", "5.5"}, scan.High: {"error", "8.0"}, scan.Critical: {"error", "9.5"},
}

// sarifEscapes keeps a publisher's text from becoming a link or a placeholder in a message.
var sarifEscapes = strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, "{", "{{", "}", "}}")

func newSARIFRun() *sarifRun {
	run := &sarifRun{indexes: map[string]int{}}
	run.Tool.Driver.Name, run.Tool.Driver.Version = "assay", scan.Version
	return run
}

func (run *sarifRun) log() sarifLog {
	return sarifLog{"https://json.schemastore.org/sarif-2.1.0.json", "2.1.0", []*sarifRun{run}}
}

func (run *sarifRun) add(file string, in scanInput, findings []scan.Finding) {
	for i, line := range findingLines(in, findings) {
		f := findings[i]
		var at sarifLocation
		at.Physical.Artifact.URI, at.Physical.Region.StartLine = fileURI(file), line
		message := fmt.Sprintf("%s %q %s", f.Kind, f.Name, f.Message)
		if f.Excerpt != "" {
			message += ": " + f.Excerpt
		}
		identity := manifest.Sum(fmt.Appendf(nil, "%q", []string{string(f.Kind), f.Name, f.Rule, f.Pointer, f.Excerpt}))
		run.Results = append(run.Results, sarifResult{
			RuleID: f.Rule, RuleIndex: run.ruleIndex(f), Level: sarifGrades[f.Severity].level,
			Message: sarifText{sarifEscapes.Replace(diff.Visible(message))}, Locations: []sarifLocation{at},
			Fingerprints: map[string]string{"assay/v1": identity.Hex()}, Properties: f,
		})
	}
}

// ruleIndex describes a rule by its first finding, less what that says of an encoding.
func (run *sarifRun) ruleIndex(f scan.Finding) int {
	index, known := run.indexes[f.Rule]
	if !known {
		summary, _, _ := strings.Cut(f.Message, " (decoded from ")
		rule := sarifRule{ID: f.Rule, ShortDescription: sarifText{"A definition " + summary}, Help: sarifText{cmp.Or(f.Advice, summary)}}
		rule.Properties.Tags, rule.Properties.Severity = []string{"security"}, sarifGrades[f.Severity].score
		rules := &run.Tool.Driver.Rules
		index, *rules = len(*rules), append(*rules, rule)
		run.indexes[f.Rule] = index
	}
	return index
}

// fileURI leaves a relative path relative, which is how a service finds it in the repository.
func fileURI(file string) string {
	u := url.URL{Path: filepath.ToSlash(filepath.Clean(file))}
	if filepath.IsAbs(file) {
		u.Scheme, u.Path = "file", "/"+strings.TrimPrefix(u.Path, "/")
	}
	return u.String()
}
