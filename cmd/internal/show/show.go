// Package show prints releases and proposed pins, so that they look the same in every command.
package show

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/scan"
)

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

// Summary returns, for example, "13 tools, 4 prompts, instructions".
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

// Provenance returns the rows that say who stands behind a release.
func Provenance(r *verify.Release) [][]string {
	m := r.Manifest()
	rows := [][]string{{"  digest", m.Digest().String()}}
	if a := r.Approval(); a == nil {
		rows = append(rows, []string{"  publisher", "none: unsigned, and no registry has reviewed it"})
	} else {
		by := "by " + strings.Join(a.Reviewers, ", ")
		if len(a.Reviewers) == 0 {
			by = "under the policy " + string(a.Policy)
		}
		if len(a.Waivers) > 0 {
			by += ", with " + cli.Plural(len(a.Waivers), "waiver")
		}
		rows = append(rows,
			[]string{"  publisher", PublisherName(a.Publisher, a.Curated) + ", " + a.Identity.String()},
			[]string{"  registry", string(a.Origin)},
			[]string{"  approved", cli.FormatTime(a.Time) + " " + by})
	}
	if !r.AsOf().IsZero() {
		rows = append(rows, []string{"  status", "not withdrawn as of " + cli.FormatTime(r.AsOf())})
	}
	return append(rows, []string{"  contents", Summary(m)})
}

func PublisherName(id ledger.PublisherID, curated bool) string {
	if curated {
		return string(id) + " (a curator, not the server's maker)"
	}
	return string(id)
}

// Pinned is the JSON form of a proposal that was accepted.
type Pinned struct {
	lock.Pin
	Lockfile string           `json:"lockfile"`
	Changes  []diff.Change    `json:"changes"`
	Notes    []verify.Problem `json:"notes"`
}

func PinnedFrom(p *verify.Proposal) Pinned {
	return Pinned{p.Pin, p.Pin.File, p.Changes, p.Release.Notes()}
}

func Accept(ctx context.Context, out *cli.Output, p *verify.Proposal, yes bool, question string) error {
	if !yes || !out.JSON {
		Proposal(out, p)
	}
	if err := cmp.Or(out.Err, cli.Confirm(ctx, yes, question)); err != nil {
		return err
	}
	return p.Accept()
}

// Proposal puts the launch last, where a long diff cannot push it out of sight.
func Proposal(out *cli.Output, p *verify.Proposal) {
	m, old := p.Release.Manifest(), p.Previous
	// A signed release has been read by a reviewer; for an unsigned one, this is the review.
	if unsigned := p.Pin.Signer == nil; old != nil || unsigned {
		out.Changes(p.Changes)
		if unsigned {
			for _, f := range scan.Definitions(m.Parts(), scan.Options{}) {
				out.Finding("", f)
			}
		}
	}
	rows := Provenance(p.Release)
	var tools []string
	for _, d := range m.Contents().Definitions {
		if d.Kind == manifest.KindTool {
			tools = append(tools, d.Name)
		}
	}
	if old == nil && len(tools) > 0 {
		rows = append(rows, []string{"  tools", strings.Join(tools, ", ")})
	}
	if old != nil {
		rows = append(rows, []string{"  replaces", old.Ref.String() + ", with " + cli.Plural(len(p.Changes), "change")})
		if old.Signer != nil && (p.Pin.Signer == nil || *old.Signer != *p.Pin.Signer) {
			rows = append(rows, []string{"  publisher was", string(old.Signer.Publisher) + ", " + old.Signer.Identity.String()})
		}
		if !old.Launch.Equal(p.Pin.Launch) {
			rows = append(rows, []string{"  launch was", old.Launch.String()})
		}
	}
	if p.Pin.Follow {
		rows = append(rows, []string{"  follows", "each release by " + string(p.Pin.Signer.Publisher) + " that " + string(p.Pin.Registry) + " approves"})
	}
	if choice := p.Pin.Guard.OnChange; choice != "" {
		rows = append(rows, []string{"  on a change", string(choice)})
	}
	if methods := p.Pin.Guard.Methods; len(methods) > 0 {
		rows = append(rows, []string{"  unchecked methods", strings.Join(methods, ", ")})
	}
	if p.Pin.Guard.AllowUndeclared {
		rows = append(rows, []string{"  undeclared arguments", "allowed"})
	}
	out.Line("%s", m.Ref())
	out.Table(append(rows, []string{"  launch", p.Pin.Launch.String()})...)
	for _, note := range p.Release.Notes() {
		out.Line("  note: %s", note.Message)
	}
	if p.Pin.Launch.IsZero() {
		out.Line("  note: with no command or URL, only \"assay verify --no-connect\" can pass")
	}
}
