package gateway

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/assay-mcp/assay/verify/guard"
)

// Metrics count guards' events, and serve the counts to Prometheus. No label holds a client's or
// a server's text, or a principal.
type Metrics struct {
	registry                 *prometheus.Registry
	scrape                   http.Handler
	events, calls, anomalies *prometheus.CounterVec
}

// NewMetrics is for a guard that stands alone. A [Gateway] has its own.
func NewMetrics() *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry()}
	counter := func(name, help, label string) *prometheus.CounterVec {
		c := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"server", label})
		m.registry.MustRegister(c)
		return c
	}
	m.events = counter("assay_guard_events_total", "Lines of the event log.", "event")
	m.calls = counter("assay_guard_calls_total", "Calls, prompts and reads that were sent or refused.", "outcome")
	m.anomalies = counter("assay_guard_anomalies_total", "Calls that were unlike the server's baseline.", "code")
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.scrape = promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
	return m
}

// Count is for [guard.Options.OnEvent].
func (m *Metrics) Count(e guard.Event) {
	server := string(e.Server)
	switch m.events.WithLabelValues(server, e.Event).Inc(); {
	case e.Event == "started":
		// An alert on a counter's increase misses the first of a series that was not there before.
		for _, code := range []string{"new-destination", "volume", "new-sequence"} {
			m.anomalies.WithLabelValues(server, code)
		}
	case e.Event == "anomaly":
		m.anomalies.WithLabelValues(server, string(e.Code)).Inc()
	case e.Sent != nil && *e.Sent:
		m.calls.WithLabelValues(server, "sent").Inc()
	case e.Sent != nil:
		m.calls.WithLabelValues(server, "refused").Inc()
	}
}

func (m *Metrics) ServeHTTP(w http.ResponseWriter, req *http.Request) { m.scrape.ServeHTTP(w, req) }

func (m *Metrics) gauge(name, help string, read func() int) {
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) }))
}
