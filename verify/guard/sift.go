package guard

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/internal/drift"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// A listing is one live list after the check. It does not change once a view holds it.
type listing struct {
	release    *verify.Release
	generation int
	time       time.Time
	// served has the signed bytes, in the server's order.
	served  []jsontext.Value
	entries map[string]entry
}

// An entry is the signed definition, or else the live one and why it is withheld.
type entry struct {
	manifest.Definition
	withheld verify.Code
}

// A verdict is what verify says of one live definition.
type verdict struct {
	live, signed manifest.Definition
	problem      *verify.Problem
	// switched means that live is signed, but is not the variant that this client was given.
	switched bool
}

func (s *session) judge(v *view, release *verify.Release, live manifest.Definition) verdict {
	d := verdict{live: live}
	d.signed, d.problem = release.Match(live)
	s.mu.Lock()
	defer s.mu.Unlock()
	at := address{release.Manifest().Digest(), live.Kind, live.Name}
	switch before, served := v.variants[at]; {
	case !served && d.problem == nil:
		v.variants[at] = d.signed
	case served && d.problem == nil && before.Digest != live.Digest:
		d.problem = &verify.Problem{Code: verify.Changed, Message: fmt.Sprintf("the %s %.200q changed from one signed variant to another on one connection", live.Kind, live.Name)}
		d.signed, d.switched = before, true
	case served:
		d.signed = before
	}
	return d
}

// sift holds a live list, or the instructions, against the release, and acts on what differs.
func (s *session) sift(v *view, kind manifest.Kind, live []manifest.Definition) (*listing, error) {
	release, err := s.side(kind, live)
	if err != nil {
		return nil, err
	}
	var verdicts, drifted []verdict
	var evidence []drift.Live
	count := map[string]int{}
	for _, definition := range live {
		d := s.judge(v, release, definition)
		verdicts = append(verdicts, d)
		if count[d.live.Name]++; d.problem != nil {
			seen := drift.Live{Kind: kind, Definition: d.live.Raw}
			if d.switched {
				seen.Served = d.signed.Digest
			}
			drifted, evidence = append(drifted, d), append(evidence, seen)
		}
	}
	for _, d := range drifted {
		if d.problem.Code == verify.Changed && s.onChange == lock.Block {
			return nil, s.block(d.problem, d.live, evidence)
		}
	}
	s.report(release, kind, drifted, evidence)
	if len(count) < len(live) {
		// Which of the two the server would act on is anyone's guess.
		f := failf(codeRefused, "the server lists one %s twice", kind).advising(advice(verify.Duplicate, s.pin))
		s.events.RecordOnce(telemetry.Event{Event: telemetry.EventRefused, Kind: kind, Code: verify.Duplicate, Reason: f.Error()})
		return nil, f.because(verify.Duplicate)
	}
	l := &listing{release: release, entries: map[string]entry{}}
	for _, d := range verdicts {
		if s.withholds(d) {
			l.entries[d.live.Name] = entry{d.live, d.problem.Code}
		} else {
			l.entries[d.live.Name], l.served = entry{Definition: d.signed}, append(l.served, jsontext.Value(d.signed.Raw))
		}
	}
	if len(drifted) == 0 {
		s.events.Record(telemetry.Event{Event: telemetry.EventChecked, Kind: kind}.ForRelease(release))
	}
	return l, s.Err()
}

func (g *Guard) withholds(d verdict) bool {
	return d.problem != nil && (d.problem.Code != verify.Changed || g.onChange != lock.ServeSigned)
}

// report tells of drift that does not block.
func (g *Guard) report(release *verify.Release, kind manifest.Kind, drifted []verdict, evidence []drift.Live) {
	news := false
	for _, d := range drifted {
		e := telemetry.DefinitionEvent(telemetry.EventReplaced, d.live).ForRelease(release)
		e.Code, e.Reason = d.problem.Code, "it differs from the signed one"
		if g.withholds(d) {
			e.Event = telemetry.EventWithheld
		}
		if e.Code == verify.Added {
			e.Reason = "it is not in the pinned manifest"
		}
		news = g.events.RecordOnce(e) || news
	}
	if news {
		reason := fmt.Sprintf("%s says what its pin does not cover (%s: %d), and the client is not shown that", g.pin.Name, kind, len(drifted))
		g.keep(drift.Seen, reason, evidence)
		g.options.Notice(fmt.Sprintf("%s; run `%s` to see it", reason, telemetry.Command("incident", g.pin)))
	}
}
