// Package sarif reports scanner findings and failed checks as SARIF 2.1.0.
//
// Start with [ForScan], [ForConfig] or [ForVerify]. The package covers only the part of the format that
// code scanning services read. Text from a publisher is escaped, so it cannot become a link.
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

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

type (
	// A Log is a SARIF file with one run.
	Log struct {
		Schema  string `json:"$schema"`
		Version string `json:"version"`
		Runs    [1]run `json:"runs"`
	}
	run struct {
		Tool struct {
			Driver struct {
				Name    string `json:"name"`
				Version string `json:"version"`
				Rules   []rule `json:"rules"`
			} `json:"driver"`
		} `json:"tool"`
		// Automation has the category. A service keeps one result for each tool and category.
		Automation struct {
			ID string `json:"id"`
		} `json:"automationDetails"`
		Results []result `json:"results"`
	}
	rule struct {
		ID               string  `json:"id"`
		ShortDescription message `json:"shortDescription"`
		FullDescription  message `json:"fullDescription"`
		Help             message `json:"help,omitzero"`
		Properties       struct {
			Tags     []string `json:"tags"`
			Severity string   `json:"security-severity"`
		} `json:"properties"`
	}
	result struct {
		RuleID       string            `json:"ruleId"`
		RuleIndex    int               `json:"ruleIndex"`
		Level        string            `json:"level"`
		Message      message           `json:"message"`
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
	message struct {
		Text string `json:"text"`
	}
)

// grades has the SARIF level for each severity, and the score that GitHub shows under the same name.
var grades = map[scan.Severity]struct{ level, score string }{
	scan.Low:      {"note", "2.0"},
	scan.Medium:   {"warning", "5.5"},
	scan.High:     {"error", "8.0"},
	scan.Critical: {"error", "9.5"},
}

// escapes keeps a publisher's text from becoming a link or a placeholder in a message.
var escapes = strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, "{", "{{", "}", "}}")

func newLog(command, toolVersion string) *Log {
	l := &Log{Schema: "https://json.schemastore.org/sarif-2.1.0.json", Version: "2.1.0"}
	l.Runs[0].Tool.Driver.Name, l.Runs[0].Tool.Driver.Version = "assay", toolVersion
	l.Runs[0].Automation.ID = "assay/" + command + "/"
	return l
}

// An item is one thing to report. The first item of each rule also describes that rule.
type item struct {
	rule, summary, help string
	severity            scan.Severity
	file, text          string
	line                int
	// identity lets a service recognise the item in a later run.
	identity []string
	finding  scan.Finding
}

func (l *Log) add(it item) {
	run, grade := &l.Runs[0], grades[it.severity]
	index := slices.IndexFunc(run.Tool.Driver.Rules, func(r rule) bool { return r.ID == it.rule })
	if index < 0 {
		r := rule{ID: it.rule, ShortDescription: message{it.summary}, Help: message{it.help}}
		r.FullDescription.Text = it.summary + "."
		if it.help != it.summary {
			r.FullDescription.Text += " " + it.help
		}
		r.Properties.Tags, r.Properties.Severity = []string{"security"}, grade.score
		index = len(run.Tool.Driver.Rules)
		run.Tool.Driver.Rules = append(run.Tool.Driver.Rules, r)
	}
	var at location
	at.Physical.Artifact.URI, at.Physical.Region.StartLine = fileURI(it.file), it.line
	run.Results = append(run.Results, result{
		RuleID: it.rule, RuleIndex: index, Level: grade.level, Locations: []location{at}, Properties: it.finding,
		Message:      message{escapes.Replace(diff.Visible(it.text))},
		Fingerprints: map[string]string{"assay/v1": manifest.Sum(fmt.Appendf(nil, "%q", it.identity)).Hex()},
	})
}

// fileURI leaves a relative path relative, because that is how a service finds it in the repository.
func fileURI(file string) string {
	u := url.URL{Path: filepath.ToSlash(filepath.Clean(file))}
	if filepath.IsAbs(file) {
		u.Scheme, u.Path = "file", "/"+strings.TrimPrefix(u.Path, "/")
	}
	return u.String()
}

// Write writes the log to a file. It does not overwrite another kind of file, as "--sarif .mcp.json" would.
func (l *Log) Write(path string) error {
	info, err := os.Stat(path)
	if err == nil && info.Mode().IsRegular() && info.Size() > 0 && filepath.Ext(path) != ".sarif" {
		if old, _ := os.ReadFile(path); !bytes.Contains(old, []byte(`"runs"`)) {
			return cli.WithHint(fmt.Errorf("%s is not a SARIF file, so it was not overwritten", path),
				"--sarif takes the file to write, such as assay.sarif")
		}
	}
	data, err := json.Marshal(l, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	return cli.WriteFile(path, append(data, '\n'), 0o644)
}

// ForScan returns an empty log for [Log.AddFindings].
func ForScan() *Log { return newLog("scan", scan.Version) }

// AddFindings adds the findings in one file, given its text and the definitions that were read from it.
func (l *Log) AddFindings(file string, content []byte, parts []manifest.Definition, findings []scan.Finding) {
	for i, line := range findingLines(content, parts, findings) {
		f := findings[i]
		summary, _, _ := strings.Cut(f.Message, " (decoded from ")
		text := fmt.Sprintf("%s %q %s", f.Kind, f.Name, f.Message)
		if f.Excerpt != "" {
			text += ": " + f.Excerpt
		}
		l.add(item{
			rule: f.Rule, summary: "A definition " + summary, help: cmp.Or(f.Advice, summary), severity: f.Severity,
			file: file, line: line, text: text, finding: f,
			identity: []string{string(f.Kind), f.Name, f.Rule, f.Pointer, f.Excerpt},
		})
	}
}

var configSummaries = map[editors.Code]string{
	editors.Unpinned:      "A server has no pin",
	editors.Unguarded:     "A server is started without the guard",
	editors.LaunchChanged: "A server's command is not the one that was pinned under its name",
	editors.GuardWeakened: "An entry changes what its guard trusts or runs",
	editors.OtherArgv:     "A guard's command is not the one that allowlists name",
	editors.AutoApprove:   "A setting approves servers or tools by itself",
	editors.ToolCollision: "Two servers have a tool of the same name",
	editors.ToolLookalike: "A tool's name looks like the name of another server's tool",
	editors.Unreadable:    "An editor's file cannot be read",
}

// ForConfig returns the log of "assay config check".
func ForConfig(findings []editors.Finding) *Log {
	l := newLog("config-check", "1")
	for _, f := range findings {
		severity := scan.High
		if f.Level == editors.Warning {
			severity = scan.Medium
		}
		summary := cmp.Or(configSummaries[f.Code], "A server's pin fails the check "+string(f.Code))
		l.add(item{
			rule: string(f.Code), summary: summary, help: summary, severity: severity,
			file: f.File, line: f.Line, text: ConfigMessage(f), identity: []string{f.Server, string(f.Code), f.Message},
		})
	}
	return l
}

// ConfigMessage returns a finding's message, after the name of its server if it has one.
func ConfigMessage(f editors.Finding) string {
	if f.Server == "" {
		return f.Message
	}
	return f.Server + ": " + f.Message
}

// ForVerify returns the log of "assay verify". It puts each problem and note at its server's line in the lockfile.
func ForVerify(lockfile string, report verify.Report) (*Log, error) {
	content, err := os.ReadFile(lockfile)
	if err != nil {
		return nil, err
	}
	if here, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(here, lockfile); err == nil && filepath.IsLocal(relative) {
			lockfile = relative
		}
	}
	l := newLog("verify", "1")
	for _, s := range report.Servers {
		if len(s.Problems)+len(s.Notes) == 0 {
			continue
		}
		before, _, _ := bytes.Cut(content, []byte(`"`+s.Name+`"`))
		for i, p := range slices.Concat(s.Problems, s.Notes) {
			severity := scan.High
			if i >= len(s.Problems) {
				severity = scan.Low
			}
			summary := "A definition fails the check " + string(p.Code)
			l.add(item{
				rule: string(p.Code), summary: summary, help: cmp.Or(cli.ProblemHint(p), summary), severity: severity,
				file: lockfile, line: 1 + bytes.Count(before, []byte("\n")), text: s.Ref.String() + ": " + p.Message,
				identity: []string{string(s.Name), string(p.Code), string(p.Kind), p.Name},
			})
		}
	}
	return l, nil
}
