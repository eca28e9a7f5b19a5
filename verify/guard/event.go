package guard

import (
	"fmt"
	"os"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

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
	// maxReported bounds what a server can have logged within reportPeriod. One that made up
	// new tools for each list would otherwise push its calls out of the log in seconds.
	maxReported  = 2000
	reportPeriod = 24 * time.Hour
)

var pid = os.Getpid()

func about(event string, d manifest.Definition) Event {
	return Event{Event: event, Kind: d.Kind, Name: d.Name, Definition: d.Digest}
}

func (g *Guard) record(e Event) error {
	e.Time, e.PID, e.Lockfile = time.Now().UTC(), pid, g.lockfile
	e.Server, e.Version, e.Release = g.pin.Name, g.pin.Version, g.pin.Digest
	if r := g.serving.Load(); r != nil {
		e.Version, e.Release = r.Manifest().Ref().Version, r.Manifest().Digest()
	}
	e.Name, e.Method = shortened(e.Name), shortened(e.Method)
	line, err := json.Marshal(e, jsontext.AllowInvalidUTF8(true))
	if err == nil {
		err = g.log.Append(line)
	}
	if err != nil {
		return fmt.Errorf("the event log cannot be written: %w", err)
	}
	if g.options.OnEvent != nil {
		g.options.OnEvent(e)
	}
	return nil
}

// RecordDecision logs what a policy has decided about a call to this guard's server. It is for a
// caller that applies a policy itself, and that must not let the call go out if this fails.
func (g *Guard) RecordDecision(c policy.Call, d policy.Decision) error {
	e := Event{
		Event: eventDecision, Kind: c.Kind, Definition: c.Definition.Digest, Principal: c.Principal.ID,
		Action: d.Action, Observed: d.Observed, Rule: d.Rule, Policy: d.Policy, Confirmation: d.Confirmation, Reason: d.Reason,
	}
	// A resource's URI is an argument.
	if c.Kind != manifest.KindResource {
		e.Name = c.Name
	}
	return g.record(e)
}

func shortened(s string) string {
	if len(s) <= maxNameRunes {
		return s
	}
	return fmt.Sprintf("%.*s", maxNameRunes, s)
}

// tell records an event, and gives its reason to the person too.
func (g *Guard) tell(e Event, advice string) {
	_ = g.record(e)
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
		_ = g.record(e)
	}
	return news
}

// dropped records the first message that is dropped for each reason.
func (g *Guard) dropped(method, reason string) {
	g.recordOnce(Event{Event: eventDropped, Method: method, Reason: reason})
}
