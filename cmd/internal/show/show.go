// Package show prints releases, findings and proposed pins, so that they look the same in every command.
// Its functions print through a [cli.Output], or return text for one. They decide nothing.
package show

import (
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/lookalike"
	"github.com/assay-mcp/assay/verify/scan"
)

// CountKinds returns how many definitions of each kind a manifest has.
func CountKinds(m *manifest.Manifest) map[manifest.Kind]int {
	counts := map[manifest.Kind]int{}
	for _, kind := range manifest.ListKinds() {
		counts[kind] = 0
	}
	for _, d := range m.Contents().Definitions {
		counts[d.Kind]++
	}
	return counts
}

// Summary describes a manifest's contents, such as "13 tools, 4 prompts, instructions".
func Summary(m *manifest.Manifest) string {
	var parts []string
	counts := CountKinds(m)
	for _, kind := range manifest.ListKinds() {
		switch {
		case slices.Contains(m.Contents().Dynamic, kind):
			parts = append(parts, "dynamic "+kind.List()+" (not signed)")
		case counts[kind] > 0 || kind == manifest.KindTool:
			parts = append(parts, cli.Plural(counts[kind], strings.Replace(string(kind), "Template", " template", 1)))
		}
	}
	if slices.ContainsFunc(m.Contents().Greetings, func(g manifest.Greeting) bool { return g.Instructions != "" }) {
		parts = append(parts, "instructions")
	}
	return strings.Join(parts, ", ")
}

// Fields are indented rows of a label and a value, for [cli.Output.Table].
type Fields [][]string

// Add adds a row.
func (f *Fields) Add(label, format string, args ...any) {
	*f = append(*f, []string{"  " + label, fmt.Sprintf(format, args...)})
}

// Provenance returns the rows that say who published and approved a release.
func Provenance(r *verify.Release) (rows Fields) {
	rows.Add("digest", "%s", r.Manifest().Digest())
	if a := r.Approval(); a == nil {
		rows.Add("publisher", "none: unsigned, and no registry has reviewed it")
	} else {
		by := "by " + strings.Join(a.Reviewers, ", ")
		if len(a.Reviewers) == 0 {
			by = "under the policy " + string(a.Policy)
		}
		if len(a.Waivers) > 0 {
			by += ", with " + cli.Plural(len(a.Waivers), "waiver")
		}
		rows.Add("publisher", "%s, %s", PublisherName(a.Publisher, a.Curated), a.Identity)
		rows.Add("registry", "%s", a.Origin)
		rows.Add("approved", "%s %s", cli.FormatTime(a.Time), by)
	}
	if !r.AsOf().IsZero() {
		rows.Add("status", "not withdrawn as of %s", cli.FormatTime(r.AsOf()))
	}
	rows.Add("contents", "%s", Summary(r.Manifest()))
	if own := launch.PackageBeside(string(r.Manifest().Ref().Version), r.Manifest().Contents().Server); own != "" {
		rows.Add("package", "%s", own)
	}
	if r.Launch().Unlocked {
		rows.Add("code", "not locked: the pin sets aside the lock of %s", r.Manifest().Contents().Code)
	} else {
		rows.Add("code", "%s", r.Manifest().Contents().Code.Summary())
	}
	if r.Launch().URL == "" {
		rows.Add("permissions", "%s", r.Permissions())
	}
	return rows
}

// PublisherName returns a publisher's id, and says so if it is a curator.
func PublisherName(id ledger.PublisherID, curated bool) string {
	if curated {
		return string(id) + " (a curator, not the server's maker)"
	}
	return string(id)
}

// Matches prints the names that subject resembles.
func Matches(out *cli.Output, subject string, matches []lookalike.Match) {
	for _, m := range matches {
		out.Line("%s: %s resembles %s (%s): %s", m.Level, subject, m.Name, m.Technique, m.Message)
	}
}

// Changes prints differences. Their text already has its invisible characters spelled out.
func Changes(out *cli.Output, indent string, changes ...diff.Change) {
	for _, c := range changes {
		out.Write(indent + strings.ReplaceAll(c.String(), "\n", "\n"+indent) + "\n")
	}
}

// Findings prints the scanner's findings.
func Findings(out *cli.Output, prefix string, findings ...scan.Finding) {
	for _, f := range findings {
		out.Line("%s%s %s: %s %q at %s: %s", prefix, f.Severity, f.Rule, f.Kind, f.Name, f.Pointer, f.Message)
		if f.Excerpt != "" {
			out.Line("    %s", f.Excerpt)
		}
	}
}

// Pinned is the JSON form of a proposed pin.
type Pinned struct {
	lock.Pin
	Lockfile string           `json:"lockfile"`
	Changes  []diff.Change    `json:"changes"`
	Notes    []verify.Problem `json:"notes"`
}

// PinnedFrom returns the JSON form of a proposal.
func PinnedFrom(p *verify.Proposal) Pinned {
	return Pinned{p.Pin, p.Pin.File, p.Changes, p.Release.Notes()}
}

// Proposal prints a proposed pin. The launch comes last, so that a long diff cannot push it off the screen.
func Proposal(out *cli.Output, p *verify.Proposal) {
	m, old, unsigned := p.Release.Manifest(), p.Previous, p.Pin.Signer == nil
	// A reviewer has read a signed release. An unsigned one is reviewed here, by the user.
	if old != nil || unsigned {
		Changes(out, "", p.Changes...)
	}
	if unsigned {
		Findings(out, "", scan.Definitions(m.Parts(), scan.Options{})...)
	}
	rows := Provenance(p.Release)
	var tools []string
	for _, d := range m.Contents().Definitions {
		if d.Kind == manifest.KindTool {
			tools = append(tools, d.Name)
		}
	}
	if old != nil {
		rows.Add("replaces", "%s, with %s", old.Ref, cli.Plural(len(p.Changes), "change"))
		if old.Signer != nil && (unsigned || *old.Signer != *p.Pin.Signer) {
			rows.Add("publisher was", "%s, %s", old.Signer.Publisher, old.Signer.Identity)
		}
		if !old.Launch.Equal(p.Pin.Launch) {
			rows.Add("launch was", "%s", old.Launch)
		}
	} else if len(tools) > 0 {
		rows.Add("tools", "%s", strings.Join(tools, ", "))
	}
	if p.Pin.Follow {
		rows.Add("follows", "each release by %s that %s approves", p.Pin.Signer.Publisher, p.Pin.Registry)
	}
	if choice := p.Pin.Guard.OnChange; choice != "" {
		rows.Add("on a change", "%s", choice)
	}
	if methods := p.Pin.Guard.Methods; len(methods) > 0 {
		rows.Add("unchecked methods", "%s", strings.Join(methods, ", "))
	}
	if p.Pin.Guard.AllowUndeclared {
		rows.Add("undeclared arguments", "allowed")
	}
	if p.Pin.Guard.CoerceArguments {
		rows.Add("quoted arguments", "converted to the schema's type")
	}
	rows.Add("launch", "%s", p.Pin.Launch)
	out.Line("%s", m.Ref())
	out.Table(rows...)
	for _, note := range p.Release.Notes() {
		out.Line("  note: %s", note.Message)
	}
	if p.Pin.Launch.IsZero() {
		out.Line(`  note: the pin has no command or URL, so only "assay verify --no-connect" can pass`)
	}
}
