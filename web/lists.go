package web

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A pager says which part of a list a page shows.
type pager struct {
	First, Last, Total int
	// Previous and Next are the addresses of those pages, if they exist.
	Previous, Next string
}

// pager describes a page that shows some items of a list, after as many as the field says.
func (req *request) pager(field string, pageSize, shown, total int) pager {
	skip := int(req.number(field))
	p := pager{First: skip + 1, Last: skip + shown, Total: total}
	if skip > 0 {
		p.Previous = req.with(field, strconv.Itoa(max(min(skip, total)-pageSize, 0)))
	}
	if shown > 0 && p.Last < total {
		p.Next = req.with(field, strconv.Itoa(p.Last))
	}
	return p
}

func (c *Console) history(req *request) (err error) {
	page := struct {
		frame
		pager
		model.History
		Filter model.Subject
		Anchor ledger.Anchor
	}{frame: req.frame("ledger", "Ledger"), Anchor: c.registry.Anchor()}
	page.Filter.Actor = strings.TrimSpace(req.form.Get("actor"))
	if err := cmp.Or(req.text("name", &page.Filter.Name), req.text("publisher", &page.Filter.Publisher)); err != nil {
		return err
	}
	if page.History, err = c.registry.Ledger.History(req.ctx, page.Filter, req.number("before")); err != nil {
		return err
	}
	if page.Older > 0 {
		page.Next = req.with("before", strconv.FormatInt(page.Older, 10))
	}
	return show(req, http.StatusOK, "ledger", page)
}

// base returns the registry's URL, for use in commands that people copy.
func (req *request) base() string {
	own := url.URL{Scheme: "http", Host: req.r.Host}
	if req.r.TLS != nil {
		own.Scheme = "https"
	}
	return cmp.Or(req.console.options.URL, own.String())
}

func (c *Console) publishers(req *request) (err error) {
	page := struct {
		frame
		pager
		Requests, Publishers []model.PublisherInfo
		Rules                []model.Rule
	}{frame: req.frame("publishers", "Publishers")}
	var after ledger.PublisherID
	if err := req.text("after", &after); err != nil {
		return err
	}
	if page.Publishers, err = c.registry.Publishers.List(req.ctx, after); err != nil {
		return err
	}
	if len(page.Publishers) == model.PageSize {
		page.Next = req.with("after", string(page.Publishers[model.PageSize-1].ID))
	}
	page.Publishers = slices.DeleteFunc(page.Publishers, func(p model.PublisherInfo) bool {
		return p.State == ledger.PublisherUnreviewed
	})
	if page.Requests, err = c.registry.Publishers.Requests(req.ctx); err != nil {
		return err
	}
	if page.Rules, err = c.registry.Allowlist.Rules(req.ctx); err != nil {
		return err
	}
	return show(req, http.StatusOK, "publishers", page)
}

func (c *Console) publisherDetails(req *request) (model.PublisherDetails, error) {
	id, err := ledger.ParsePublisherID(req.form.Get("id"))
	if err != nil {
		return model.PublisherDetails{}, refuse(model.Invalid, "%v", err)
	}
	return c.registry.Publishers.Details(req.ctx, id)
}

func (c *Console) publisher(req *request) error {
	return c.showPublisher(req, "publisher", "Publisher ")
}
func (c *Console) blockPage(req *request) error { return c.showPublisher(req, "block", "Block ") }

func (c *Console) showPublisher(req *request, name, title string) error {
	p, err := c.publisherDetails(req)
	if err != nil {
		return err
	}
	const maxListed = 1000
	return show(req, http.StatusOK, name, struct {
		frame
		model.PublisherDetails
		Listed []model.Release
	}{req.frame("publishers", title+string(p.ID)), p, p.InUse[:min(len(p.InUse), maxListed)]})
}

func (c *Console) approvePublisher(req *request) error {
	p, err := c.publisherDetails(req)
	if err != nil {
		return err
	}
	// Approving also lifts a block, which a form that was loaded before the block must not do.
	if req.number("shown") != p.Last.Index {
		return refuse(model.Conflict, "the publisher %s has changed since that page was shown", p.ID)
	}
	if _, err := c.registry.Publishers.Approve(req.ctx, req.session.Actor, p.ID); err != nil {
		return err
	}
	return req.redirect("/publisher?id=" + string(p.ID))
}

func (c *Console) block(req *request) error {
	p, err := c.publisherDetails(req)
	if err == nil {
		block := model.Block{Publisher: p.ID, Reason: req.form.Get("reason")}
		_, err = c.registry.Publishers.Block(req.ctx, req.session.Actor, block)
	}
	if err != nil {
		return err
	}
	return req.redirect("/publisher?id=" + string(p.ID))
}

func (c *Console) names(req *request) (err error) {
	page := struct {
		frame
		Name, Key string
		Answers   []model.NameAnswer
		Refused   bool
	}{frame: req.frame("names", "Check a name"), Name: strings.TrimSpace(req.form.Get("name")),
		Key: req.form.Get("key")}
	var key manifest.Digest
	err = req.text("key", &key)
	if q := (model.NameQuery{Names: []string{page.Name}}); err == nil && page.Name != "" {
		if !key.IsZero() {
			q.Key = &key
		}
		page.Answers, err = c.registry.Allowlist.CheckNames(req.ctx, q)
	}
	if err != nil {
		return err
	}
	page.Refused = slices.ContainsFunc(page.Answers, func(a model.NameAnswer) bool {
		return !*cmp.Or(a.Allowed, new(true))
	})
	return show(req, http.StatusOK, "names", page)
}
