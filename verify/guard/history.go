package guard

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/eventlog"
	"github.com/assay-mcp/assay/verify/lock"
)

const maxIncidentCalls = 1000

// OtherRelease counts the logged calls to a release that the incident is not about.
type OtherRelease struct {
	Version manifest.Version `json:"version"`
	Digest  manifest.Digest  `json:"digest"`
	Calls   int              `json:"calls"`
}

// A history collects what the event log has about an incident, in bounded memory.
type history struct {
	*Incident
	lockfile string
	// kind is that of the list that drifted. Only a good check of that list clears earlier calls.
	kind manifest.Kind
	// suspect means that no check counts as good.
	suspect bool
	// logged says that the log has an event of this release, and oldest is the time of its first line.
	logged bool
	oldest time.Time
}

// readCalls finds the calls to the incident's release since the last good check of the list that
// drifted. A good check after the drift clears nothing, since a server can change back.
func (in *Incident) readCalls(path string, pin lock.Pin, kind manifest.Kind, suspect bool) error {
	lockfile, err := resolved(pin.File)
	if err != nil {
		return err
	}
	h := &history{Incident: in, lockfile: lockfile, kind: cmp.Or(kind, manifest.KindTool), suspect: suspect}
	name := []byte(pin.Name)
	complete, err := eventlog.Read(path, func(line []byte) {
		// A line that was cut short may have the next one behind it. No string in a line holds this unescaped.
		line = line[max(0, bytes.LastIndex(line, []byte(`{"time":"`))):]
		var e Event
		if !h.oldest.IsZero() && !bytes.Contains(line, name) || json.Unmarshal(line, &e) != nil {
			return
		}
		h.oldest = cmp.Or(h.oldest, e.Time)
		if e.Server == pin.Name && e.Lockfile == lockfile {
			h.take(e)
		}
	})
	switch {
	case !complete && in.LastGood.IsZero():
		const gap = "there may have been more calls: the event log before %s has been deleted (event-log-bytes)"
		in.Gaps = append(in.Gaps, fmt.Sprintf(gap, h.oldest.UTC().Format("2006-01-02 15:04:05 UTC")))
	case !h.logged && err == nil:
		in.Gaps = append(in.Gaps, "the calls are not known: no guard of this release has written to "+path)
	}
	return err
}

func (h *history) take(e Event) {
	if e.Event == eventAnomaly {
		h.Anomalies = append(h.Anomalies[max(0, len(h.Anomalies)+1-maxIncidentCalls):], e)
	}
	if h.Digest.IsZero() && e.Version == h.Version {
		h.Digest = e.Release
	}
	if e.Release != h.Digest {
		if e.Event == eventCall {
			h.countOther(e)
		}
		return
	}
	h.logged = true
	switch {
	case e.Event == eventCall:
		if len(h.Calls) == maxIncidentCalls {
			h.Calls, h.EarlierCalls = h.Calls[1:], h.EarlierCalls+1
		}
		h.Calls = append(h.Calls, e)
	case e.Event == eventChecked && e.Kind == h.kind && !h.suspect && (h.Seen.IsZero() || e.Time.Before(h.Seen)):
		h.LastGood, h.Calls, h.EarlierCalls = e.Time, nil, 0
	}
}

func (h *history) countOther(e Event) {
	i := slices.IndexFunc(h.OtherReleases, func(r OtherRelease) bool { return r.Digest == e.Release })
	if i < 0 {
		i = len(h.OtherReleases)
		h.OtherReleases = append(h.OtherReleases, OtherRelease{Version: e.Version, Digest: e.Release})
	}
	h.OtherReleases[i].Calls++
}
