package telemetry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/internal/drift"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/scan"
	"github.com/assay-mcp/assay/verify/telemetry/internal/eventlog"
)

const (
	maxIncidentCalls = 1000
	registryTimeout  = 10 * time.Second
)

// An Incident is what this machine has recorded about a problem with one pinned server. Its changes
// and findings hold the server's unsigned text, which no model should be shown.
type Incident struct {
	// Release is the one that the changes and the calls belong to.
	ledger.Release
	Blocked   bool `json:"blocked"`
	Withdrawn bool `json:"withdrawn"`
	// Problems say why a guard refuses the server now.
	Problems []verify.Problem `json:"problems"`
	// Gaps say what could not be found out, so that silence is not taken for good news.
	Gaps []string `json:"gaps"`
	// Seen is when a guard saw the changes.
	Seen time.Time `json:"seen,omitzero"`
	// Lifted is when a new pin or release resolved the changes, if one has.
	Lifted  time.Time     `json:"lifted,omitzero"`
	Changes []diff.Change `json:"changes"`
	// Findings are those in the live text that the signed text does not have.
	Findings []scan.Finding `json:"findings"`
	// LastGood is the last check that found nothing wrong. Without one, every logged call counts.
	LastGood time.Time `json:"lastGood,omitzero"`
	// Calls are the newest calls since then, and EarlierCalls counts the rest.
	Calls         []Event        `json:"calls"`
	EarlierCalls  int            `json:"earlierCalls"`
	OtherReleases []OtherRelease `json:"otherReleases"`
	// OtherSightings are the recorded changes that this report does not show.
	OtherSightings []Sighting `json:"otherSightings"`
	// Anomalies are the newest 1,000 that the log has of this server, whatever the release.
	Anomalies []Event `json:"anomalies"`
	// Denials are the newest different things that the sandbox has denied this server, whatever the release.
	Denials []Event `json:"denials,omitempty"`
	// Credentials is the result of [verify.Credentials].
	Credentials []string  `json:"credentials"`
	Related     []Related `json:"related"`
	// Next has commands to run, each with a comment.
	Next []string `json:"next"`
}

// Related is another server of the lockfile that shares a credential or the publisher.
type Related struct {
	Name          manifest.Name `json:"name"`
	Credentials   []string      `json:"credentials"`
	SamePublisher bool          `json:"samePublisher"`
}

// A Sighting says when a guard saw a server differ from a release.
type Sighting struct {
	Seen    time.Time        `json:"seen"`
	Version manifest.Version `json:"version,omitempty"`
	Reason  string           `json:"reason"`
}

// IncidentOptions may be empty.
type IncidentOptions struct {
	// EventLog is as [Options.Path].
	EventLog string
	// Version chooses the release. The default is the release in which a guard last saw a change.
	// If there was no change, or a release is withdrawn, it is the pin's current release.
	Version manifest.Version
}

// Investigate gathers an incident from what guards have recorded, and from the registry's status.
// It neither starts nor contacts the server.
func Investigate(ctx context.Context, v *verify.Verifier, pin lock.Pin, o IncidentOptions) (*Incident, error) {
	pins, err := lock.Read(pin.File)
	if err != nil {
		return nil, err
	}
	in := &Incident{Release: pin.Release, Credentials: verify.Credentials(v, pin)}
	signed, err := in.readStatus(ctx, v, pin)
	if err != nil {
		return nil, err
	}
	current := in.Release
	// A damaged record is reported as a gap, and the report goes on without it.
	record := in.chooseRecord(in.readRecords(v.Home(), pin), o.Version)
	switch {
	case record != nil && record.Signed != nil:
		in.Version, in.Digest = record.Signed.Version, record.Release
	case o.Version != "" && o.Version != current.Version:
		in.Version, in.Digest = o.Version, manifest.Digest{}
	}
	statusKnown := in.Release == current || in.readOtherStatus(ctx, v, pin)
	kind := in.readChanges(record, signed)
	// No check of a withdrawn release was good. A block whose record is damaged has no time, so no
	// check is known to have come before it.
	suspect := in.Withdrawn || !statusKnown || in.Blocked && in.Seen.IsZero()
	log := LogPath(v.Home(), o.EventLog)
	if err := in.readCalls(log, pin, kind, suspect); err != nil {
		in.addGap("the calls are not known in full: %v", err)
	}
	if in.Digest.IsZero() && !in.Withdrawn {
		return nil, fmt.Errorf("nothing is known of %s; the pin is at %s", in.Ref, current.Version)
	}
	// A log that cannot be read has been reported with the calls.
	in.Denials, _ = Denials(v.Home(), o.EventLog, pin)
	in.findRelated(pin, pins)
	in.suggestCommands(pin)
	return in, nil
}

// readStatus finds the pin's current release and whether it is withdrawn. It returns the signed definitions.
func (in *Incident) readStatus(ctx context.Context, v *verify.Verifier, pin lock.Pin) ([]manifest.Definition, error) {
	watch, err := v.Watch(pin)
	if p, ok := errors.AsType[*verify.Problem](err); ok {
		in.Problems = append(in.Problems, *p)
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	notes, p := watch.Check(ctx, registryTimeout)
	m := watch.Release().Manifest()
	in.Release = ledger.Release{Ref: m.Ref(), Digest: m.Digest()}
	if p != nil {
		in.Problems, in.Withdrawn = append(in.Problems, *p), isWithdrawal(*p)
	}
	for _, note := range notes {
		if IsAboutStatus(note) {
			in.addGap("there is no fresh status, so a recent withdrawal would not show: %s", note.Message)
		} else if isWithdrawal(note) {
			in.Problems = append(in.Problems, note)
		}
	}
	return slices.Concat(m.Contents().Instructions(), m.Contents().Definitions), nil
}

// readOtherStatus asks whether another release is withdrawn, and reports whether it got an answer.
func (in *Incident) readOtherStatus(ctx context.Context, v *verify.Verifier, pin lock.Pin) bool {
	in.Problems, in.Withdrawn = slices.DeleteFunc(in.Problems, isWithdrawal), false
	if pin.Signer == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	release, err := v.Resolve(ctx, in.Ref)
	if p, ok := errors.AsType[*verify.Problem](err); ok && isWithdrawal(*p) {
		in.Problems, in.Withdrawn = append(in.Problems, *p), true
	} else if err != nil {
		in.addGap("it is not known whether %s is withdrawn: %v", in.Ref, err)
		return false
	} else {
		in.Digest = cmp.Or(in.Digest, release.Manifest().Digest())
	}
	return true
}

func (in *Incident) addGap(format string, args ...any) {
	in.Gaps = append(in.Gaps, fmt.Sprintf(format, args...))
}

func isWithdrawal(p verify.Problem) bool {
	return p.Code == verify.Revoked || p.Code == verify.Quarantined
}

// readRecords returns the block, the latest other drift and then the archive, as far as they exist.
func (in *Incident) readRecords(home string, pin lock.Pin) []*drift.Record {
	block, err := drift.Block.Read(home, pin)
	in.Blocked = block != nil || err != nil
	if in.Blocked {
		reason := fmt.Sprint(err)
		if block != nil {
			reason = block.Reason
		}
		p := verify.Problem{Code: verify.Blocked, Kind: manifest.KindServer, Name: string(pin.Name), Message: reason}
		in.Problems = append(in.Problems, p)
	}
	seen, err := drift.Seen.Read(home, pin)
	if err != nil {
		in.addGap("what was withheld or replaced is not known: %v", err)
	}
	archived, err := drift.Archived(home, pin)
	if err != nil {
		in.addGap("some earlier changes are not known: %v", err)
	}
	all := append([]*drift.Record{block, seen}, archived...)
	return slices.DeleteFunc(all, func(r *drift.Record) bool { return r == nil })
}

// chooseRecord returns the first record that fits the version, or nil, and lists the others.
func (in *Incident) chooseRecord(records []*drift.Record, version manifest.Version) (chosen *drift.Record) {
	if version == "" && slices.ContainsFunc(in.Problems, isWithdrawal) {
		version = in.Version
	}
	for _, r := range records {
		s := Sighting{Seen: r.Time, Reason: r.Reason}
		if r.Signed != nil {
			s.Version = r.Signed.Version
		} else if r.Archived.IsZero() || r.Release == in.Digest {
			s.Version = in.Version
		}
		// A damaged block has no record, and an older record must not be shown as its cause.
		outdated := version == "" && in.Blocked && !r.Archived.IsZero()
		if chosen == nil && !outdated && s.Version != "" && (version == "" || version == s.Version) {
			chosen = r
		} else {
			in.OtherSightings = append(in.OtherSightings, s)
		}
	}
	return chosen
}

// readChanges returns the kind of list in which the drift was seen, if any was.
func (in *Incident) readChanges(record *drift.Record, signed []manifest.Definition) (kind manifest.Kind) {
	if record == nil {
		return ""
	}
	in.Seen, in.Lifted = record.Time, record.Archived
	if record.Signed != nil {
		var err error
		if signed, err = record.Signed.Parse(); err != nil {
			in.addGap("the signed text is not known: %v", err)
		}
	}
	for _, stored := range record.Live {
		live, err := stored.Parse()
		if err != nil {
			in.addGap("a recorded definition is damaged, and left out")
			continue
		}
		kind = live.Kind
		in.compare(live, slices.DeleteFunc(slices.Clone(signed), func(d manifest.Definition) bool {
			return d.Kind != live.Kind || d.Name != live.Name || !stored.Served.IsZero() && d.Digest != stored.Served
		}))
	}
	return kind
}

func (in *Incident) compare(live manifest.Definition, variants []manifest.Definition) {
	for _, c := range diff.Definitions(variants, []manifest.Definition{live}) {
		if c.Op != diff.Removed {
			in.Changes = append(in.Changes, c)
		}
	}
	known := scan.Definitions(variants, scan.Options{})
	for _, f := range scan.Definitions([]manifest.Definition{live}, scan.Options{}) {
		if !slices.ContainsFunc(known, func(old scan.Finding) bool {
			return old.Rule == f.Rule && old.Pointer == f.Pointer && old.Excerpt == f.Excerpt
		}) {
			in.Findings = append(in.Findings, f)
		}
	}
}

func (in *Incident) findRelated(pin lock.Pin, pins []lock.Pin) {
	for _, other := range pins {
		notShared := func(name string) bool { return !slices.Contains(in.Credentials, name) }
		r := Related{Name: other.Name, Credentials: slices.DeleteFunc(other.Launch.Variables(), notShared)}
		if pin.Signer != nil && other.Signer != nil {
			r.SamePublisher = other.Signer.Identity == pin.Signer.Identity ||
				other.Registry == pin.Registry && other.Signer.Publisher == pin.Signer.Publisher
		}
		if other.Name != pin.Name && (r.SamePublisher || len(r.Credentials) > 0) {
			in.Related = append(in.Related, r)
		}
	}
}

func (in *Incident) suggestCommands(pin lock.Pin) {
	add := func(command, why string) { in.Next = append(in.Next, command+"  # "+why) }
	// A withdrawal among the problems may be of a release that a following pin has left.
	unresolved := in.Withdrawn || len(in.Changes) > 0 && in.Lifted.IsZero() ||
		slices.ContainsFunc(in.Problems, func(p verify.Problem) bool { return !p.Code.Undecided() && !isWithdrawal(p) })
	if unresolved && pin.Signer != nil && !in.Withdrawn {
		add(fmt.Sprintf("assay quarantine %s --reason 'under investigation'", diff.ShellWord(in.Ref.String())),
			"as a reviewer: stops the release for everyone")
	}
	for _, r := range in.OtherReleases {
		if r.Version != in.Version {
			ref := diff.ShellWord(manifest.Ref{Name: pin.Name, Version: r.Version}.String())
			add(commandFor("incident", ref, pin.File), "shows that release's calls")
		}
	}
	for _, r := range in.Related {
		add(commandFor("incident", string(r.Name), pin.File), "a related server")
	}
	switch {
	case !unresolved:
		add(Command("verify", pin), "starts the server, and compares it now")
	case pin.Signer == nil:
		add(commandFor("pin", string(pin.Name)+" --unsigned", pin.File),
			"only if the change is intended: starts the server, and lifts a block")
	default:
		add("assay resolve "+string(pin.Name), "shows the newest approved release")
		add(Command("pin", pin), "pins that release, and lifts a block")
	}
}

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
	lockfile, err := canonicalPath(pin.File)
	if err != nil {
		return err
	}
	h := &history{Incident: in, lockfile: lockfile, kind: cmp.Or(kind, manifest.KindTool), suspect: suspect}
	name := []byte(pin.Name)
	complete, err := eventlog.Read(path, func(line []byte) {
		// A line that was cut short may be followed by the next event. No JSON string holds this text unescaped.
		line = line[max(0, bytes.LastIndex(line, []byte(`{"time":"`))):]
		var e Event
		if !h.oldest.IsZero() && !bytes.Contains(line, name) || json.Unmarshal(line, &e) != nil {
			return
		}
		h.oldest = cmp.Or(h.oldest, e.Time)
		if e.Server == pin.Name && e.Lockfile == lockfile {
			h.add(e)
		}
	})
	switch {
	case !complete && in.LastGood.IsZero():
		in.addGap("there may have been more calls: the event log before %s has been deleted (event-log-bytes)",
			h.oldest.UTC().Format("2006-01-02 15:04:05 UTC"))
	case !h.logged && err == nil:
		in.addGap("the calls are not known: no guard of this release has written to %s", path)
	}
	return err
}

func (h *history) add(e Event) {
	if e.Event == EventAnomaly {
		h.Anomalies = append(h.Anomalies[max(0, len(h.Anomalies)+1-maxIncidentCalls):], e)
	}
	if h.Digest.IsZero() && e.Version == h.Version {
		h.Digest = e.Release
	}
	if e.Release != h.Digest {
		if e.Event == EventCall {
			h.countOther(e)
		}
		return
	}
	h.logged = true
	switch {
	case e.Event == EventCall:
		if len(h.Calls) == maxIncidentCalls {
			h.Calls, h.EarlierCalls = h.Calls[1:], h.EarlierCalls+1
		}
		h.Calls = append(h.Calls, e)
	case e.Event == EventChecked && e.Kind == h.kind && !h.suspect && (h.Seen.IsZero() || e.Time.Before(h.Seen)):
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

// Command returns an assay command about a pin, for a person to paste. It names the lockfile, because
// a terminal is seldom in the folder where the client runs.
func Command(verb string, pin lock.Pin) string { return commandFor(verb, string(pin.Name), pin.File) }

func commandFor(verb, arguments, lockfile string) string {
	if path, err := filepath.Abs(lockfile); err == nil {
		lockfile = path
	}
	return fmt.Sprintf("assay %s %s --lock %s", verb, arguments, diff.ShellWord(lockfile))
}

// IsAboutStatus reports whether a note from [verify.Watch.Check] says that the status is not fresh.
// The other notes are about releases that a following pin has left or skipped.
func IsAboutStatus(note verify.Problem) bool {
	switch note.Code {
	case verify.Revoked, verify.Quarantined, verify.WrongPublisher, verify.LaunchChanged, verify.Unbound:
		return false
	}
	return true
}
