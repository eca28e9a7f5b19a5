package guard

import (
	"bytes"
	"cmp"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/eventlog"
	"github.com/assay-mcp/assay/verify/lock"
)

const maxIncidentCalls = 1000

// readCalls finds the calls since the last good check of the list that drifted. A good check
// after the drift clears nothing, since a server can change back. Nor was any check of a
// withdrawn release good.
func (in *Incident) readCalls(path string, pin lock.Pin, kind manifest.Kind) error {
	lockfile, err := resolved(pin.File)
	if err != nil {
		return err
	}
	lines, err := eventlog.Lines(path)
	if err != nil {
		return err
	}
	kind = cmp.Or(kind, manifest.KindTool)
	// A block whose record is damaged has no time, so no check is known to have come before it.
	suspect, logged := in.withdrawn() || in.Blocked && in.Seen.IsZero(), false
	for line := range lines {
		var e Event
		// A line that a crash has cut short is skipped.
		if !bytes.Contains(line, []byte(pin.Name)) || json.Unmarshal(line, &e) != nil || e.Server != pin.Name || e.Lockfile != lockfile {
			continue
		}
		if e.Event == eventAnomaly {
			in.Anomalies = append(in.Anomalies[max(0, len(in.Anomalies)+1-maxIncidentCalls):], e)
		}
		if !pin.Follow && e.Release != pin.Digest {
			continue
		}
		switch logged = true; {
		case e.Event == eventCall:
			in.Calls = append(in.Calls, e)
		case e.Event == eventChecked && e.Kind == kind && !suspect && (in.Seen.IsZero() || e.Time.Before(in.Seen)):
			in.LastGood, in.Calls = e.Time, nil
		}
	}
	if !logged {
		in.Gaps = append(in.Gaps, "the calls are not known: no guard of this pin has written to "+path)
	}
	in.EarlierCalls = max(0, len(in.Calls)-maxIncidentCalls)
	in.Calls = in.Calls[in.EarlierCalls:]
	return nil
}
