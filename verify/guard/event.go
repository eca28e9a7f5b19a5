package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/policy"
)

// An Event is one line of the event log. It never holds an argument, a result or a secret.
type Event struct {
	Time time.Time `json:"time"`
	// Event says what happened; docs/guard.md lists the values.
	Event    string           `json:"event"`
	Server   manifest.Name    `json:"server"`
	Version  manifest.Version `json:"version"`
	Release  manifest.Digest  `json:"release"`
	Lockfile string           `json:"lockfile"`
	// PID tells the guards apart that share the log.
	PID int `json:"pid"`

	Method string        `json:"method,omitempty"`
	Kind   manifest.Kind `json:"kind,omitempty"`
	// Name may be the server's or the client's text.
	Name       string          `json:"name,omitempty"`
	Definition manifest.Digest `json:"definition,omitzero"`
	// Sent says whether a call went out to the server. Other events lack it.
	Sent   *bool       `json:"sent,omitempty"`
	Code   verify.Code `json:"code,omitempty"`
	Reason string      `json:"reason,omitempty"`

	// These belong to a policy's decision. Observed is what an observing policy would have done.
	Principal    string              `json:"principal,omitempty"`
	Action       policy.Action       `json:"action,omitempty"`
	Observed     policy.Action       `json:"observed,omitempty"`
	Rule         string              `json:"rule,omitempty"`
	Policy       manifest.Digest     `json:"policy,omitzero"`
	Confirmation policy.Confirmation `json:"confirmation,omitempty"`

	// Destinations has the marks of those that an anomaly is about. [Recall] gives a destination's.
	Destinations []string `json:"destinations,omitempty"`
}

const (
	eventStarted     = "started"
	eventChecked     = "checked"
	eventCall        = "call"
	eventDecision    = "decision"
	eventWithheld    = "withheld"
	eventReplaced    = "replaced"
	eventBlocked     = "blocked"
	eventListChanged = "list_changed"
	eventDropped     = "dropped"
	eventRefused     = "refused"
	eventResumed     = "resumed"
	eventStatus      = "status"
	eventFollowed    = "followed"
)

const (
	maxNameRunes = 200
	maxExplained = 32
	// maxReported bounds what a server can have logged within reportPeriod. One that made up
	// new tools for each list would otherwise push its calls out of the log in seconds.
	maxReported  = 2000
	reportPeriod = 24 * time.Hour
)

var pid = os.Getpid()

func about(event string, d manifest.Definition) Event {
	return Event{Event: event, Kind: d.Kind, Name: d.Name, Definition: d.Digest}
}

// under says which release an event is about. Without that, it is the one that the pin is at.
func (e Event) under(r *verify.Release) Event {
	e.Version, e.Release = r.Manifest().Ref().Version, r.Manifest().Digest()
	return e
}

// aboutCall leaves out a resource's URI, which is an argument.
func aboutCall(event, method string, c policy.Call) Event {
	e := Event{Event: event, Method: method, Kind: c.Kind, Definition: c.Definition.Digest, Principal: c.Principal.ID}
	if c.Kind != manifest.KindResource {
		e.Name = c.Name
	}
	return e
}

func callEvent(method string, c policy.Call, refusal error) Event {
	e := aboutCall(eventCall, method, c)
	e.Sent = new(refusal == nil)
	if refusal != nil {
		e.Code, e.Reason = codeOf(refusal), loggedReason(refusal)
	}
	return e
}

func decisionEvent(method string, c policy.Call, d policy.Decision) Event {
	e := aboutCall(eventDecision, method, c)
	e.Action, e.Observed, e.Rule, e.Policy = d.Action, d.Observed, d.Rule, d.Policy
	e.Confirmation, e.Reason = d.Confirmation, d.Reason
	return e
}

// complete adds what every event has.
func (g *Guard) complete(e Event) Event {
	e.Time, e.PID, e.Lockfile, e.Server = time.Now().UTC(), pid, g.lockfile, g.pin.Name
	e.Name, e.Method = shortened(e.Name), shortened(e.Method)
	switch offer := g.offer.Load(); {
	case !e.Release.IsZero():
	case offer != nil:
		e = e.under(offer.release)
	default:
		e.Version, e.Release = g.pin.Version, g.pin.Digest
	}
	return e
}

// record logs an event on which nothing depends. It does not wait for a log that is stuck.
func (g *Guard) record(e Event) {
	e = g.complete(e)
	g.log.Post(eventLine(e))
	g.options.OnEvent(e)
}

// recordOrRefuse logs an event without which a request may not go out.
func (g *Guard) recordOrRefuse(ctx context.Context, e Event) error {
	e = g.complete(e)
	if err := g.log.Append(ctx, eventLine(e)); err != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return failf(codeRefused, "the event log cannot be written").advising(err.Error())
	}
	g.options.OnEvent(e)
	return nil
}

// RecordUnsent logs a call that was refused before it had a connection. It ignores other methods.
func (g *Guard) RecordUnsent(method string, c policy.Call, refusal error) {
	if uses[method] != "" {
		g.record(callEvent(method, c, cmp.Or(g.Err(), refusal)))
	}
}

// explain gives a person the advice that a client is not given, at most once a minute for each cause.
func (g *Guard) explain(err error) {
	f, ok := errors.AsType[*failure](err)
	if !ok || f.advice == "" {
		return
	}
	text := fmt.Sprintf("%s: %s; %s", g.pin.Name, loggedReason(f), f.advice)
	g.mu.Lock()
	maps.DeleteFunc(g.explained, func(_ string, at time.Time) bool { return time.Since(at) > time.Minute })
	_, repeated := g.explained[text]
	news := !repeated && len(g.explained) < maxExplained
	if news {
		g.explained[text] = time.Now()
	}
	g.mu.Unlock()
	if news {
		g.options.Notice(text)
	}
}

func shortened(s string) string {
	if len(s) <= maxNameRunes {
		return s
	}
	return fmt.Sprintf("%.*s", maxNameRunes, s)
}

// tell records an event, and gives its reason to the person too.
func (g *Guard) tell(e Event, advice string) {
	g.record(e)
	if advice != "" {
		e.Reason += "; " + advice
	}
	g.options.Notice(e.Reason)
}

// recordOnce keeps a server that repeats itself from pushing other events out of the log.
// It reports whether the event is news.
func (g *Guard) recordOnce(e Event) bool {
	key := manifest.Sum(fmt.Append(nil, e.Event, e.Definition, e.Reason))
	g.mu.Lock()
	if len(g.reported) > maxReported && time.Since(g.silenced) > reportPeriod {
		clear(g.reported)
	}
	news := !g.reported[key] && len(g.reported) <= maxReported
	if news {
		if g.reported[key] = true; len(g.reported) > maxReported {
			g.silenced = time.Now()
			e = Event{Event: eventDropped, Reason: "too much was withheld, replaced or dropped, so no more of that is logged for a day"}
		}
	}
	g.mu.Unlock()
	if news {
		g.record(e)
	}
	return news
}

// dropped records the first message that is dropped for each reason.
func (g *Guard) dropped(method, reason string) {
	g.recordOnce(Event{Event: eventDropped, Method: method, Reason: reason})
}
