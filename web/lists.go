package web

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

// A pager has the addresses of the pages beside this one, where there are any.
type pager struct{ Previous, Next string }

func (c *Console) catalog(v *visit) (err error) {
	page := struct {
		frame
		pager
		Query       model.Search
		Hits        []model.Hit
		Total       int
		First, Last int
		Narrowed    bool
		Registry    string
	}{frame: v.frame("catalog", "Catalog"), Registry: quote(v.base())}
	q := model.Search{
		Text: v.form.Get("q"), Owned: v.form.Get("signer") == "owner", Curated: v.form.Get("signer") == "curator",
		Withdrawn: v.form.Get("state") == "withdrawn", Recent: v.form.Get("sort") == "recent", Skip: int(v.number("skip")),
	}
	if err := v.text("publisher", &q.Publisher); err != nil {
		return err
	}
	if page.Hits, page.Total, err = c.store.Search(v.ctx, q); err != nil {
		return err
	}
	page.Query, page.Narrowed = q, q != model.Search{Recent: q.Recent}
	page.First, page.Last = q.Skip+1, q.Skip+len(page.Hits)
	if q.Skip > 0 {
		page.Previous = v.with("skip", strconv.Itoa(max(q.Skip-model.ConsolePage, 0)))
	}
	if page.Last < page.Total {
		page.Next = v.with("skip", strconv.Itoa(page.Last))
	}
	return show(v, http.StatusOK, "catalog", page)
}

func (c *Console) queue(v *visit) (err error) {
	page := struct {
		frame
		pager
		Releases []model.Release
	}{frame: v.frame("queue", "Review queue")}
	if page.Releases, err = c.registry.Releases(v.ctx, model.Filter{Queued: true, After: v.number("after")}); err != nil {
		return err
	}
	if len(page.Releases) == model.PageSize {
		page.Next = v.with("after", strconv.FormatInt(page.Releases[model.PageSize-1].Entry, 10))
	}
	return show(v, http.StatusOK, "queue", page)
}

func (c *Console) history(v *visit) (err error) {
	page := struct {
		frame
		pager
		model.History
		Filter model.Subject
		Anchor ledger.Anchor
	}{frame: v.frame("ledger", "Ledger"), Anchor: c.registry.Anchor()}
	page.Filter.Actor = strings.TrimSpace(v.form.Get("actor"))
	if err := cmp.Or(v.text("name", &page.Filter.Name), v.text("publisher", &page.Filter.Publisher)); err != nil {
		return err
	}
	if page.History, err = c.store.History(v.ctx, page.Filter, v.number("before")); err != nil {
		return err
	}
	if page.Older > 0 {
		page.Next = v.with("before", strconv.FormatInt(page.Older, 10))
	}
	return show(v, http.StatusOK, "ledger", page)
}

// base is the registry's address, for commands to copy.
func (v *visit) base() string {
	own := url.URL{Scheme: "http", Host: v.r.Host}
	if v.r.TLS != nil {
		own.Scheme = "https"
	}
	return cmp.Or(v.console.options.URL, own.String())
}
