package web

import (
	"net/http"

	"github.com/assay-mcp/assay/registry/model"
)

func catalogPage(req *request) (err error) {
	q := model.Search{
		Text: req.form.Get("q"), Owned: req.form.Get("signer") == "owner", Curated: req.form.Get("signer") == "curator",
		Withdrawn: req.form.Get("state") == "withdrawn", Recent: req.form.Get("sort") == "recent",
		Skip: int(req.number("skip")), Limit: model.ConsolePage,
	}
	var result model.SearchResult
	if !req.explain("publisher", req.text("publisher", &q.Publisher)) {
		if result, err = req.registry().Catalog.Search(req.ctx, q); err != nil && !req.explain("q", err) {
			return err
		}
	}
	return show(req, http.StatusOK, "catalog", struct {
		frame
		pager
		Query    model.Search
		Hits     []model.Hit
		More     bool
		Narrowed bool
		Registry string
	}{
		frame: req.frame("catalog", "Catalog"), pager: req.pager("skip", q.Limit, len(result.Hits), result.Total),
		Query: q, Hits: result.Hits, More: result.More, Registry: quote(req.base()),
		Narrowed: q != model.Search{Recent: q.Recent, Limit: q.Limit} || len(req.problems) > 0,
	})
}
