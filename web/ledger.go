package web

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

// ledgerPage shows the entries that match the form or, if the address names one, that entry.
func ledgerPage(req *request) (err error) {
	page := struct {
		frame
		pager
		History model.History
		Anchor  ledger.Anchor
		// Single is true for a page about one entry.
		Single bool
	}{Anchor: req.registry().Anchor(), Single: req.form.Has("entry")}
	if page.Single {
		page.History, err = req.ledgerEntry()
	} else {
		page.History, err = req.registry().Ledger.History(req.ctx, req.entryFilter(), req.number("before"))
	}
	if err != nil {
		return err
	}
	h := page.History
	page.frame = req.frame("ledger", "Ledger")
	page.pager = pager{First: h.Newer + 1, Last: h.Newer + len(h.Entries), Total: h.Total}
	if h.Previous > 0 {
		page.Previous = req.with("before", strconv.FormatInt(h.Previous, 10))
	}
	if h.Older > 0 {
		page.Next = req.with("before", strconv.FormatInt(h.Older, 10))
	}
	return show(req, http.StatusOK, "ledger", page)
}

func (req *request) ledgerEntry() (model.History, error) {
	index, malformed := strconv.ParseUint(req.form.Get("entry"), 10, 63)
	h, err := req.registry().Ledger.HistoryAt(req.ctx, int64(index))
	if err == nil && (malformed != nil || h.Total == 0) {
		err = model.Errorf(model.NotFound, "the ledger has no entry %.40q", req.form.Get("entry"))
	}
	return h, err
}

func (req *request) entryFilter() model.EntryFilter {
	get := func(field string) string { return strings.TrimSpace(req.form.Get(field)) }
	f := model.EntryFilter{Name: get("name"), Version: get("version"), Actor: get("actor"), Action: get("action")}
	if name, version, ok := strings.Cut(f.Name, "@"); ok {
		f.Name, f.Version = name, version
	}
	if req.explain("publisher", req.text("publisher", &f.Publisher)) {
		// No publisher has a malformed id, so nothing matches.
		f.Publisher = ledger.PublisherID(get("publisher"))
	}
	return f
}
