package telemetry

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/sandbox"
	"github.com/assay-mcp/assay/verify/telemetry/internal/eventlog"
)

// EventDenied says that the sandbox has denied a server something.
const EventDenied = "denied"

// maxDenials bounds the denials in a report.
const maxDenials = 100

// DenialEvent returns the event for a denial. Its method is the kind of denial, and its name the host or the path.
func DenialEvent(d sandbox.Denial) Event {
	if d.Kind == sandbox.NotConfined {
		return Event{Event: EventDenied, Code: verify.Unconfined, Reason: d.Summary()}
	}
	return Event{Event: EventDenied, Method: string(d.Kind), Name: d.Target, Reason: d.Summary(), Grant: d.Flag}
}

// Denials returns the newest different denials of a pin's server, oldest first. The path is as [Options.Path].
func Denials(home, path string, pin lock.Pin) (denials []Event, err error) {
	lockfile, err := canonicalPath(pin.File)
	if err != nil {
		return nil, err
	}
	_, err = eventlog.Read(LogPath(home, path), func(line []byte) {
		var e Event
		if !bytes.Contains(line, []byte(`"event":"`+EventDenied+`"`)) || json.Unmarshal(line, &e) != nil {
			return
		}
		if e.Server == pin.Name && e.Lockfile == lockfile {
			denials = slices.DeleteFunc(denials, func(earlier Event) bool { return earlier.Reason == e.Reason })
			denials = append(denials[max(0, len(denials)+1-maxDenials):], e)
		}
	})
	return denials, err
}
