package api

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/assay-mcp/assay/registry"
)

var (
	upGauge      = prometheus.NewDesc("assay_up", "1 if the database answers and holds the ledger.", nil, nil)
	entriesGauge = prometheus.NewDesc("assay_ledger_entries", "Size of the ledger.", nil, nil)
	ageGauge     = prometheus.NewDesc("assay_status_age_seconds", "Age of the newest signed status.", nil, nil)
	queueGauge   = prometheus.NewDesc("assay_queue_length", "What waits: releases and publishers for a person, jobs for delivery.", []string{"queue"}, nil)
)

const scrapeTimeout = 5 * time.Second

type gauges struct{ registry *registry.Registry }

func (gauges) Describe(to chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{upGauge, entriesGauge, ageGauge, queueGauge} {
		to <- d
	}
}

func (c gauges) Collect(to chan<- prometheus.Metric) {
	gauge := func(d *prometheus.Desc, value float64, labels ...string) {
		to <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	g, err := c.registry.Gauges(ctx)
	if err != nil {
		gauge(upGauge, 0)
		return
	}
	gauge(upGauge, 1)
	gauge(entriesGauge, float64(g.Entries))
	gauge(ageGauge, g.StatusAge.Seconds())
	gauge(queueGauge, float64(g.Releases), "releases")
	gauge(queueGauge, float64(g.Publishers), "publishers")
	gauge(queueGauge, float64(g.Jobs), "jobs")
}
