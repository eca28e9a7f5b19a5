package web

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
	"github.com/assay-mcp/assay/web/internal/paint"
)

// releaseDetails loads the release that the request names. Only readers can see a release that was never approved.
func (req *request) releaseDetails() (model.ReleaseDetails, error) {
	ref, err := req.ref()
	if err != nil {
		return model.ReleaseDetails{}, err
	}
	return req.registry().Releases.Details(req.ctx, ref, req.may(model.Reader))
}

func releasePage(req *request) error {
	d, err := req.releaseDetails()
	if err != nil {
		return err
	}
	page := struct {
		frame
		model.ReleaseDetails
		serverSummary
		// Review and Use are nil for an anonymous visitor.
		Review *model.Review
		Use    *fleetUse
		// Approved is true if the visitor's own approval already counts.
		Approved bool
		Cards    []paint.Card
		Snippets []snippet
		// SamePackage is nil for an anonymous visitor, because it may name releases that were never approved.
		SamePackage, Followed []model.Release
	}{frame: req.frame("catalog", d.Ref.String()), ReleaseDetails: d, serverSummary: describe(d.Manifest)}
	var findings []scan.Finding
	if page.Reader {
		review, err := req.registry().Reviews.Review(req.ctx, d.Ref)
		if err != nil {
			return err
		}
		page.Review, findings = &review, mostSevereFirst(review.Findings)
		page.Approved = review.HasApproved(req.session.Actor)
		if page.Use, err = req.fleetUse(d.Release); err != nil {
			return err
		}
		if page.SamePackage, err = req.registry().Reviews.SamePackage(req.ctx, d.Release.Release); err != nil {
			return err
		}
	}
	page.Followed = model.Followed(d.Versions)
	page.Cards = paint.Cards(d.Manifest.Parts(), nil, findings, address("/raw", d.Ref))
	if d.State == ledger.Approved {
		page.Snippets = snippets(req.origin(), d)
	}
	return show(req, http.StatusOK, "release", page)
}

// serverSummary holds what a server's document says about the server.
type serverSummary struct {
	Description string
	Links       []string
	Dynamic     bool
}

func describe(m *manifest.Manifest) serverSummary {
	var server struct {
		Description string `json:"description"`
		Website     string `json:"websiteUrl"`
		Repository  struct {
			URL string `json:"url"`
		} `json:"repository"`
	}
	// A member of the wrong type is left out of the summary. The page still shows it in the whole document.
	_ = json.Unmarshal(m.Contents().Server, &server)
	links := slices.DeleteFunc([]string{server.Website, server.Repository.URL}, func(link string) bool {
		// A user name before the host could be mistaken for the host.
		u, err := url.Parse(link)
		return err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil
	})
	return serverSummary{server.Description, slices.Compact(links), len(m.Contents().Dynamic) > 0}
}

// rawPart sends signed bytes as plain text, so that a browser does not run them.
func rawPart(req *request) error {
	d, err := req.releaseDetails()
	if err != nil {
		return err
	}
	want := req.form.Get("part")
	data := map[string][]byte{"manifest": d.Evidence.Manifest, "bundle": d.Evidence.Bundle,
		"approval": d.Evidence.Approval}[want]
	if data == nil {
		parts := d.Manifest.Parts()
		if i, err := strconv.Atoi(want); err == nil && i >= 0 && i < len(parts) {
			data = parts[i].Raw
		}
	}
	if data == nil {
		return model.Errorf(model.NotFound, "%s has no such part", d.Ref)
	}
	req.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = req.w.Write(data)
	return nil
}
