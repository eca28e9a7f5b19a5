package web

import (
	"fmt"
	"net/http"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

// A publisherList is one page of the requests, or of the allowlist.
type publisherList struct {
	pager
	Publishers []model.PublisherInfo
}

func publishersPage(req *request) error {
	list := func(field string, requests bool) (publisherList, error) {
		page, total, err := req.registry().Publishers.Page(req.ctx, requests, int(req.number(field)))
		return publisherList{req.pager(field, model.ConsolePage, len(page), total), page}, err
	}
	requests, err := list("requests", true)
	if err != nil {
		return err
	}
	allowed, err := list("skip", false)
	if err != nil {
		return err
	}
	rules, err := req.registry().Allowlist.Rules(req.ctx)
	if err != nil {
		return err
	}
	return show(req, http.StatusOK, "publishers", struct {
		frame
		Requests, Allowed publisherList
		Rules             []model.Rule
	}{req.frame("publishers", "Publishers"), requests, allowed, rules})
}

func (req *request) publisherID() (ledger.PublisherID, error) {
	id, err := ledger.ParsePublisherID(req.form.Get("id"))
	if err != nil {
		return "", model.Errorf(model.Invalid, "%v", err)
	}
	return id, nil
}

func publisherPage(req *request) error {
	return showPublisher(req, "/publisher", "publisher", "Publisher ")
}

func blockPage(req *request) error { return showPublisher(req, "/publisher/block", "block", "Block ") }

func showPublisher(req *request, path, name, title string) error {
	id, err := req.publisherID()
	if err != nil {
		return err
	}
	p, err := req.registry().Publishers.Details(req.ctx, id)
	if err != nil {
		return err
	}
	const pageSize = 100
	skip := min(int(req.number("skip")), len(p.InUse))
	listed := p.InUse[skip:min(skip+pageSize, len(p.InUse))]
	// This page also answers forms, whose addresses are not its own.
	address := func(skip int) string { return fmt.Sprintf("%s?id=%s&skip=%d", path, id, skip) }
	return show(req, http.StatusOK, name, struct {
		frame
		model.PublisherDetails
		Listed []model.Release
		Page   pager
	}{
		req.frame("publishers", title+string(p.ID)), p, listed,
		newPager(skip, pageSize, len(listed), len(p.InUse), address),
	})
}

// approvePublisher also lifts a block, which a form that was loaded before the block must not do.
func approvePublisher(req *request) error {
	id, err := req.publisherID()
	if err != nil {
		return err
	}
	d := model.PublisherDecision{Publisher: id, Entry: req.number("shown")}
	if d.Entry == 0 {
		return errNothingShown
	}
	change, err := req.registry().Publishers.Approve(req.ctx, req.session.Actor, d)
	if req.explainConflict(err) {
		return publisherPage(req)
	} else if err != nil {
		return err
	}
	return req.finish("/publisher?id="+string(id), change.Notes)
}

func refusePublisher(req *request) error {
	id, err := req.publisherID()
	if err != nil {
		return err
	}
	d := model.PublisherDecision{Publisher: id, Reason: req.form.Get("reason")}
	change, err := req.registry().Publishers.Refuse(req.ctx, req.session.Actor, d)
	if req.explain("reason", err) || req.explainConflict(err) {
		return publisherPage(req)
	} else if err != nil {
		return err
	}
	return req.finish("/publishers", change.Notes)
}

func blockPublisher(req *request) error {
	id, err := req.publisherID()
	if err != nil {
		return err
	}
	block := model.Block{Publisher: id, Reason: req.form.Get("reason")}
	change, err := req.registry().Publishers.Block(req.ctx, req.session.Actor, block)
	if req.explain("reason", err) {
		return blockPage(req)
	} else if err != nil {
		return err
	}
	return req.finish("/publisher?id="+string(id), change.Notes)
}
