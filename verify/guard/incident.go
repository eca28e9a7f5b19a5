package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/internal/drift"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/scan"
)

// An Incident is what this machine knows of one pinned server's trouble. Its changes and findings
// hold the server's unsigned text, which no model should be shown.
type Incident struct {
	ledger.Release
	Blocked bool `json:"blocked"`
	// Problems say why a guard refuses the server now.
	Problems []verify.Problem `json:"problems"`
	// Gaps say what could not be found out, so that silence is not taken for good news.
	Gaps []string `json:"gaps"`
	// Seen is when a guard saw the changes.
	Seen    time.Time     `json:"seen,omitzero"`
	Changes []diff.Change `json:"changes"`
	// Findings are those in the live text that the signed text does not have.
	Findings []scan.Finding `json:"findings"`
	// LastGood is the last check that found nothing wrong. Without one, every logged call counts.
	LastGood time.Time `json:"lastGood,omitzero"`
	// Calls are the newest since then, and EarlierCalls counts the rest.
	Calls        []Event `json:"calls"`
	EarlierCalls int     `json:"earlierCalls"`
	// Anomalies are the newest 1,000 that the log has of this server, whatever the release.
	Anomalies []Event `json:"anomalies"`
	// Credentials names the variables whose values the server was given.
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

// Investigate gathers an incident from what guards have recorded, and from the registry's status.
// It neither starts nor contacts the server. Of the options it reads EventLog.
func Investigate(ctx context.Context, v *verify.Verifier, pin lock.Pin, o Options) (*Incident, error) {
	pins, err := lock.Read(pin.File)
	if err != nil {
		return nil, err
	}
	in := &Incident{Release: pin.Release, Credentials: pin.Launch.Variables()}
	var signed []manifest.Definition
	watch, err := v.Watch(pin)
	if p, ok := errors.AsType[*verify.Problem](err); ok {
		in.Problems = append(in.Problems, *p)
	} else if err != nil {
		return nil, err
	} else {
		notes, p := watch.Check(ctx, pollWait)
		m := watch.Release().Manifest()
		in.Release = ledger.Release{Ref: m.Ref(), Digest: m.Digest()}
		signed = slices.Concat(m.Contents().Instructions(), m.Contents().Definitions)
		if p != nil {
			in.Problems = append(in.Problems, *p)
		}
		for _, note := range notes {
			if fromLastStatus(note) {
				in.Gaps = append(in.Gaps, "there is no fresh status, so a recent withdrawal would not show: "+note.Message)
			} else if note.Code == verify.Revoked || note.Code == verify.Quarantined {
				in.Problems = append(in.Problems, note)
			}
		}
	}
	// What is damaged must not keep a responder from the rest.
	kind := in.readDrift(v.Home(), pin, signed)
	if err := in.readCalls(o.withDefaults(v.Home()).EventLog, pin, kind); err != nil {
		in.Gaps = append(in.Gaps, "the calls are not known: "+err.Error())
	}
	in.relate(pin, pins)
	in.advise(pin)
	return in, nil
}

// readDrift returns the kind of list in which the drift was seen, if any was.
func (in *Incident) readDrift(home string, pin lock.Pin, signed []manifest.Definition) (kind manifest.Kind) {
	block, err := drift.Block.Read(home, pin)
	if in.Blocked = block != nil || err != nil; in.Blocked {
		reason := fmt.Sprint(err)
		if block != nil {
			reason = block.Reason
		}
		in.Problems = append(in.Problems, verify.Problem{Code: verify.Blocked, Kind: manifest.KindServer, Name: string(pin.Name), Message: reason})
	}
	seen, err := drift.Seen.Read(home, pin)
	if err != nil {
		in.Gaps = append(in.Gaps, "what was withheld or replaced is not known: "+err.Error())
	}
	record := cmp.Or(block, seen)
	if record == nil {
		return ""
	}
	in.Seen = record.Time
	for _, stored := range record.Live {
		live, err := stored.Parse()
		if err != nil {
			in.Gaps = append(in.Gaps, "a recorded definition is damaged, and left out")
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

func (in *Incident) withdrawn() bool {
	return slices.ContainsFunc(in.Problems, func(p verify.Problem) bool { return p.Code == verify.Revoked || p.Code == verify.Quarantined })
}

func (in *Incident) relate(pin lock.Pin, pins []lock.Pin) {
	for _, other := range pins {
		r := Related{Name: other.Name}
		r.Credentials = slices.DeleteFunc(other.Launch.Variables(), func(name string) bool { return !slices.Contains(in.Credentials, name) })
		if pin.Signer != nil && other.Signer != nil {
			r.SamePublisher = other.Signer.Identity == pin.Signer.Identity || other.Registry == pin.Registry && other.Signer.Publisher == pin.Signer.Publisher
		}
		if other.Name != pin.Name && (r.SamePublisher || len(r.Credentials) > 0) {
			in.Related = append(in.Related, r)
		}
	}
}

func (in *Incident) advise(pin lock.Pin) {
	add := func(command, why string) { in.Next = append(in.Next, command+"  # "+why) }
	troubled := len(in.Changes) > 0 || slices.ContainsFunc(in.Problems, func(p verify.Problem) bool { return !p.Code.Undecided() })
	if troubled && pin.Signer != nil && !in.withdrawn() {
		add(fmt.Sprintf("assay quarantine %s --reason 'under investigation'", diff.ShellWord(in.Ref.String())), "as a reviewer: stops the release for everyone")
	}
	for _, r := range in.Related {
		add(command("incident", lock.Pin{File: pin.File, Release: ledger.Release{Ref: manifest.Ref{Name: r.Name}}}), "a related server")
	}
	switch {
	case !troubled:
		add(command("verify", pin), "starts the server, and compares it now")
	case pin.Signer == nil:
		add(strings.Replace(command("pin", pin), " --lock", " --unsigned --lock", 1), "only if the change is intended: starts the server, and lifts a block")
	default:
		add("assay resolve "+string(pin.Name), "shows the newest approved release")
		add(command("pin", pin), "pins that release, and lifts a block")
	}
}
