package gateway

import (
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/telemetry"
)

const maxScrapesAtOnce = 4

// Metrics count guards' events, and serve the counts to Prometheus. No label holds a client's or
// a server's text, or a principal.
type Metrics struct {
	// registry has the metrics that name no server.
	registry                 *prometheus.Registry
	events, calls, anomalies *prometheus.Desc
	// scrapes has a slot for each scrape that is being answered.
	scrapes chan struct{}

	// mu guards counts.
	mu     sync.Mutex
	counts map[series]float64
}

// A series is one counter with its two labels.
type series struct {
	counter *prometheus.Desc
	server  manifest.Name
	label   string
}

// NewMetrics is for a guard without a gateway. A [Gateway] has its own.
func NewMetrics() *Metrics {
	counter := func(name, help, label string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, []string{"server", label}, nil)
	}
	m := &Metrics{
		registry:  prometheus.NewRegistry(),
		events:    counter("assay_guard_events_total", "Lines of the event log.", "event"),
		calls:     counter("assay_guard_calls_total", "Calls, prompts and reads that were sent or refused.", "outcome"),
		anomalies: counter("assay_guard_anomalies_total", "Calls that were unlike the server's baseline.", "code"),
		scrapes:   make(chan struct{}, maxScrapesAtOnce),
		counts:    map[series]float64{},
	}
	m.registry.MustRegister(collectors.NewGoCollector())
	m.registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Count is for [guard.Options.OnEvent].
func (m *Metrics) Count(e telemetry.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts[series{m.events, e.Server, e.Event}]++
	switch {
	case e.Event == telemetry.EventStarted:
		// An alert on a counter's increase would miss the first anomaly if the series did not exist before it.
		for _, code := range []string{"new-destination", "volume", "new-sequence"} {
			m.counts[series{m.anomalies, e.Server, code}] += 0
		}
	case e.Event == telemetry.EventAnomaly:
		m.counts[series{m.anomalies, e.Server, string(e.Code)}]++
	case e.Sent != nil && *e.Sent:
		m.counts[series{m.calls, e.Server, "sent"}]++
	case e.Sent != nil:
		m.counts[series{m.calls, e.Server, "refused"}]++
	}
}

func (m *Metrics) gauge(name, help string, read func() int) {
	options := prometheus.GaugeOpts{Name: name, Help: help}
	m.registry.MustRegister(prometheus.NewGaugeFunc(options, func() float64 { return float64(read()) }))
}

// ServeHTTP names every server, and so answers only this machine.
func (m *Metrics) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if !isLocal(req) {
		http.Error(w, "this Host is not allowed", http.StatusForbidden)
		return
	}
	m.serve(w, req, func(manifest.Name) bool { return true })
}

// serve adds up the counts of the servers that it may not name, and gives those sums with an empty server label.
func (m *Metrics) serve(w http.ResponseWriter, req *http.Request, mayName func(manifest.Name) bool) {
	select {
	case m.scrapes <- struct{}{}:
		defer func() { <-m.scrapes }()
	default:
		http.Error(w, "too many scrapes at once; try again", http.StatusServiceUnavailable)
		return
	}
	shown := map[series]float64{}
	m.mu.Lock()
	for s, count := range m.counts {
		if !mayName(s.server) {
			s.server = ""
		}
		shown[s] += count
	}
	m.mu.Unlock()
	counters := prometheus.NewRegistry()
	counters.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for s, count := range shown {
			out <- prometheus.MustNewConstMetric(s.counter, prometheus.CounterValue, count, string(s.server), s.label)
		}
	}))
	promhttp.HandlerFor(prometheus.Gatherers{m.registry, counters}, promhttp.HandlerOpts{}).ServeHTTP(w, req)
}

// serveMetrics names a server only to those who could learn of it at /mcp. Anyone else gets the sums.
func (g *Gateway) serveMetrics(w http.ResponseWriter, req *http.Request) {
	if g.auth.issuer == nil {
		g.metrics.ServeHTTP(w, req)
		return
	}
	var visible []manifest.Name
	switch p, err := g.auth.authenticate(req); {
	case errors.Is(err, errNoToken):
	case err != nil:
		text, status := g.auth.challenge(w, req, err)
		http.Error(w, text, status)
		return
	default:
		for _, s := range g.servers.all() {
			if s.visibleTo(p) {
				visible = append(visible, s.name)
			}
		}
	}
	g.metrics.serve(w, req, func(name manifest.Name) bool { return slices.Contains(visible, name) })
}
