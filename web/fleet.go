package web

import (
	"net/http"
	"slices"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	chartedServers  = 12
	chartedVersions = 8
)

// A serverChart has one bar for each of a server's versions in use.
type serverChart struct {
	Name manifest.Name
	Bars []bar
	// More is how many rarer versions have no bar.
	More int
}

// A bar's widths are percentages of the chart's longest bar.
type bar struct {
	model.VersionCount
	Width, RefusingWidth float64
}

// chart groups counts, which have the largest first, by server.
func chart(counts []model.VersionCount, maxVersions int) (charts []*serverChart) {
	for _, count := range counts {
		i := slices.IndexFunc(charts, func(c *serverChart) bool { return c.Name == count.Name })
		if i < 0 && len(charts) == chartedServers {
			continue
		} else if i < 0 {
			i, charts = len(charts), append(charts, &serverChart{Name: count.Name})
		}
		if len(charts[i].Bars) == maxVersions {
			charts[i].More++
			continue
		}
		scale := 100 / float64(counts[0].Machines)
		b := bar{count, scale * float64(count.Machines), scale * float64(count.Refusing)}
		charts[i].Bars = append(charts[i].Bars, b)
	}
	for _, c := range charts {
		slices.SortStableFunc(c.Bars, func(a, b bar) int { return b.Version.Rank(a.Version) })
	}
	return charts
}

func fleetPage(req *request) (err error) {
	page := struct {
		frame
		pager
		model.FleetSummary
		Filter  model.DeviceFilter
		Charts  []*serverChart
		Changes []model.SeenChange
		Devices []model.Device
		// FirstPage is empty on the first page.
		FirstPage string
	}{}
	f, inventory := &page.Filter, req.registry().Fleet
	f.Ever, f.Outdated, f.After = req.form.Has("ever"), req.form.Has("outdated"), req.form.Get("after")
	req.explain("version", req.text("version", &f.Server.Version))
	if !req.explain("name", req.text("name", &f.Server.Name)) && f.Server.Name == "" && f.Server.Version != "" {
		req.explain("name", model.Errorf(model.Invalid, "a version needs a server's name"))
	}
	page.frame = req.frame("fleet", "Fleet")
	if page.FleetSummary, err = inventory.Summary(req.ctx); err != nil {
		return err
	}
	if len(req.problems) > 0 {
		return show(req, http.StatusOK, "fleet", page)
	}
	counts, err := inventory.Versions(req.ctx, f.Server.Name)
	if err != nil {
		return err
	}
	maxVersions := chartedVersions
	if f.Server.Name != "" {
		maxVersions = len(counts)
	}
	page.Charts = chart(counts, maxVersions)
	if page.Changes, err = inventory.Changes(req.ctx, f.Server.Name); err != nil {
		return err
	}
	if page.Devices, err = inventory.Devices(req.ctx, *f); err != nil {
		return err
	}
	if f.After != "" {
		page.FirstPage = req.with("after", "")
	}
	if len(page.Devices) > model.ConsolePage {
		page.Devices = page.Devices[:model.ConsolePage]
		page.Next = req.with("after", page.Devices[model.ConsolePage-1].ID)
	}
	return show(req, http.StatusOK, "fleet", page)
}

// fleetUse is what a release's page says about the machines that have it.
type fleetUse struct {
	manifest.Ref
	Withdrawn bool
	// CheckIn is false if the organisation's policy asks for no check-ins, so that Machines says little.
	CheckIn  bool
	Machines int
	Changes  []model.SeenChange
}

func (req *request) fleetUse(r model.Release) (*fleetUse, error) {
	policy, err := req.registry().Org.Settings(req.ctx)
	if err != nil {
		return nil, err
	}
	use := &fleetUse{Ref: r.Ref, Withdrawn: model.IsWithdrawal(r.State), CheckIn: policy.CheckIn}
	if use.Machines, err = req.registry().Fleet.Count(req.ctx, r.Name, r.Version); err != nil {
		return nil, err
	}
	use.Changes, err = req.registry().Fleet.Changes(req.ctx, r.Name)
	use.Changes = slices.DeleteFunc(use.Changes, func(c model.SeenChange) bool { return c.Release != r.Release })
	return use, err
}

func requestsPage(req *request) (err error) {
	page := struct {
		frame
		Requests []model.Request
	}{frame: req.frame("requests", "Requests")}
	if page.Requests, err = req.registry().Requests.List(req.ctx); err != nil {
		return err
	}
	return show(req, http.StatusOK, "requests", page)
}

func answerRequest(req *request) error {
	answer := model.RequestAnswer{
		ID: req.form.Get("id"), State: model.RequestState(req.form.Get("state")), Reason: req.form.Get("reason"),
	}
	_, err := req.registry().Requests.Answer(req.ctx, req.session.Actor, answer)
	if req.explain("reason", err) {
		return requestsPage(req)
	} else if err != nil {
		return err
	}
	return req.redirect("/requests")
}
