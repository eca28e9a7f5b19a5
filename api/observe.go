package api

import (
	"bytes"
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/signing/lazy"
)

// codeHeader passes a refusal's code to the metrics and the log.
const codeHeader = "Assay-Code"

// An Observer logs and measures all requests to a registry, including those to the console.
type Observer struct {
	Registry *registry.Registry
	// TrustedProxies are the peers whose X-Forwarded-For and X-Request-Id headers are accepted.
	TrustedProxies []netip.Prefix
	Log            *slog.Logger
}

var requestID = lazy.Regexp(`^[\w.-]{1,64}$`)

// Wrap returns a handler that sets each request's client address and id, logs the request, and serves /metrics. The
// metrics contain only counts, so they need no token.
func (o Observer) Wrap(next http.Handler) http.Handler {
	latency := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "assay_http_request_duration_seconds", Help: "Time to answer a request.",
	}, []string{"route", "status"})
	refusals := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "assay_refusals_total", Help: "Requests that were refused or failed, by code.",
	}, []string{"code"})
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(latency, refusals, gauges{o.Registry}, collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	scrape := promhttp.HandlerFor(metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 4})

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began, id := time.Now(), r.Header.Get(echo.HeaderXRequestID)
		client, proxied := o.client(r)
		if !proxied || !requestID().MatchString(id) {
			id = strings.ToLower(rand.Text()[:16])
		}
		r.RemoteAddr = client.String()
		w.Header().Set(echo.HeaderXRequestID, id)
		status := http.StatusOK
		if r.URL.Path == "/metrics" && r.Method == http.MethodGet {
			scrape.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(recorder{w, &status}, r)
		took, code, route := time.Since(began), w.Header().Get(codeHeader), routeLabel(r.URL.Path)
		latency.WithLabelValues(route, strconv.Itoa(status)).Observe(took.Seconds())
		if code != "" {
			refusals.WithLabelValues(code).Inc()
		}
		level := slog.LevelInfo
		routine := r.Method == http.MethodGet || r.Method == http.MethodHead || r.URL.Path == checkInPath
		if routine && status < http.StatusBadRequest {
			level = slog.LevelDebug
		}
		if !o.Log.Enabled(r.Context(), level) {
			return
		}
		// The query and console paths are not logged, because a sign-in link contains a secret.
		o.Log.Log(r.Context(), level, "request", "id", id, "client", client.Addr(), "method", r.Method,
			"route", route, "status", status, "code", code, "duration", took)
	})
}

type recorder struct {
	http.ResponseWriter
	status *int
}

func (r recorder) WriteHeader(status int) {
	*r.status = status
	r.ResponseWriter.WriteHeader(status)
}

func (r recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// routeLabel maps any path to one of a few values, so that clients cannot create metric labels.
func routeLabel(path string) string {
	first, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	switch {
	case first == "api" && bytes.Contains(openAPI, []byte("\n  "+path+":\n")):
		return path
	case slices.Contains([]string{"api", "v0.1", "guarded", "servers", "v2", "healthz", "readyz"}, first):
		return "/" + first
	}
	return "/"
}

// client returns the client's address. It reads X-Forwarded-For from the right, and accepts each entry that a trusted
// proxy added.
func (o Observer) client(r *http.Request) (client netip.AddrPort, proxied bool) {
	client, _ = netip.ParseAddrPort(r.RemoteAddr)
	trusted := func() bool {
		return slices.ContainsFunc(o.TrustedProxies, func(p netip.Prefix) bool {
			return p.Contains(client.Addr().Unmap())
		})
	}
	if !trusted() {
		return client, false
	}
	hops := strings.Split(strings.Join(r.Header.Values(echo.HeaderXForwardedFor), ","), ",")
	for _, hop := range slices.Backward(hops) {
		address, err := netip.ParseAddr(strings.TrimSpace(hop))
		if err != nil || !trusted() {
			break
		}
		client = netip.AddrPortFrom(address.WithZone(""), 0)
	}
	return client, true
}

var (
	upGauge      = prometheus.NewDesc("assay_up", "1 if the database answers and holds the ledger.", nil, nil)
	entriesGauge = prometheus.NewDesc("assay_ledger_entries", "Size of the ledger.", nil, nil)
	ageGauge     = prometheus.NewDesc("assay_status_age_seconds", "Age of the newest signed status.", nil, nil)
	diskGauge    = prometheus.NewDesc("assay_disk_full", "1 if the database has no room for new releases.", nil, nil)
	queueGauge   = prometheus.NewDesc("assay_queue_length",
		"Releases and publishers that await review, and jobs that await delivery.", []string{"queue"}, nil)
)

const scrapeTimeout = 5 * time.Second

type gauges struct{ registry *registry.Registry }

func (gauges) Describe(to chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{upGauge, entriesGauge, ageGauge, diskGauge, queueGauge} {
		to <- d
	}
}

func (c gauges) Collect(to chan<- prometheus.Metric) {
	gauge := func(d *prometheus.Desc, value float64, labels ...string) {
		to <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	full := 0.0
	if c.registry.Ledger.DiskFull() {
		full = 1
	}
	gauge(diskGauge, full)
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	g, err := c.registry.Ledger.Gauges(ctx)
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
