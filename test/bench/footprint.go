package main

import (
	"fmt"
	"net/http"
	"net/url"
)

const maxResident, maxReviewerGrowth = 500, 2

func asAdmin(s *site) http.Header { return http.Header{"Authorization": {"Bearer " + s.Token}} }

// reviewerRows show that what people wait for stays usable. Only some have a target.
func reviewerRows(b *bench) error {
	p, err := b.pair()
	if err != nil {
		return err
	}
	fixed := func(paths ...string) func(*site) []string { return func(*site) []string { return paths } }
	for _, work := range []struct {
		what   string
		atMost float64
		paths  func(*site) []string
	}{
		{"console's catalog", maxReviewerGrowth, fixed("/", "/?skip=9000", "/?signer=owner")},
		{"console's most recent", 0, fixed("/?sort=recent")},
		{"console's search", maxReviewerGrowth, fixed("/?q=workspace+report", "/?q=export_", "/?q=absent")},
		{"/api/v1/releases", 0, fixed("/api/v1/releases", "/api/v1/releases?state=revoked",
			"/api/v1/releases?after=30000")},
		{"the review queue", 0, fixed("/api/v1/releases?queued=true")},
		{"/api/v1/publishers", 0, fixed("/api/v1/publishers", "/api/v1/publishers?after=m")},
		{"/metrics", 0, fixed("/metrics")},
		{"a review", maxReviewerGrowth, (*site).reviews},
	} {
		if err := p.reads(work.what, 1, work.atMost, asAdmin, work.paths); err != nil {
			return err
		}
	}
	return nil
}

func (s *site) reviews() (paths []string) {
	for _, name := range s.names[:min(len(s.names), variedPaths)] {
		paths = append(paths, "/api/v1/releases/review?version=1.0.0&name="+url.QueryEscape(name))
	}
	return paths
}

// footprintRows come last, so that the peak covers what the other rows have done.
func footprintRows(b *bench) error {
	s, err := b.site(growth * b.servers)
	if err != nil {
		return err
	}
	resident, err := memory(s.PID(), "VmHWM")
	if err != nil {
		return err
	}
	at := fmt.Sprintf(", %d servers", growth*b.servers)
	b.report(figure{Work: "start to the first answer" + at, Unit: "s", Value: s.started.Seconds()})
	b.report(figure{Work: "then to every page, search and review prepared" + at, Unit: "s",
		Value: s.prepared.Seconds()})
	b.report(figure{Work: "the server's peak resident memory" + at, Unit: "MB", Value: resident, AtMost: maxResident})
	return nil
}
