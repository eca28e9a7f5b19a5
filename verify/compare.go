package verify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
)

type definitionKey struct {
	kind manifest.Kind
	name string
}

// Compare compares a server's listings, one for each connection, with the manifest. The problems are definitions that
// the manifest does not cover. Removed has the definitions that no listing showed, which is no reason to refuse,
// because a server may show any subset. Each listing is compared with the release that [Release.Serving] returns for
// it. Passing no listing is a problem.
func (r *Release) Compare(listings ...manifest.Listing) (problems, removed []Problem) {
	_, problems, removed = r.compareByRelease(listings)
	return problems, removed
}

// compareByRelease lets each connection match a different release, as happens during a deployment. It also returns the
// newest release that any connection matched.
func (r *Release) compareByRelease(listings []manifest.Listing) (served *Release, problems, removed []Problem) {
	if r.candidates == nil || len(listings) == 0 {
		problems, removed = r.compare(listings)
		return r, problems, removed
	}
	byRelease := map[*Release][]manifest.Listing{}
	for _, listing := range listings {
		live := listing.Definitions
		if len(listing.Greetings) > 0 {
			live = slices.Concat(listing.Instructions(), live)
		}
		match, problem := r.Serving(live)
		if problem != nil {
			return r, []Problem{*problem}, nil
		}
		byRelease[match] = append(byRelease[match], listing)
	}
	for _, match := range slices.Backward(r.candidates.accepted) {
		if byRelease[match] != nil {
			differing, missing := match.compare(byRelease[match])
			served, problems, removed = match, append(problems, differing...), append(removed, missing...)
		}
	}
	return served, problems, removed
}

func (r *Release) compare(listings []manifest.Listing) (problems, removed []Problem) {
	if r.manifest == nil {
		return []Problem{*problemf(Unapproved, "the release was not verified")}, nil
	}
	if len(listings) == 0 {
		p := problemf(Unreachable, "there is no listing to compare")
		return []Problem{*asProblem(r.manifest.Ref().Name, p)}, nil
	}
	contents := r.manifest.Contents()
	signed := map[definitionKey][]manifest.Definition{}
	for _, d := range contents.Definitions {
		signed[definitionKey{d.Kind, d.Name}] = append(signed[definitionKey{d.Kind, d.Name}], d)
	}
	shown, reported := map[definitionKey]bool{}, map[string]bool{}
	report := func(p *Problem) {
		if p != nil && !reported[p.Message] {
			reported[p.Message] = true
			problems = append(problems, *p)
		}
	}
	for _, listing := range listings {
		if len(listing.Greetings) > 0 {
			for _, live := range listing.Instructions() {
				report(compareDefinition(contents.Instructions(), live))
			}
		}
		listed := map[definitionKey]manifest.Definition{}
		for _, live := range listing.Definitions {
			at := definitionKey{live.Kind, live.Name}
			switch first, twice := listed[at]; {
			case slices.Contains(contents.Dynamic, live.Kind):
			case twice && !first.Equivalent(live):
				report(duplicateProblem(live.Kind, live.Name))
			default:
				report(compareDefinition(signed[at], live))
			}
			listed[at], shown[at] = live, true
		}
	}
	for _, d := range contents.Definitions {
		if at := (definitionKey{d.Kind, d.Name}); !shown[at] {
			shown[at] = true
			message := describe(d.Kind, d.Name) + " is pinned, and the server does not list it"
			removed = append(removed, Problem{Code: Removed, Kind: d.Kind, Name: d.Name, Message: message})
		}
	}
	return problems, removed
}

// Match is [Release.Compare] for one live definition, or one of [manifest.Listing.Instructions].
// Without a problem it returns the signed form, which is what a model should be given. With
// [Changed] it returns the first signed variant of that name.
func (r *Release) Match(live manifest.Definition) (manifest.Definition, *Problem) {
	if r.manifest == nil {
		return manifest.Definition{}, problemf(Unapproved, "the release was not verified")
	}
	variants := r.variants(live.Kind, live.Name)
	problem := compareDefinition(variants, live)
	if len(variants) == 0 {
		return manifest.Definition{}, problem
	}
	return variants[max(0, indexOf(variants, live))], problem
}

// indexOf returns the position of a definition with d's digest, or else of an equivalent one, or -1.
func indexOf(list []manifest.Definition, d manifest.Definition) int {
	if i := slices.IndexFunc(list, func(other manifest.Definition) bool { return other.Digest == d.Digest }); i >= 0 {
		return i
	}
	return slices.IndexFunc(list, d.Equivalent)
}

// HasVariants reports whether the release has several definitions of that kind and name.
func (r *Release) HasVariants(kind manifest.Kind, name string) bool {
	return len(r.variants(kind, name)) > 1
}

// variants returns the signed definitions of that kind and name.
func (r *Release) variants(kind manifest.Kind, name string) []manifest.Definition {
	if kind == manifest.KindInstructions {
		return r.manifest.Contents().Instructions()
	}
	all, kinds := r.manifest.Contents().Definitions, manifest.ListKinds()
	start, _ := slices.BinarySearchFunc(all, name, func(d manifest.Definition, name string) int {
		return cmp.Or(cmp.Compare(slices.Index(kinds, d.Kind), slices.Index(kinds, kind)), cmp.Compare(d.Name, name))
	})
	end := start
	for end < len(all) && all[end].Kind == kind && all[end].Name == name {
		end++
	}
	return all[start:end]
}

func compareDefinition(variants []manifest.Definition, live manifest.Definition) *Problem {
	if indexOf(variants, live) >= 0 {
		return nil
	}
	what := describe(live.Kind, live.Name)
	p := &Problem{Code: Added, Kind: live.Kind, Name: live.Name, Message: what + " is not in the pinned manifest"}
	if len(variants) > 0 {
		p.Code, p.Message = Changed, what+" changed since it was pinned"
	}
	for _, change := range diff.Definitions(variants, []manifest.Definition{live}) {
		if change.Op != diff.Removed {
			p.Diff = &change
		}
	}
	return p
}

func duplicateProblem(kind manifest.Kind, name string) *Problem {
	message := "the server lists " + describe(kind, name) + " twice"
	return &Problem{Code: Duplicate, Kind: kind, Name: name, Message: message}
}

func describe(kind manifest.Kind, name string) string {
	if kind == manifest.KindInstructions {
		return "the text of the instructions"
	}
	return fmt.Sprintf("the %s %.200q", strings.Replace(string(kind), "Template", " template", 1), name)
}
