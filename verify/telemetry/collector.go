package telemetry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	// maxQueued bounds the events that wait for an unreachable collector. The event log still has them all.
	maxQueued, maxBatch = 8192, 512
	batchWait           = time.Second
	postWait, closeWait = 10 * time.Second, 2 * time.Second
	maxBackoff          = time.Minute
)

// CollectorOptions say where events go.
type CollectorOptions struct {
	// URL receives a POST for each batch. For OTLP, a URL without a path gets /v1/logs.
	URL string
	// Format is "otlp", which is the default, or "jsonl".
	Format string
	// Header has the credentials.
	Header http.Header
	// Notice is called when the collector begins to fail. It may be nil.
	Notice func(string)
}

// A Collector sends events to a service over HTTP, each at least once unless the queue is full.
type Collector struct {
	options CollectorOptions
	host    string
	encode  func(host string, events []Event) []byte
	client  *http.Client
	// wait is batchWait, except in tests.
	wait time.Duration

	queue   chan Event
	lost    atomic.Int64
	failing bool
	// closing ends when Close is called, and the queue is then sent at once. ctx ends closeWait later.
	closing, ctx context.Context
	close, abort context.CancelFunc
	done         chan struct{}
}

// NewCollector contacts nobody yet. The caller must call [Collector.Close].
func NewCollector(o CollectorOptions) (*Collector, error) { return newCollector(o, batchWait) }

func newCollector(o CollectorOptions, wait time.Duration) (*Collector, error) {
	u, err := url.Parse(o.URL)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil:
		return nil, errors.New("a collector's address is an http:// or https:// URL without credentials, " +
			"such as https://otel.acme.example:4318")
	case len(o.Header) > 0 && !outbound.IsConfidential(u):
		return nil, errors.New("a collector's credentials go only over https, or to the loopback interface")
	}
	c := &Collector{wait: wait, queue: make(chan Event, maxQueued), done: make(chan struct{})}
	header := http.Header{}
	switch cmp.Or(o.Format, "otlp") {
	case "otlp":
		c.encode = encodeOTLP
		if u.Path == "" || u.Path == "/" {
			u.Path = "/v1/logs"
		}
		header.Set("Content-Type", "application/json")
	case "jsonl":
		c.encode = encodeLines
		header.Set("Content-Type", "application/x-ndjson")
	default:
		return nil, fmt.Errorf("a collector's format is otlp or jsonl, not %.40q", o.Format)
	}
	for name, values := range o.Header {
		header[http.CanonicalHeaderKey(name)] = values
	}
	c.options = CollectorOptions{URL: u.String(), Header: header, Notice: o.Notice}
	c.host, _ = os.Hostname()
	// A redirect would carry the credentials to a place that nobody chose.
	c.client = outbound.Client(postWait)
	c.ctx, c.abort = context.WithCancel(context.Background())
	c.closing, c.close = context.WithCancel(c.ctx)
	go c.run()
	return c, nil
}

// Send queues an event and never blocks. If the queue is full, the collector is only told how many were lost.
func (c *Collector) Send(e Event) {
	select {
	case c.queue <- e:
	default:
		c.lost.Add(1)
	}
}

// Close sends what is queued, for two seconds at most.
func (c *Collector) Close() {
	c.close()
	defer time.AfterFunc(closeWait, c.abort).Stop()
	<-c.done
	c.abort()
}

func (c *Collector) run() {
	defer close(c.done)
	for c.closing.Err() == nil || len(c.queue) > 0 {
		var batch []Event
		select {
		case e := <-c.queue:
			batch = append(batch, e)
		case <-c.closing.Done():
			if len(c.queue) == 0 {
				return
			}
		}
		if len(c.queue) < maxBatch {
			await.Sleep(c.closing, c.wait)
		}
		for len(batch) < maxBatch && len(c.queue) > 0 {
			batch = append(batch, <-c.queue)
		}
		if !c.deliver(batch) {
			return
		}
	}
}

// deliver reports false if it has given up because the collector is being closed.
func (c *Collector) deliver(batch []Event) bool {
	lost := c.lost.Swap(0)
	events := batch
	if e := batch[0]; lost > 0 {
		const reason = "%d events of this process did not reach the collector, and are only in its event log"
		events = append(events, Event{
			Time: time.Now().UTC(), Event: EventDropped, Reason: fmt.Sprintf(reason, lost),
			Server: e.Server, Version: e.Version, Release: e.Release, Lockfile: e.Lockfile, PID: pid,
		})
	}
	body := c.encode(c.host, events)
	for backoff := c.wait; ; backoff = min(2*backoff, maxBackoff) {
		last := c.closing.Err() != nil
		again, wait, err := c.post(body)
		if err != nil && !c.failing && c.options.Notice != nil {
			c.options.Notice(fmt.Sprintf("the collector %v; the event log still has every event", err))
		}
		c.failing = err != nil
		switch {
		case err == nil:
			return true
		case !again:
			c.lost.Add(lost + int64(len(batch)))
			return true
		case last:
			return false
		}
		// The random part keeps many machines from retrying at the same moment.
		await.Sleep(c.closing, max(wait, backoff+rand.N(backoff/2)))
	}
}

// post returns errors that hold nothing of the URL, whose path may be a secret.
func (c *Collector) post(body []byte) (again bool, wait time.Duration, err error) {
	req, err := http.NewRequestWithContext(c.ctx, http.MethodPost, c.options.URL, bytes.NewReader(body))
	if err != nil {
		return false, 0, errors.New("has an address that is not valid")
	}
	req.Header = c.options.Header
	resp, err := c.client.Do(req)
	if err != nil {
		return true, 0, fmt.Errorf("cannot be reached: %w", errors.Unwrap(err))
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10)
	if resp.StatusCode/100 == 2 {
		return false, 0, nil
	}
	seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
	again = resp.StatusCode >= 500 || resp.StatusCode == http.StatusTooManyRequests ||
		resp.StatusCode == http.StatusRequestTimeout
	return again, time.Duration(min(seconds, 300)) * time.Second, fmt.Errorf("answered HTTP %d", resp.StatusCode)
}

func encodeLines(host string, events []Event) (body []byte) {
	for _, e := range events {
		body = append(append(body, mcp.With(e.line(), mcp.Quote(host), "host")...), '\n')
	}
	return body
}

// These are the parts of OTLP's ExportLogsServiceRequest that are used, in its JSON encoding.
type (
	otlpRecord struct {
		Time       int64           `json:"timeUnixNano,string"`
		Severity   int             `json:"severityNumber"`
		Level      string          `json:"severityText"`
		Name       string          `json:"eventName"`
		Body       jsontext.Value  `json:"body"`
		Attributes []otlpAttribute `json:"attributes"`
	}
	otlpAttribute struct {
		Key   string         `json:"key"`
		Value jsontext.Value `json:"value"`
	}
)

const otlpInfo, otlpWarn = 9, 13

func encodeOTLP(host string, events []Event) []byte {
	records := make([]otlpRecord, len(events))
	for i, e := range events {
		r := otlpRecord{Time: e.Time.UnixNano(), Severity: otlpInfo, Level: "INFO", Name: "assay." + e.Event}
		r.Body = otlpValue(mcp.Quote(e.Event))
		if e.Code != "" || e.Event == EventRefused || e.Sent != nil && !*e.Sent {
			r.Severity, r.Level = otlpWarn, "WARN"
		}
		members, _ := strictjson.Members(e.line())
		for _, m := range members {
			if m.Key != "time" {
				r.Attributes = append(r.Attributes, otlpAttribute{"assay." + m.Key, otlpValue(m.Value)})
			}
		}
		records[i] = r
	}
	resource, _ := json.Marshal([]otlpAttribute{
		{"service.name", otlpValue(mcp.Quote("assay"))}, {"host.name", otlpValue(mcp.Quote(host))},
	})
	logs, _ := json.Marshal(records)
	return fmt.Appendf(nil, `{"resourceLogs":[{"resource":{"attributes":%s},`+
		`"scopeLogs":[{"scope":{"name":"assay"},"logRecords":%s}]}]}`, resource, logs)
}

// otlpValue returns a member of an event as an AnyValue.
func otlpValue(v jsontext.Value) jsontext.Value {
	switch v.Kind() {
	case '"':
		return mcp.With(nil, v, "stringValue")
	case 't', 'f':
		return mcp.With(nil, v, "boolValue")
	case '[':
		var items []jsontext.Value
		_ = json.Unmarshal(v, &items)
		for i, item := range items {
			items[i] = otlpValue(item)
		}
		return mcp.With(nil, mcp.Array(items), "arrayValue", "values")
	}
	if _, err := strconv.ParseInt(string(v), 10, 64); err == nil {
		return mcp.With(nil, mcp.Quote(string(v)), "intValue")
	}
	return mcp.With(nil, mcp.Quote(string(v)), "stringValue")
}
