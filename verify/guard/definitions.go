package guard

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/internal/drift"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// This file compares what the server lists, and how it greets, with the signed release.

// A comparison is one live definition next to the signed one.
type comparison struct {
	live, signed manifest.Definition
	problem      *verify.Problem
	// switched means that live is signed, but is not the variant that this client was given.
	switched bool
}

func (c comparison) isWithheld(onChange lock.OnChange) bool {
	return c.problem != nil && (c.problem.Code != verify.Changed || onChange != lock.ServeSigned)
}

func (ls *lister) compare(v *view, release *verify.Release, live manifest.Definition) comparison {
	c := comparison{live: live}
	c.signed, c.problem = release.Match(live)
	if !release.HasVariants(live.Kind, live.Name) {
		return c
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	key := variantKey{release.Manifest().Digest(), live.Kind, live.Name}
	switch before, served := v.variants[key]; {
	case !served && c.problem == nil:
		v.variants[key] = c.signed
	case served && c.problem == nil && !before.Equivalent(live):
		const text = "the %s %.200q changed from one signed variant to another on one connection"
		c.problem = &verify.Problem{Code: verify.Changed, Message: fmt.Sprintf(text, live.Kind, live.Name)}
		c.signed, c.switched = before, true
	case served:
		c.signed = before
	}
	return c
}

// verifyListing compares a live list, or the instructions, with the release, and acts on what differs.
func (ls *lister) verifyListing(v *view, kind manifest.Kind, live []manifest.Definition) (*listing, error) {
	release, err := ls.state.releaseFor(kind, live)
	if err != nil {
		return nil, err
	}
	pin, l := ls.state.pin, &listing{release: release, entries: map[string]entry{}}
	var drifted []comparison
	listed, ambiguous := map[string]manifest.Definition{}, false
	for _, definition := range live {
		first, twice := listed[definition.Name]
		if twice && first.Equivalent(definition) {
			continue
		}
		listed[definition.Name], ambiguous = definition, ambiguous || twice
		c := ls.compare(v, release, definition)
		if c.problem != nil {
			evidence := c
			evidence.live = withoutSecrets(c.live, *ls.secrets.Load())
			drifted = append(drifted, evidence)
		}
		if c.isWithheld(pin.rules.current().OnChange) {
			l.entries[c.live.Name] = entry{c.live, c.problem.Code}
		} else {
			l.entries[c.live.Name] = entry{Definition: c.signed}
			l.served = append(l.served, jsontext.Value(c.signed.Raw))
		}
	}
	for _, c := range drifted {
		if c.problem.Code == verify.Changed && pin.rules.current().OnChange == lock.Block {
			pin.block.set(c, driftRecord(pin.release(), c.problem.Message, drifted))
			// Another goroutine may already have lifted the block, but this listing is refused all the same.
			return nil, cmp.Or(pin.err(), errLifted)
		}
	}
	reportDrift(pin, release, drifted)
	if ambiguous {
		// Nobody can know which of the two definitions the server would act on.
		f := failf(mcp.CodeRefused, "the server lists one %s twice", kind).withAdvice(advice(verify.Duplicate, pin.pin))
		e := telemetry.Event{Event: telemetry.EventRefused, Kind: kind, Code: verify.Duplicate, Reason: f.Error()}
		pin.events.RecordOnce(e)
		return nil, f.because(verify.Duplicate)
	}
	if len(drifted) == 0 {
		pin.events.Record(telemetry.Event{Event: telemetry.EventChecked, Kind: kind}.ForRelease(release))
	}
	return l, pin.err()
}

// reportDrift logs and stores the differences that do not block the server.
func reportDrift(pin *pinState, release *verify.Release, drifted []comparison) {
	isNew := false
	for _, c := range drifted {
		e := telemetry.DefinitionEvent(telemetry.EventReplaced, c.live).ForRelease(release)
		e.Code, e.Reason = c.problem.Code, "it differs from the signed one"
		if c.isWithheld(pin.rules.current().OnChange) {
			e.Event = telemetry.EventWithheld
		}
		if e.Code == verify.Added {
			e.Reason = "it is not in the pinned manifest"
		}
		isNew = pin.events.RecordOnce(e) || isNew
	}
	if isNew {
		const text = "%s offers definitions that are not in the pinned release (%s: %d). " +
			"They are hidden from the client"
		reason := fmt.Sprintf(text, pin.pin.Name, drifted[0].live.Kind, len(drifted))
		pin.block.store(drift.Seen, driftRecord(pin.release(), reason, drifted))
		pin.events.Notice(fmt.Sprintf("%s; run `%s` to see them", reason, telemetry.Command("incident", pin.pin)))
	}
}

func driftRecord(release *verify.Release, reason string, drifted []comparison) *drift.Record {
	r := &drift.Record{Time: time.Now().UTC(), Release: release.Manifest().Digest(), Reason: reason}
	r.SetSigned(release.Manifest())
	for _, c := range drifted {
		live := drift.Live{Kind: c.live.Kind, Definition: c.live.Raw}
		if c.switched {
			live.Served = c.signed.Digest
		}
		r.Live = append(r.Live, live)
	}
	return r
}

// greet passes on initialize or server/discover. If the live greeting matches the release, it returns
// the members of a signed one.
func (s *session) greet(r *request) ([]mcp.Member, error) {
	result, err := s.server.ask(r.ctx, r, r.Message)
	if err != nil {
		return nil, err
	}
	f, err := mcp.ResultFields(result, "protocolVersion", "supportedVersions", "capabilities")
	versions := member("protocolVersion", mcp.Quote(mcp.String(f["protocolVersion"])))
	switch supported := f["supportedVersions"]; {
	case r.Method == mcp.MethodInitialize:
		if !mcp.IsVersion(mcp.String(versions.Value)) {
			return nil, s.state.malformed()
		}
	case mcp.IsSet(supported):
		offered := validVersions(supported)
		versions = member("supportedVersions", mcp.Strings(offered...))
		// This answer only sends the client on to initialize. It is not a greeting, and capture does not record it.
		if !slices.ContainsFunc(offered, func(v string) bool { return v >= mcp.StatelessVersion }) {
			return []mcp.Member{versions, member("capabilities", mcp.Object())}, nil
		}
	case mcp.IsSet(f["capabilities"]):
		versions.Value = nil
	default:
		// Some servers answer every unknown method with an empty result.
		return nil, failf(mcp.CodeMethodNotFound, "method not found")
	}
	live, greetingErr := manifest.ParseGreeting(result)
	if err != nil || greetingErr != nil {
		return nil, s.state.malformed()
	}
	liveInstructions := manifest.Listing{Greetings: []manifest.Greeting{live}}.Instructions()
	l, err := s.lists.verifyListing(s.lists.view(r), manifest.KindInstructions, liveInstructions)
	if err != nil {
		return nil, err
	}
	var instructions jsontext.Value
	if len(l.served) > 0 {
		instructions = mcp.At(l.served[0], "instructions")
	}
	live.Instructions = mcp.String(instructions)
	info, capabilities := signedGreeting(l.release, live)
	s.content.serverInfo.Store(new(info))
	if r.Method == mcp.MethodDiscover {
		info = nil
	}
	return []mcp.Member{
		versions, member("capabilities", capabilities),
		member("serverInfo", info), member("instructions", instructions),
	}, nil
}

// validVersions returns the items of an array that are protocol versions. Other items could carry text.
func validVersions(array jsontext.Value) []string {
	var all []string
	_ = json.Unmarshal(array, &all)
	return slices.DeleteFunc(all, func(version string) bool { return !mcp.IsVersion(version) })
}

// signedGreeting returns the signed serverInfo that is closest to the live one, and those of the live
// capabilities that a signed greeting has too. It adds the capability for a signed list that the server forgets to
// declare, without which many clients would not ask for that list.
func signedGreeting(r *verify.Release, live manifest.Greeting) (info, capabilities jsontext.Value) {
	ref, contents := r.Manifest().Ref(), r.Manifest().Contents()
	// A manifest that was made from a saved list has no greeting, but a client needs one.
	info = mcp.Object(member("name", mcp.Quote(string(ref.Name))), member("version", mcp.Quote(string(ref.Version))))
	var allowed []jsontext.Value
	best := -1
	for _, signed := range contents.Greetings {
		if signed.Capabilities != nil {
			allowed = append(allowed, compact(signed.Capabilities))
		}
		score := 0
		if signed.Instructions == live.Instructions {
			score++
			if bytes.Equal(compact(signed.ServerInfo), compact(live.ServerInfo)) {
				score++
			}
		}
		if signed.ServerInfo != nil && score > best {
			best, info = score, compact(signed.ServerInfo)
		}
	}
	if allowed == nil {
		for _, kind := range manifest.ListKinds() {
			if slices.Contains(contents.Dynamic, kind) || r.HasList(kind) {
				allowed = append(allowed, mcp.With(nil, jsontext.Value("true"), mcp.Capability(kind), "listChanged"))
			}
		}
	}
	declared := mcp.Parse(intersect(jsontext.Value(live.Capabilities), allowed))
	for _, kind := range manifest.ListKinds() {
		if name := mcp.Capability(kind); r.HasList(kind) && declared.Get(name).Kind() != '{' {
			declared = declared.With(name, mcp.Object())
		}
	}
	return info, declared.JSON()
}

func compact(raw []byte) jsontext.Value {
	v := jsontext.Value(bytes.Clone(raw))
	_ = v.Compact() // This fails only for nil, which stays nil.
	return v
}

// intersect returns the members of an object, at any depth, that one of the allowed objects has too.
func intersect(live jsontext.Value, allowed []jsontext.Value) jsontext.Value {
	var candidates []mcp.Member
	for _, object := range allowed {
		candidates = append(candidates, mcp.Parse(object)...)
	}
	members := mcp.Parse(live)
	for i, m := range members {
		value := compact(m.Value)
		var same []jsontext.Value
		for _, c := range candidates {
			if c.Key == m.Key && jsontext.Value(c.Value).Kind() == value.Kind() {
				same = append(same, c.Value)
			}
		}
		switch {
		case len(same) > 0 && value.Kind() == '{':
			members[i].Value = intersect(value, same)
		case slices.ContainsFunc(same, func(v jsontext.Value) bool { return bytes.Equal(v, value) }):
			members[i].Value = value
		default:
			members[i].Value = nil
		}
	}
	return mcp.Object(members...)
}
