package guard

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/mcp"
)

// firstModern is the first revision of the stateless era. Revisions are dates, and sort as text.
const firstModern = "2026-07-28"

var revision = regexp.MustCompile(`^\d{4}-\d\d-\d\d$`)

// revisions returns the items of an array that are revisions, and so are no text.
func revisions(array jsontext.Value) (kept []jsontext.Value) {
	var all []string
	_ = json.Unmarshal(array, &all)
	for _, version := range all {
		if revision.MatchString(version) {
			kept = append(kept, mcp.Quote(version))
		}
	}
	return kept
}

// greet answers initialize or server/discover with a signed greeting, once the live one matches.
func (s *session) greet(r *request) (reply, error) {
	answer, err := s.ask(r.ctx, r, r.Message, nil)
	if err != nil {
		return reply{}, err
	}
	if answer.Error != nil {
		return reply{}, s.reworded(r, answer)
	}
	f, err := mcp.ResultFields(answer.Result, "protocolVersion", "supportedVersions", "capabilities")
	versions := mcp.Member{Key: "protocolVersion", Value: mcp.Quote(mcp.String(f["protocolVersion"]))}
	if r.Method == methodDiscover {
		// Some servers answer every method that they do not know with an empty result. That is no greeting.
		if !mcp.IsSet(f["supportedVersions"]) && !mcp.IsSet(f["capabilities"]) {
			return reply{}, failf(mcp.CodeMethodNotFound, "method not found")
		}
		offered := revisions(f["supportedVersions"])
		if versions = (mcp.Member{Key: "supportedVersions"}); mcp.IsSet(f["supportedVersions"]) {
			versions.Value = mcp.Array(offered)
		}
		// Nor is an answer that sends the client on to initialize: capture does not record it.
		if versions.Value != nil && !slices.ContainsFunc(offered, func(v jsontext.Value) bool { return mcp.String(v) >= firstModern }) {
			return reply{Message: mcp.Message{Result: s.result(r, versions, mcp.Member{Key: "capabilities", Value: mcp.Object()})}}, nil
		}
	} else if !revision.MatchString(mcp.String(versions.Value)) {
		return reply{}, s.unreadable()
	}
	live, greetingErr := manifest.ParseGreeting(answer.Result)
	if err != nil || greetingErr != nil {
		return reply{}, s.unreadable()
	}
	l, err := s.sift(s.view(r), manifest.KindInstructions, manifest.Listing{Greetings: []manifest.Greeting{live}}.Instructions())
	if err != nil {
		return reply{}, err
	}
	var instructions jsontext.Value
	if len(l.served) > 0 {
		instructions = mcp.At(l.served[0], "instructions")
	}
	live.Instructions = mcp.String(instructions)
	signed := signedGreeting(l.release, live)
	s.mu.Lock()
	s.serverInfo = signed.info
	s.mu.Unlock()
	if r.Method == methodDiscover {
		signed.info = nil
	}
	return reply{Message: mcp.Message{Result: s.result(r, versions,
		mcp.Member{Key: "capabilities", Value: signed.capabilities},
		mcp.Member{Key: "serverInfo", Value: signed.info},
		mcp.Member{Key: "instructions", Value: instructions})}}, nil
}

type greeting struct{ info, capabilities jsontext.Value }

// signedGreeting returns the signed serverInfo that is nearest to the live one, and the live
// capabilities as far as a greeting has them.
func signedGreeting(r *verify.Release, live manifest.Greeting) greeting {
	ref, contents := r.Manifest().Ref(), r.Manifest().Contents()
	// A manifest that was made from a saved list has no greeting, and a client needs one.
	info := mcp.Object(mcp.Member{Key: "name", Value: mcp.Quote(string(ref.Name))}, mcp.Member{Key: "version", Value: mcp.Quote(string(ref.Version))})
	var capabilities []jsontext.Value
	best := -1
	for _, signed := range contents.Greetings {
		if signed.Capabilities != nil {
			capabilities = append(capabilities, compact(signed.Capabilities))
		}
		likeness := 0
		if signed.Instructions == live.Instructions {
			likeness++
			if bytes.Equal(compact(signed.ServerInfo), compact(live.ServerInfo)) {
				likeness++
			}
		}
		if signed.ServerInfo != nil && likeness > best {
			best, info = likeness, compact(signed.ServerInfo)
		}
	}
	if capabilities == nil {
		for _, kind := range manifest.ListKinds() {
			if slices.Contains(contents.Dynamic, kind) || slices.ContainsFunc(contents.Definitions, func(d manifest.Definition) bool { return d.Kind == kind }) {
				capabilities = append(capabilities, mcp.With(nil, jsontext.Value("true"), mcp.Capability(kind), "listChanged"))
			}
		}
	}
	return greeting{info, intersect(jsontext.Value(live.Capabilities), capabilities)}
}

func compact(raw []byte) jsontext.Value {
	v := jsontext.Value(bytes.Clone(raw))
	_ = v.Compact() // Checked JSON compacts, and nil stays nil.
	return v
}

// intersect returns the members of an object, at any depth, that one of the signed objects has too.
func intersect(live jsontext.Value, signed []jsontext.Value) jsontext.Value {
	members, _ := strictjson.Members(live)
	var offered [][]mcp.Member
	for _, object := range signed {
		all, _ := strictjson.Members(object)
		offered = append(offered, all)
	}
	for i, m := range members {
		value := compact(m.Value)
		var same []jsontext.Value
		for _, all := range offered {
			if at := slices.IndexFunc(all, func(o mcp.Member) bool { return o.Key == m.Key }); at >= 0 && jsontext.Value(all[at].Value).Kind() == value.Kind() {
				same = append(same, all[at].Value)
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
