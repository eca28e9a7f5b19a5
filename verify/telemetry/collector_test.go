package telemetry

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// collect starts a collector that answers with the statuses in turn, and then with 200.
func collect(t *testing.T, o CollectorOptions, hold <-chan struct{}, statuses ...int) (*Collector, <-chan string) {
	taken := make(chan string, 100)
	var posts atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := must(io.ReadAll(r.Body))
		if hold != nil {
			select {
			case <-hold:
			case <-r.Context().Done():
			}
		}
		if n := int(posts.Add(1)); n <= len(statuses) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(statuses[n-1])
			return
		}
		taken <- r.URL.Path + " " + r.Header.Get("Content-Type") + " " +
			r.Header.Get("Authorization") + " " + string(body)
	}))
	t.Cleanup(server.Close)
	o.URL = server.URL + o.URL
	c := must(newCollector(o, time.Millisecond))
	t.Cleanup(c.Close)
	return c, taken
}

func awaitPost(t *testing.T, taken <-chan string, wants ...string) {
	t.Helper()
	for all := ""; ; {
		select {
		case post := <-taken:
			all += post
		case <-time.After(patience):
			t.Fatalf("%q is missing from %.2000s", wants, all)
		}
		for len(wants) > 0 && strings.Contains(all, wants[0]) {
			wants = wants[1:]
		}
		if len(wants) == 0 {
			return
		}
	}
}

func TestEventsReachAnOTLPCollectorThatFailsAtFirst(t *testing.T) {
	t.Parallel()
	var notices atomic.Int32
	o := CollectorOptions{Header: http.Header{"authorization": {"Bearer s3"}}, Notice: func(string) { notices.Add(1) }}
	c, taken := collect(t, o, nil, http.StatusServiceUnavailable, http.StatusTooManyRequests)
	c.Send(Event{Time: time.Unix(1, 5), Event: EventCall, Server: "com.acme/notes", PID: 7,
		Sent: new(false), Destinations: []string{"ab"}})
	awaitPost(t, taken, `/v1/logs application/json Bearer s3 `+
		`{"resourceLogs":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"assay"}}`,
		`"logRecords":[{"timeUnixNano":"1000000005","severityNumber":13,`,
		`{"key":"assay.server","value":{"stringValue":"com.acme/notes"}}`,
		`{"key":"assay.pid","value":{"intValue":"7"}}`, `{"key":"assay.sent","value":{"boolValue":false}}`,
		`{"arrayValue":{"values":[{"stringValue":"ab"}]}}`)
	if notices.Load() != 1 {
		t.Errorf("%d notices", notices.Load())
	}
}

func TestARefusedBatchIsCountedAndNoRedirectFollowed(t *testing.T) {
	t.Parallel()
	refused := make(chan string, 1)
	o := CollectorOptions{URL: "/in", Format: "jsonl", Notice: func(text string) { refused <- text }}
	c, taken := collect(t, o, nil, http.StatusTemporaryRedirect)
	c.Send(Event{Event: "first"})
	awaitPost(t, refused, "HTTP 307")
	c.Send(Event{Event: "second"})
	awaitPost(t, taken, "/in application/x-ndjson", `"event":"second"`, `"host":`,
		"1 events of this process did not reach")
}

func TestAStalledCollectorHoldsUpNothing(t *testing.T) {
	t.Parallel()
	hold := make(chan struct{})
	c, taken := collect(t, CollectorOptions{Format: "jsonl"}, hold)
	for range 2 * maxQueued {
		c.Send(Event{Event: EventCall})
	}
	close(hold)
	awaitPost(t, taken, "did not reach the collector")
}

func TestClosingSendsWhatIsQueuedAndDoesNotWaitForGood(t *testing.T) {
	t.Parallel()
	c, taken := collect(t, CollectorOptions{Format: "jsonl"}, nil)
	c.Send(Event{Event: "last"})
	c.Close()
	awaitPost(t, taken, `"event":"last"`)
	c, _ = collect(t, CollectorOptions{}, make(chan struct{}))
	c.Send(Event{Event: "last"})
	c.Close()
}

func TestUnsafeCollectorsAreRefused(t *testing.T) {
	for want, o := range map[string]CollectorOptions{
		"without credentials": {URL: "https://user:hunter2@otel.example"},
		"http:// or https://": {URL: "otel.example:4318"},
		"only over https":     {URL: "http://otel.example", Header: http.Header{"Authorization": {"hunter2"}}},
		"otlp or jsonl":       {URL: "https://otel.example", Format: "grpc"},
	} {
		_, err := NewCollector(o)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: %v", o, err)
		}
	}
}

// patience only bounds a test that is failing.
const patience = 30 * time.Second

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
