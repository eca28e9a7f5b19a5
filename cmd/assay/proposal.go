package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/scan"
)

// pinned is the JSON form of a proposal that was accepted.
type pinned struct {
	lock.Pin
	Lockfile string           `json:"lockfile"`
	Changes  []diff.Change    `json:"changes"`
	Notes    []verify.Problem `json:"notes"`
}

func pinnedFrom(p *verify.Proposal) pinned {
	return pinned{p.Pin, p.Pin.File, p.Changes, p.Release.Notes()}
}

func (a *app) accept(ctx context.Context, p *verify.Proposal, yes bool, question string) error {
	if !yes || !a.out.json {
		a.showProposal(p)
	}
	if err := cmp.Or(a.out.err, confirm(ctx, yes, question)); err != nil {
		return err
	}
	return p.Accept()
}

// showProposal puts the launch last, where a long diff cannot push it out of sight.
func (a *app) showProposal(p *verify.Proposal) {
	m, old := p.Release.Manifest(), p.Previous
	// A signed release has been read by a reviewer; for an unsigned one, this is the review.
	if unsigned := p.Pin.Signer == nil; old != nil || unsigned {
		a.out.changes(p.Changes)
		if unsigned {
			for _, f := range scan.Definitions(m.Parts(), scan.Options{}) {
				a.out.finding("", f)
			}
		}
	}
	rows := provenance(p.Release)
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
		rows = append(rows, []string{"  replaces", old.Ref.String() + ", with " + plural(len(p.Changes), "change")})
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
	a.out.line("%s", m.Ref())
	a.out.table(append(rows, []string{"  launch", p.Pin.Launch.String()})...)
	for _, note := range p.Release.Notes() {
		a.out.line("  note: %s", note.Message)
	}
	if p.Pin.Launch.IsZero() {
		a.out.line("  note: with no command or URL, only \"assay verify --no-connect\" can pass")
	}
}
