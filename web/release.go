package web

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
	"github.com/assay-mcp/assay/web/internal/paint"
)

// dossier gives text that was never approved only to a reader.
func (c *Console) dossier(v *visit) (model.ReleaseDetails, error) {
	ref, err := v.ref()
	if err != nil {
		return model.ReleaseDetails{}, err
	}
	return c.store.Dossier(v.ctx, ref, v.may(model.Reader))
}

func queued(r model.Release) bool {
	return r.State == ledger.Pending || r.State == ledger.Approved && r.Flagged
}

func (c *Console) release(v *visit) error {
	d, err := c.dossier(v)
	if err != nil {
		return err
	}
	page := struct {
		frame
		model.ReleaseDetails
		about
		// Review is nil for a stranger.
		Review   *model.Review
		Queued   bool
		Shown    string
		Cards    []paint.Card
		Snippets []snippet
		// SamePackage is nil for a stranger, since it may name releases that were never approved.
		SamePackage, Followed []model.Release
	}{frame: v.frame("catalog", d.Ref.String()), ReleaseDetails: d, about: describe(d.Manifest), Queued: queued(d.Release), Shown: withdrawal(d.Release)}
	var findings []scan.Finding
	if page.Reader {
		review, err := c.registry.Review(v.ctx, d.Ref)
		if err != nil {
			return err
		}
		page.Review, findings = &review, gravestFirst(review.Findings)
		if page.SamePackage, err = c.store.SamePackage(v.ctx, d.Release.Release); err != nil {
			return err
		}
	}
	page.Followed = model.Followed(d.Versions)
	page.Cards = paint.Cards(d.Manifest.Parts(), nil, findings, address("/raw", d.Ref))
	if d.State == ledger.Approved {
		page.Snippets = snippets(v.base(), c.registry.Anchor(), d)
	}
	return show(v, http.StatusOK, "release", page)
}

// about is what a server says of itself.
type about struct {
	Description string
	Links       []string
	Dynamic     bool
}

func describe(m *manifest.Manifest) about {
	var server struct {
		Description string `json:"description"`
		Website     string `json:"websiteUrl"`
		Repository  struct {
			URL string `json:"url"`
		} `json:"repository"`
	}
	// The page shows the whole document too, so a member of another type is only not repeated.
	_ = json.Unmarshal(m.Contents().Server, &server)
	links := slices.DeleteFunc([]string{server.Website, server.Repository.URL}, func(link string) bool {
		// A user's name before the host could pass for the host.
		u, err := url.Parse(link)
		return err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil
	})
	return about{server.Description, slices.Compact(links), len(m.Contents().Dynamic) > 0}
}

// raw sends signed bytes as plain text, which no browser runs.
func (c *Console) raw(v *visit) error {
	d, err := c.dossier(v)
	if err != nil {
		return err
	}
	want := v.form.Get("part")
	data := map[string][]byte{"manifest": d.Evidence.Manifest, "bundle": d.Evidence.Bundle, "approval": d.Evidence.Approval}[want]
	if data == nil {
		data = paint.Raw(d.Manifest.Parts(), want)
	}
	if data == nil {
		return refuse(model.NotFound, "%s has no such part", d.Ref)
	}
	v.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = v.w.Write(data)
	return nil
}

var rulings = map[string]ledger.Action{
	"reject": ledger.ReleaseReject, "quarantine": ledger.ReleaseQuarantine, "reinstate": ledger.ReleaseReinstate, "revoke": ledger.ReleaseRevoke,
}

func (c *Console) rule(v *visit) error {
	ref, err := v.ref()
	if err != nil {
		return err
	}
	action, known := rulings[v.form.Get("ruling")]
	// Without a version the registry would rule on every release of the name, which no form offers.
	if !known || ref.Version == "" {
		return refuse(model.Invalid, "choose a ruling, for one version")
	}
	if action == ledger.ReleaseReinstate {
		d, err := c.dossier(v)
		if err == nil {
			err = v.checkShown(ref.String(), withdrawal(d.Release))
		}
		if err != nil {
			return err
		}
	}
	if _, err := c.registry.Rule(v.ctx, v.session.Actor, action, model.Decision{Ref: ref, Reason: v.form.Get("reason")}); err != nil {
		return err
	}
	return v.redirect(address("/release", ref))
}
