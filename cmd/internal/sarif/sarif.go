// Package sarif writes scanner findings and failed checks as SARIF 2.1.0.
//
// It covers only the part of the format that code scanning services read. Text from a publisher is escaped.
package sarif

import (
	"bytes"
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

// These are the parts of SARIF 2.1.0 that code scanning services read.
type (
	Log struct {
		Schema  string `json:"$schema"`
		Version string `json:"version"`
		Runs    []*Run `json:"runs"`
	}
	Run struct {
		Tool struct {
			Driver struct {
				Name    string `json:"name"`
				Version string `json:"version"`
				Rules   []rule `json:"rules"`
			} `json:"driver"`
		} `json:"tool"`
		Results []result `json:"results"`
		indexes map[string]int
	}
	rule struct {
		ID               string `json:"id"`
		ShortDescription text   `json:"shortDescription"`
		Help             text   `json:"help,omitzero"`
		Properties       struct {
			Tags     []string `json:"tags"`
			Severity string   `json:"security-severity"`
		} `json:"properties"`
	}
	result struct {
		RuleID       string            `json:"ruleId"`
		RuleIndex    int               `json:"ruleIndex"`
		Level        string            `json:"level"`
		Message      text              `json:"message"`
		Locations    []location        `json:"locations"`
		Fingerprints map[string]string `json:"partialFingerprints"`
		Properties   scan.Finding      `json:"properties,omitzero"`
	}
	location struct {
		Physical struct {
			Artifact struct {
				URI string `json:"uri"`
			} `json:"artifactLocation"`
			Region struct {
				StartLine int `json:"startLine"`
			} `json:"region"`
		} `json:"physicalLocation"`
	}
	text struct {
		Text string `json:"text"`
	}
)

// grades has SARIF's level for each severity, and the score by which GitHub gives it the same name.
var grades = map[scan.Severity]struct{ level, score string }{
	scan.Low: {"note", "2.0"}, scan.Medium: {"warning", "5.5"}, scan.High: {"error", "8.0"}, scan.Critical: {"error", "9.5"},
}

// escapes keeps a publisher's text from becoming a link or a placeholder in a message.
var escapes = strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, "{", "{{", "}", "}}")

func NewRun() *Run {
	run := &Run{indexes: map[string]int{}}
	run.Tool.Driver.Name, run.Tool.Driver.Version = "assay", scan.Version
	return run
}

func (run *Run) Log() Log {
	return Log{"https://json.schemastore.org/sarif-2.1.0.json", "2.1.0", []*Run{run}}
}

func (run *Run) AddFindings(file string, content []byte, parts []manifest.Definition, findings []scan.Finding) {
	for i, line := range findingLines(content, parts, findings) {
		f := findings[i]
		var at location
		at.Physical.Artifact.URI, at.Physical.Region.StartLine = fileURI(file), line
		message := fmt.Sprintf("%s %q %s", f.Kind, f.Name, f.Message)
		if f.Excerpt != "" {
			message += ": " + f.Excerpt
		}
		identity := manifest.Sum(fmt.Appendf(nil, "%q", []string{string(f.Kind), f.Name, f.Rule, f.Pointer, f.Excerpt}))
		run.Results = append(run.Results, result{
			RuleID: f.Rule, RuleIndex: run.ruleIndex(f), Level: grades[f.Severity].level,
			Message: text{escapes.Replace(diff.Visible(message))}, Locations: []location{at},
			Fingerprints: map[string]string{"assay/v1": identity.Hex()}, Properties: f,
		})
	}
}

// ruleIndex describes a rule by its first finding, less what that says of an encoding.
func (run *Run) ruleIndex(f scan.Finding) int {
	index, known := run.indexes[f.Rule]
	if !known {
		summary, _, _ := strings.Cut(f.Message, " (decoded from ")
		rule := rule{ID: f.Rule, ShortDescription: text{"A definition " + summary}, Help: text{cmp.Or(f.Advice, summary)}}
		rule.Properties.Tags, rule.Properties.Severity = []string{"security"}, grades[f.Severity].score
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

func (run *Run) Write(path string) error {
	// "--sarif .mcp.json" is a slip that would cost the file.
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 && filepath.Ext(path) != ".sarif" {
		if old, _ := os.ReadFile(path); !bytes.Contains(old, []byte(`"runs"`)) {
			return cli.WithHint(fmt.Errorf("%s is no SARIF file, so it was not overwritten", path), "--sarif takes the file to write, such as assay.sarif")
		}
	}
	data, err := json.Marshal(run.Log(), jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	if err == nil {
		err = atomicwriter.WriteFile(path, append(data, '\n'), 0o644)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

func FromConfig(findings []editors.Finding) *Run {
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
	run := NewRun()
	run.Tool.Driver.Version = "1"
	for _, f := range findings {
		severity := scan.High
		if f.Level == editors.Warning {
			severity = scan.Medium
		}
		summary := cmp.Or(summaries[f.Code], "A server's pin fails the check "+string(f.Code))
		index := run.ruleIndex(scan.Finding{Rule: string(f.Code), Severity: severity, Message: summary})
		run.Tool.Driver.Rules[index].ShortDescription.Text = summary
		var at location
		at.Physical.Artifact.URI, at.Physical.Region.StartLine = fileURI(f.File), f.Line
		identity := manifest.Sum(fmt.Appendf(nil, "%q", []string{f.Server, string(f.Code), f.Message}))
		run.Results = append(run.Results, result{
			RuleID: string(f.Code), RuleIndex: index, Level: grades[severity].level,
			Message: text{escapes.Replace(diff.Visible(ConfigMessage(f)))}, Locations: []location{at},
			Fingerprints: map[string]string{"assay/v1": identity.Hex()},
		})
	}
	return run
}

// WriteReport puts each problem and note at its server's line in the lockfile.
func WriteReport(path, lockfile string, report verify.Report) error {
	content, err := os.ReadFile(lockfile)
	if err != nil {
		return err
	}
	if here, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(here, lockfile); err == nil && filepath.IsLocal(relative) {
			lockfile = relative
		}
	}
	run := NewRun()
	run.Tool.Driver.Version = "1"
	for _, s := range report.Servers {
		var at location
		before, _, _ := bytes.Cut(content, []byte(`"`+s.Name+`"`))
		at.Physical.Artifact.URI, at.Physical.Region.StartLine = fileURI(lockfile), 1+bytes.Count(before, []byte("\n"))
		for i, p := range slices.Concat(s.Problems, s.Notes) {
			severity := scan.High
			if i >= len(s.Problems) {
				severity = scan.Low
			}
			rule := scan.Finding{Rule: string(p.Code), Severity: severity, Message: "fails the check " + string(p.Code), Advice: cli.ProblemHint(p)}
			identity := manifest.Sum(fmt.Appendf(nil, "%q", []string{string(s.Name), string(p.Code), string(p.Kind), p.Name}))
			run.Results = append(run.Results, result{
				RuleID: rule.Rule, RuleIndex: run.ruleIndex(rule), Level: grades[severity].level,
				Message: text{escapes.Replace(diff.Visible(s.Ref.String() + ": " + p.Message))}, Locations: []location{at},
				Fingerprints: map[string]string{"assay/v1": identity.Hex()},
			})
		}
	}
	return run.Write(path)
}

func ConfigMessage(f editors.Finding) string {
	if f.Server == "" {
		return f.Message
	}
	return f.Server + ": " + f.Message
}
