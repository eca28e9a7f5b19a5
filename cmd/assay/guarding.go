package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
)

// guarding has the settings that the guard and the gateway share.
type guarding struct {
	collecting
	policy       policyFlags
	interval     verify.Age
	serverStderr bool
}

func (a *app) guardingFlags(flags *pflag.FlagSet, o *guard.Options, g *guarding) {
	settings(flags, func(f *pflag.FlagSet) {
		f.BoolVar(&o.AllowExec, "allow-exec", false, "for CI: run the lockfile's commands though you have not allowed them")
		f.Var(textFlag("duration", &g.interval), "status-interval", "how often to ask the registry for withdrawals (default 15s)")
		f.Var((*positive)(&o.EventLogBytes), "event-log-bytes", "size at which the event log starts a new file (default 16777216)")
		f.BoolVar(&g.serverStderr, "server-stderr", false, "pass on a server's stderr, which nobody has checked")
	})
	g.policy.add(flags)
	g.collectorFlags(flags)
	a.eventLogFlag(flags, &o.EventLog)
	a.statusFlags(flags)
	a.lockFlag(flags)
	a.wireFlags(flags)
}

func (a *app) eventLogFlag(flags *pflag.FlagSet, path *string) {
	settings(flags, func(f *pflag.FlagSet) {
		f.StringVar(path, "event-log", "", "the event log's `file` (default: events.jsonl in ASSAY_HOME)")
	})
}

func (a *app) completeGuard(o *guard.Options, g guarding) {
	o.Interval, o.Timeout = time.Duration(g.interval), time.Duration(a.timeout)
	o.Limits, o.MaxPages, o.MaxMessageBytes = a.limits, a.maxPages, a.maxMessage
	if g.serverStderr {
		o.ServerStderr = stderr
	}
}
