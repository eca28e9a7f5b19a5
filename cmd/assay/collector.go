package main

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/net/http/httpguts"

	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// collecting has the settings for sending events to a collector.
type collecting struct{ collectorURL, collectorFormat, collectorHeaders string }

func (c *collecting) collectorFlags(flags *pflag.FlagSet) {
	settings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&c.collectorURL, "collector-url", "", "also send events to this `URL`, with the credentials in ASSAY_COLLECTOR_HEADERS")
		f.StringVar(&c.collectorHeaders, "collector-headers", "", "the collector's credentials, as NAME=VALUE `pairs`; prefer the variable or config.yaml, which other users cannot see")
		f.StringVar(&c.collectorFormat, "collector-format", "otlp", "the collector's `format`: otlp or jsonl")
	})
}

// collect adds the collector, if there is one, to what hears of o's events. The caller must call
// flush after the guards have been closed.
func (c *collecting) collect(o *guard.Options) (flush func(), err error) {
	if c.collectorURL == "" {
		return func() {}, nil
	}
	header, err := collectorHeader(c.collectorHeaders)
	if err != nil {
		return nil, err
	}
	collector, err := telemetry.NewCollector(telemetry.CollectorOptions{URL: c.collectorURL, Format: c.collectorFormat, Header: header, Notice: o.Notice})
	if err != nil {
		return nil, hinted{err, "see --collector-url and --collector-format"}
	}
	before := o.OnEvent
	o.OnEvent = func(e telemetry.Event) {
		if collector.Send(e); before != nil {
			before(e)
		}
	}
	return collector.Close, nil
}

// collectorHeader reads the syntax of OTEL_EXPORTER_OTLP_HEADERS. That variable itself is left
// alone: it may hold the credentials of another collector.
func collectorHeader(text string) (http.Header, error) {
	header := http.Header{}
	for pair := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		name, escaped, ok := strings.Cut(pair, "=")
		value, err := url.PathUnescape(strings.TrimSpace(escaped))
		if name = strings.TrimSpace(name); !ok || err != nil || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, errors.New("ASSAY_COLLECTOR_HEADERS takes NAME=VALUE pairs between commas, with percent-encoded values, such as Authorization=Bearer%20TOKEN")
		}
		header.Add(name, value)
	}
	return header, nil
}
