// Package telemetry records what guards do, and reads that record back.
//
// A [Recorder] writes one guard's events to the event log and reports unusual calls. A [Collector]
// sends events to another machine, and [Investigate] turns the log into a report on an incident.
// No event holds an argument, a result or a secret. Nothing in this package decides whether a call
// is allowed, and an anomaly is only a report. The package is not supported API.
package telemetry

import (
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/policy"
)

// The values of [Event.Event]. docs/guard.md describes them.
const (
	EventStarted     = "started"
	EventChecked     = "checked"
	EventCall        = "call"
	EventDecision    = "decision"
	EventWithheld    = "withheld"
	EventReplaced    = "replaced"
	EventBlocked     = "blocked"
	EventListChanged = "list_changed"
	EventDropped     = "dropped"
	EventRefused     = "refused"
	EventResumed     = "resumed"
	EventStatus      = "status"
	EventFollowed    = "followed"
	EventPolicy      = "policy"
	EventSecret      = "secret"
	EventAnomaly     = "anomaly"
)

// An Event is one line of the event log.
type Event struct {
	Time     time.Time        `json:"time"`
	Event    string           `json:"event"`
	Server   manifest.Name    `json:"server"`
	Version  manifest.Version `json:"version"`
	Release  manifest.Digest  `json:"release"`
	Lockfile string           `json:"lockfile"`
	// PID identifies the guard, since several guards share one log.
	PID int `json:"pid"`

	Method string        `json:"method,omitempty"`
	Kind   manifest.Kind `json:"kind,omitempty"`
	// Name may be unchecked text from the server or the client.
	Name       string          `json:"name,omitempty"`
	Definition manifest.Digest `json:"definition,omitzero"`
	// Sent says whether a call was sent to the server. It is nil in other events.
	Sent   *bool       `json:"sent,omitempty"`
	Code   verify.Code `json:"code,omitempty"`
	Reason string      `json:"reason,omitempty"`
	// Grant is the flag of "assay pin" that would allow what the sandbox has denied.
	Grant string `json:"grant,omitempty"`

	// These describe a policy's decision. Observed is what a policy that only observes would have done.
	Principal    string              `json:"principal,omitempty"`
	Action       policy.Action       `json:"action,omitempty"`
	Observed     policy.Action       `json:"observed,omitempty"`
	Rule         string              `json:"rule,omitempty"`
	Policy       manifest.Digest     `json:"policy,omitzero"`
	Confirmation policy.Confirmation `json:"confirmation,omitempty"`

	// Destinations has keyed hashes of the hosts that an anomaly is about. [Recall] gives a host's hash.
	Destinations []string `json:"destinations,omitempty"`
}

// DefinitionEvent returns an event about one definition.
func DefinitionEvent(event string, d manifest.Definition) Event {
	return Event{Event: event, Kind: d.Kind, Name: d.Name, Definition: d.Digest}
}

// CallEvent returns the event for a call that is sent to the server.
func CallEvent(method string, c policy.Call) Event {
	e := Event{Event: EventCall, Method: method, Kind: c.Kind, Sent: new(true)}
	e.Definition, e.Principal = c.Definition.Digest, c.Principal.ID
	// A resource's name is its URI, which is an argument.
	if c.Kind != manifest.KindResource {
		e.Name = c.Name
	}
	return e
}

// DecisionEvent returns the event for a policy's decision on a call.
func DecisionEvent(method string, c policy.Call, d policy.Decision) Event {
	e := CallEvent(method, c)
	e.Event, e.Sent = EventDecision, nil
	e.Action, e.Observed, e.Rule, e.Policy = d.Action, d.Observed, d.Rule, d.Policy
	e.Confirmation, e.Reason = d.Confirmation, d.Reason
	return e
}

// ForRelease returns the event with the version and digest of r.
func (e Event) ForRelease(r *verify.Release) Event {
	e.Version, e.Release = r.Manifest().Ref().Version, r.Manifest().Digest()
	return e
}

// line returns the event as the log stores it.
func (e *Event) line() jsontext.Value {
	line, _ := json.Marshal(e, jsontext.AllowInvalidUTF8(true)) // Every field can be encoded.
	return line
}
