package web

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func (c *Console) publishers(v *visit) (err error) {
	page := struct {
		frame
		pager
		Requests, Publishers []model.PublisherInfo
		Rules                []model.Rule
	}{frame: v.frame("publishers", "Publishers")}
	var after ledger.PublisherID
	if err := v.text("after", &after); err != nil {
		return err
	}
	if page.Publishers, err = c.registry.Publishers(v.ctx, after); err != nil {
		return err
	}
	if len(page.Publishers) == model.PageSize {
		page.Next = v.with("after", string(page.Publishers[model.PageSize-1].ID))
	}
	page.Publishers = slices.DeleteFunc(page.Publishers, func(p model.PublisherInfo) bool { return p.State == ledger.PublisherUnreviewed })
	if page.Requests, err = c.store.Requests(v.ctx); err != nil {
		return err
	}
	if page.Rules, err = c.registry.Rules(v.ctx); err != nil {
		return err
	}
	return show(v, http.StatusOK, "publishers", page)
}

func (c *Console) profile(v *visit) (model.PublisherDetails, error) {
	id, err := ledger.ParsePublisherID(v.form.Get("id"))
	if err != nil {
		return model.PublisherDetails{}, refuse(model.Invalid, "%v", err)
	}
	return c.store.Profile(v.ctx, id)
}

func (c *Console) publisher(v *visit) error { return c.showProfile(v, "publisher", "Publisher ") }
func (c *Console) blockPage(v *visit) error { return c.showProfile(v, "block", "Block ") }

func (c *Console) showProfile(v *visit, name, title string) error {
	p, err := c.profile(v)
	if err != nil {
		return err
	}
	const maxListed = 1000
	return show(v, http.StatusOK, name, struct {
		frame
		model.PublisherDetails
		Listed []model.Release
	}{v.frame("publishers", title+string(p.ID)), p, p.InUse[:min(len(p.InUse), maxListed)]})
}

func (c *Console) approvePublisher(v *visit) error {
	p, err := c.profile(v)
	if err != nil {
		return err
	}
	// Approving also lifts a block, which a form from before that block must not do.
	if err := v.checkShown("the publisher "+string(p.ID), strconv.FormatInt(p.Last.Index, 10)); err != nil {
		return err
	}
	if _, err := c.registry.ApprovePublisher(v.ctx, v.session.Actor, p.ID); err != nil {
		return err
	}
	return v.redirect("/publisher?id=" + string(p.ID))
}

func (c *Console) block(v *visit) error {
	p, err := c.profile(v)
	if err == nil {
		block := model.Block{Publisher: p.ID, Reason: v.form.Get("reason")}
		_, err = c.registry.BlockPublisher(v.ctx, v.session.Actor, block)
	}
	if err != nil {
		return err
	}
	return v.redirect("/publisher?id=" + string(p.ID))
}

func (c *Console) names(v *visit) (err error) {
	page := struct {
		frame
		Name, Key string
		Answers   []model.NameAnswer
		Refused   bool
	}{frame: v.frame("names", "Check a name"), Name: strings.TrimSpace(v.form.Get("name")), Key: v.form.Get("key")}
	var key manifest.Digest
	err = v.text("key", &key)
	if q := (model.NameQuery{Names: []string{page.Name}}); err == nil && page.Name != "" {
		if !key.IsZero() {
			q.Key = &key
		}
		page.Answers, err = c.registry.CheckNames(v.ctx, q)
	}
	if err != nil {
		return err
	}
	page.Refused = slices.ContainsFunc(page.Answers, func(a model.NameAnswer) bool { return !*cmp.Or(a.Allowed, new(true)) })
	return show(v, http.StatusOK, "names", page)
}
