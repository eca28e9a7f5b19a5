package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/telemetry"
)

func unsentEvent(method string, c policy.Call, refusal error) telemetry.Event {
	e := telemetry.CallEvent(method, c)
	e.Sent, e.Code, e.Reason = new(false), codeOf(refusal), loggedReason(refusal)
	return e
}

// recordOrRefuse logs an event without which a request may not go out.
func (g *Guard) recordOrRefuse(ctx context.Context, e telemetry.Event) error {
	if err := g.events.RecordOrFail(ctx, e); err != nil {
		return cmp.Or[error](context.Cause(ctx), failf(codeRefused, "the event log cannot be written").advising(err.Error()))
	}
	return nil
}

// RecordUnsent logs a call that was refused before it had a connection. It ignores other methods.
func (g *Guard) RecordUnsent(method string, c policy.Call, refusal error) {
	if uses[method] != "" {
		g.events.Record(unsentEvent(method, c, cmp.Or(g.Err(), refusal)))
	}
}

// explain gives a person the advice that a client is not given, at most once a minute for each cause.
func (g *Guard) explain(err error) {
	if f, ok := errors.AsType[*failure](err); ok && f.advice != "" {
		g.events.NoticeOnce(fmt.Sprintf("%s: %s; %s", g.pin.Name, loggedReason(f), f.advice))
	}
}
