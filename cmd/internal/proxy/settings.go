package proxy

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/net/http/httpguts"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// sharedFlags has the settings that the guard and the gateway share.
type sharedFlags struct {
	collectorFlags
	policy       policyFlags
	interval     verify.Age
	serverStderr bool
}

func defineSharedFlags(a *cli.App, flags *pflag.FlagSet, o *guard.Options, g *sharedFlags) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.BoolVar(&o.AllowExec, "allow-exec", false, "for CI: run the lockfile's commands though you have not allowed them")
		f.Var(cli.TextFlag("duration", &g.interval), "status-interval", "how often to ask the registry for withdrawals (default 15s)")
		f.Var((*cli.Positive)(&o.EventLogBytes), "event-log-bytes", "size at which the event log starts a new file (default 16777216)")
		f.BoolVar(&g.serverStderr, "server-stderr", false, "pass on a server's stderr, which nobody has checked")
	})
	g.policy.define(flags)
	g.defineCollector(flags)
	eventLogFlag(a.Out, flags, &o.EventLog)
	a.StatusFlags(flags)
	a.LockFlag(flags)
	a.WireFlags(flags)
}

func eventLogFlag(out *cli.Output, flags *pflag.FlagSet, path *string) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(path, "event-log", "", "the event log's `file` (default: events.jsonl in ASSAY_HOME)")
	})
}

func completeGuard(a *cli.App, o *guard.Options, g sharedFlags) {
	o.Interval, o.Timeout = time.Duration(g.interval), time.Duration(a.Timeout)
	o.Limits, o.MaxPages, o.MaxMessageBytes = a.Limits, a.MaxPages, a.MaxMessage
	if g.serverStderr {
		o.ServerStderr = cli.Stderr
	}
}

// collectorFlags has the settings for sending events to a collector.
type collectorFlags struct{ collectorURL, collectorFormat, collectorHeaders string }

func (c *collectorFlags) defineCollector(flags *pflag.FlagSet) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&c.collectorURL, "collector-url", "", "also send events to this `URL`, with the credentials in ASSAY_COLLECTOR_HEADERS")
		f.StringVar(&c.collectorHeaders, "collector-headers", "", "the collector's credentials, as NAME=VALUE `pairs`; prefer the variable or config.yaml, which other users cannot see")
		f.StringVar(&c.collectorFormat, "collector-format", "otlp", "the collector's `format`: otlp or jsonl")
	})
}

// collect adds the collector, if there is one, to what hears of o's events. The caller must call
// flush after the guards have been closed.
func (c *collectorFlags) collect(o *guard.Options) (flush func(), err error) {
	if c.collectorURL == "" {
		return func() {}, nil
	}
	header, err := collectorHeader(c.collectorHeaders)
	if err != nil {
		return nil, err
	}
	collector, err := telemetry.NewCollector(telemetry.CollectorOptions{URL: c.collectorURL, Format: c.collectorFormat, Header: header, Notice: o.Notice})
	if err != nil {
		return nil, cli.WithHint(err, "see --collector-url and --collector-format")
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
