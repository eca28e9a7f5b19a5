package proxy

import (
	"context"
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
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// sharedFlags are the flags that the guard and the gateway share.
type sharedFlags struct {
	policyFile            string
	observe, serverStderr bool
	interval              verify.Age
	collector             telemetry.CollectorOptions
	collectorHeaders      string
}

func (s *sharedFlags) define(a *cli.App, flags *pflag.FlagSet, o *guard.Options) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.BoolVar(&o.AllowExec, "allow-exec", false, "allow every pin in the lockfile for this run, as in CI")
		f.Var(cli.TextFlag("duration", &s.interval), "status-interval",
			"how often to check for withdrawals (default 15s)")
		f.Var((*cli.Positive)(&o.EventLogBytes), "event-log-bytes",
			"size at which a new log file starts (default 16777216)")
		f.BoolVar(&s.serverStderr, "server-stderr", false, "pass on the server's stderr, which is not checked")
		f.StringVar(&s.policyFile, "policy", "", "`file` of rules that allow, deny or confirm each call")
		f.StringVar(&s.collector.URL, "collector-url", "", "also send events to the collector at this `URL`")
		f.StringVar(&s.collector.Format, "collector-format", "otlp", "`format` for the collector: otlp or jsonl")
		f.StringVar(&s.collectorHeaders, "collector-headers", "",
			"credentials for the collector, as NAME=VALUE `pairs`; prefer ASSAY_COLLECTOR_HEADERS or config.yaml")
	})
	// This is not a setting, because a forgotten variable must not switch a policy off.
	flags.BoolVar(&s.observe, "observe", false, "only log what the rules of --policy decide, without enforcing them")
	defineEventLog(flags, &o.EventLog)
	a.StatusFlags(flags)
	a.LockFlags(flags)
	a.MessageFlags(flags)
}

func defineEventLog(flags *pflag.FlagSet, path *string) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(path, "event-log", "", "event log `file` (default: events.jsonl in ASSAY_HOME)")
	})
}

// loadPolicy returns nil if no policy is named.
func (s *sharedFlags) loadPolicy(a *cli.App) (*policy.Policy, error) {
	if s.policyFile == "" && s.observe && !hasOrgPolicy(a) {
		return nil, errors.New("--observe needs a policy: give one with --policy")
	} else if s.policyFile == "" {
		return nil, nil
	}
	p, err := policy.Load(a.Path(s.policyFile))
	if err == nil && s.observe {
		p = p.Observing()
	}
	return p, err
}

// hasOrgPolicy reports whether this machine has stored an organisation's policy.
func hasOrgPolicy(a *cli.App) bool {
	v, err := a.Verifier()
	if err != nil {
		return false
	}
	policies, _ := v.OrgPolicies()
	return len(policies) > 0
}

// startPolicy is [sharedFlags.loadPolicy] for a guard or a gateway that is starting. It tells a user who gives
// --observe that the organisation's rules hold all the same.
func (s *sharedFlags) startPolicy(ctx context.Context, a *cli.App) (*policy.Policy, error) {
	if v, err := a.Verifier(); err == nil && s.observe {
		_ = v.RefreshPolicies(ctx)
		if hasOrgPolicy(a) {
			cli.Warn("--observe does not apply to the organisation's policy, which is enforced")
		}
	}
	return s.loadPolicy(a)
}

// complete fills in the rest of a guard's options, and connects the collector if there is one.
// The caller must call flush after closing the guards.
func (s *sharedFlags) complete(a *cli.App, o *guard.Options) (flush func(), err error) {
	o.Interval, o.Timeout, o.EventLog = time.Duration(s.interval), time.Duration(a.Timeout), a.Path(o.EventLog)
	o.Limits, o.MaxPages, o.MaxMessageBytes = a.Limits, a.MaxPages, a.MaxMessage
	if s.serverStderr {
		o.ServerStderr = cli.Stderr
	}
	if s.collector.Header, err = parseHeaders(s.collectorHeaders); err != nil {
		return nil, err
	}
	s.collector.Notice = o.Notice
	ofOrgs := &telemetry.Collectors{Own: s.collector}
	o.Collectors = ofOrgs
	if s.collector.URL == "" {
		return ofOrgs.Close, nil
	}
	collector, err := telemetry.NewCollector(s.collector)
	if err != nil {
		return nil, cli.WithHint(err, "see --collector-url and --collector-format")
	}
	next := o.OnEvent
	o.OnEvent = func(e telemetry.Event) {
		collector.Send(e)
		if next != nil {
			next(e)
		}
	}
	return func() {
		collector.Close()
		ofOrgs.Close()
	}, nil
}

// parseHeaders reads the syntax of OTEL_EXPORTER_OTLP_HEADERS. That variable itself is not read,
// because it may hold the credentials of another collector.
func parseHeaders(text string) (http.Header, error) {
	header := http.Header{}
	for pair := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		name, escaped, ok := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		value, err := url.PathUnescape(strings.TrimSpace(escaped))
		if !ok || err != nil || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, errors.New("ASSAY_COLLECTOR_HEADERS takes NAME=VALUE pairs separated by commas, " +
				"with percent-encoded values, such as Authorization=Bearer%20TOKEN")
		}
		header.Add(name, value)
	}
	return header, nil
}
