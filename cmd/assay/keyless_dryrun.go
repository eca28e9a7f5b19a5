package main

import (
	"context"
	"errors"
	"strings"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lookalike"
	"github.com/assay-mcp/assay/verify/scan"
)

// An unsignedPreview is a receipt without a state, which the registry tells only to a signature.
type unsignedPreview struct {
	ledger.Release
	Findings []scan.Finding    `json:"findings"`
	Matches  []lookalike.Match `json:"matches"`
	// Records are the services that signing would write to.
	Records []string `json:"records"`
}

// previewKeyless is a dry run that signs nothing, since even a certificate goes into a log.
func (a *app) previewKeyless(ctx context.Context, c client.Client, k keylessFlags, m *manifest.Manifest) error {
	services, err := a.services(ctx, k)
	if err != nil {
		return err
	}
	answers, err := c.CheckNames(ctx, model.NameQuery{Names: []string{string(m.Ref().Name)}})
	if err != nil {
		return err
	}
	p := unsignedPreview{
		Release:  ledger.Release{Ref: m.Ref(), Digest: m.Digest()},
		Findings: scan.Definitions(m.Parts(), scan.Options{}), Records: services.Records(),
	}
	for _, answer := range answers {
		if p.Matches = answer.Matches; answer.Allowed != nil && !*answer.Allowed {
			return exitError{failed, errors.New(strings.Join(answer.Reasons, "; "))}
		}
	}
	return result(a.out, p, func() {
		a.out.line("nothing was signed, logged or stored; %s (%s) would be recorded through %s", p.Ref, p.Digest, strings.Join(p.Records, " and "))
		a.out.line(`the allowlist was not asked; "assay names check" with --issuer does that`)
		for _, f := range p.Findings {
			a.out.finding("", f)
		}
		a.out.matches("the name", p.Matches)
	})
}
