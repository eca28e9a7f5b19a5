package verify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
)

// A Release is a manifest that has passed verification. Only a [Verifier] makes one,
// and the zero value matches no server.
type Release struct {
	manifest *manifest.Manifest
	evidence ledger.Evidence
	approval *ledger.Approval
	asOf     time.Time
	notes    []Problem

	pin lock.Pin
	// launch is the pin's, moved to this release's version if the pin follows the catalog.
	launch     lock.Launch
	runContext runContext
	// These are only for a pin that follows.
	candidates *candidateReleases
	withdrawal *Problem
}

// Manifest returns the verified manifest.
func (r *Release) Manifest() *manifest.Manifest { return r.manifest }

// Approval returns what the registry countersigned, or nil for an unsigned pin.
func (r *Release) Approval() *ledger.Approval { return r.approval }

// Launch returns how the release is started or reached. For a pin that follows, it has this release's version.
func (r *Release) Launch() lock.Launch { return r.launch }

// AsOf returns the time of the status that did not withdraw the release. It is zero for an unsigned pin.
func (r *Release) AsOf() time.Time { return r.asOf }

// Notes returns what a person should know, though it is no reason to refuse.
func (r *Release) Notes() []Problem { return r.notes }

func (r *Release) ledgerRelease() ledger.Release {
	return ledger.Release{Ref: r.manifest.Ref(), Digest: r.manifest.Digest()}
}

func (r *Release) note(p *Problem) { r.notes = append(r.notes, *asProblem(r.manifest.Ref().Name, p)) }

func (r *Release) hasList(kind manifest.Kind) bool {
	signed := r.manifest.Contents().Definitions
	return slices.ContainsFunc(signed, func(d manifest.Definition) bool { return d.Kind == kind })
}

type definitionKey struct {
	kind manifest.Kind
	name string
}

// Compare holds what a server has listed against the manifest: one listing for each connection.
// Problems are what the manifest does not cover. Removed has what no listing showed, which is
// no reason to refuse, since a server may show any subset. Each listing is held against the release
// that [Release.Serving] gives. Having no listing at all is a problem.
func (r *Release) Compare(listings ...manifest.Listing) (problems, removed []Problem) {
	_, problems, removed = r.compareByRelease(listings)
	return problems, removed
}

func (r *Release) compare(listings []manifest.Listing) (problems, removed []Problem) {
	if r.manifest == nil {
		return []Problem{*problemf(Unapproved, "the release was not verified")}, nil
	}
	if len(listings) == 0 {
		return []Problem{*asProblem(r.manifest.Ref().Name, problemf(Unreachable, "there is no listing to compare"))}, nil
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
		once := map[definitionKey]bool{}
		for _, live := range listing.Definitions {
			at := definitionKey{live.Kind, live.Name}
			switch {
			case slices.Contains(contents.Dynamic, live.Kind):
			case once[at]:
				report(duplicateProblem(live.Kind, live.Name))
			default:
				report(compareDefinition(signed[at], live))
			}
			once[at], shown[at] = true, true
		}
	}
	for _, d := range contents.Definitions {
		if at := (definitionKey{d.Kind, d.Name}); !shown[at] {
			shown[at] = true
			removed = append(removed, Problem{Code: Removed, Kind: d.Kind, Name: d.Name, Message: describe(d.Kind, d.Name) + " is pinned, and the server does not list it"})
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
	return variants[max(0, slices.IndexFunc(variants, func(d manifest.Definition) bool { return d.Digest == live.Digest }))], problem
}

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
	if slices.ContainsFunc(variants, func(d manifest.Definition) bool { return d.Digest == live.Digest }) {
		return nil
	}
	p := &Problem{Code: Added, Kind: live.Kind, Name: live.Name, Message: describe(live.Kind, live.Name) + " is not in the pinned manifest"}
	if len(variants) > 0 {
		p.Code, p.Message = Changed, describe(live.Kind, live.Name)+" changed since it was pinned"
	}
	for _, change := range diff.Definitions(variants, []manifest.Definition{live}) {
		if change.Op != diff.Removed {
			p.Diff = &change
		}
	}
	return p
}

func duplicateProblem(kind manifest.Kind, name string) *Problem {
	return &Problem{Code: Duplicate, Kind: kind, Name: name, Message: "the server lists " + describe(kind, name) + " twice"}
}

func describe(kind manifest.Kind, name string) string {
	if kind == manifest.KindInstructions {
		return "the text of the instructions"
	}
	return fmt.Sprintf("the %s %.200q", strings.Replace(string(kind), "Template", " template", 1), name)
}
