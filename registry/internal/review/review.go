// Package review has the rules by which a registry decides on releases and publishers.
//
// [Assess] says whether a release needs a person, [ValidVotes] says whose approval counts, and [PlanDecision] says
// what a rejection or a withdrawal changes. The rules take values and the time, and do no I/O of their own.
// The caller must prove those values against the ledger, and record the result.
package review

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lookalike"
	"github.com/assay-mcp/assay/verify/scan"
)

// lookalikeRule is the rule that a waiver of a lookalike name refers to. Its definition is the server document.
const lookalikeRule = "lookalike"

// A Candidate is a release whose publisher's signature has been checked, and that has been scanned.
type Candidate struct {
	Manifest   *manifest.Manifest
	Submission ledger.Submission
	Findings   []scan.Finding
	// Approval is set if the release has been approved before.
	Approval *ledger.Approval
}

// A Baseline is the newest approved release of a name, with its signatures checked.
type Baseline struct {
	Manifest *manifest.Manifest
	Approval ledger.Approval
	// Setback is true if a release of the name has been rejected or withdrawn since the approval.
	Setback bool
}

// Facts are what [Assess] needs to know beside the candidate.
type Facts struct {
	// Baseline is nil if the name has no approved release, or if that release is damaged in storage.
	Baseline        *Baseline
	BaselineDamaged bool
	// Siblings has the releases of the candidate's name, and Packages tells what each of them runs.
	Siblings []model.Release
	Packages PackageSource
	// Matches has the names that the candidate's name resembles. None is a lookalike once a person has accepted it.
	Matches []lookalike.Match
	// Waivers has the waivers in force for the name.
	Waivers []ledger.Waiver
	// PackageUpdates is the publisher's setting, and ReviewEverything is the registry's.
	PackageUpdates, ReviewEverything bool
	CodeAge                          CodeAge
}

// An Assessment says what a candidate needs before it can be approved.
type Assessment struct {
	// Previous is the baseline's manifest, or nil if there is none.
	Previous *manifest.Manifest
	Matches  []lookalike.Match
	// Holds has the reasons why a person must decide. If it is empty, the release is approved under Policy.
	Holds  []string
	Policy ledger.Policy
	// Carried has the earlier waivers that still apply, and Needed has the missing ones.
	Carried, Needed []ledger.Waiver
}

// Assess applies the review rule: a person decides, unless the only difference from the baseline is a higher version.
func Assess(c Candidate, in Facts) Assessment {
	a := Assessment{Matches: in.Matches}
	hold := func(when bool, format string, args ...any) {
		if when {
			a.Holds = append(a.Holds, fmt.Sprintf(format, args...))
		}
	}
	waivers := in.Waivers
	hold(in.BaselineDamaged, "the last approved release is damaged in storage, so nothing was compared")
	hold(in.Baseline == nil && !in.BaselineDamaged, "no release of this name is approved")
	if base := in.Baseline; base != nil {
		a.Previous, a.Policy = base.Manifest, policyFor(base.Manifest, c.Manifest, in.PackageUpdates)
		was := base.Manifest.Ref().Version
		order, comparable := c.Manifest.Ref().Version.Compare(was)
		wider := c.Manifest.Contents().Permissions.Beyond(base.Manifest.Contents().Permissions)
		hold(len(wider) > 0, "its permissions are wider than those of %s: it %s", was, strings.Join(wider, "; it "))
		hold(a.Policy == "", "more than the version differs from %s", was)
		hold(!comparable || order <= 0, "the version is not a semantic version above %s", was)
		hold(c.Submission.Signer != base.Approval.Signer || c.Submission.Curated != base.Approval.Curated,
			"another identity signed %s", was)
		hold(base.Setback, "a release of this name was withdrawn or rejected after %s was approved", was)
		waivers = slices.Concat(waivers, base.Approval.Waivers)
	}
	if other := findRefusedPackage(c, in); other != nil {
		hold(true, "it runs the same package version as %s, which is %s", other.Version, other.State)
	}
	if c.Approval != nil {
		waivers = slices.Concat(waivers, c.Approval.Waivers)
	}
	a.Carried, a.Needed = matchWaivers(c.Findings, waivers)
	hold(len(a.Needed) > 0, "the scanner has flagged findings (%d)", len(a.Needed))
	if i := slices.IndexFunc(in.Matches, IsLookalike); i >= 0 && c.Approval == nil {
		hold(true, "the name is a lookalike of %s", in.Matches[i].Name)
		a.Needed = append(a.Needed, ledger.Waiver{Rule: lookalikeRule, Definition: c.Manifest.Parts()[0].Digest})
	}
	hold(in.ReviewEverything && len(a.Holds) == 0, "this registry reviews every release")
	a.holdForCode(c, in)
	return a
}

// IsLookalike reports whether a match is close enough to need a waiver.
func IsLookalike(m lookalike.Match) bool { return m.Level == lookalike.Lookalike }

// matchWaivers returns one waiver for each flagged finding, sorted into those that were given and those that were not.
func matchWaivers(findings []scan.Finding, given []ledger.Waiver) (carried, needed []ledger.Waiver) {
	waived, seen := map[ledger.Waiver]bool{}, map[ledger.Waiver]bool{}
	for _, w := range given {
		waived[w] = true
	}
	for _, f := range findings {
		w := ledger.Waiver{Rule: f.Rule, Definition: f.Definition}
		if !f.Flagged() || seen[w] {
			continue
		}
		seen[w] = true
		if waived[w] {
			carried = append(carried, w)
		} else {
			needed = append(needed, w)
		}
	}
	return carried, needed
}

// findRefusedPackage returns a withdrawn or rejected release that shares a package version with the candidate.
// It ignores the packages of a baseline that was approved later, because a person has accepted those.
func findRefusedPackage(c Candidate, in Facts) *model.Release {
	own := PackagesOf(c.Manifest)
	if in.Baseline != nil && !in.Baseline.Setback {
		own.Versions = Without(own.Versions, PackagesOf(in.Baseline.Manifest).Versions)
	}
	for _, row := range in.Siblings {
		refused := row.State != ledger.Pending && row.State != ledger.Approved
		if refused && !own.none() && own.overlap(in.Packages(row.Digest)) {
			return &row
		}
	}
	return nil
}

// policyFor returns the policy under which next may follow old without a person, or "" if there is none.
// It first compares digests, so that the rule does not depend on how a diff is shown. It then reads the diff,
// which also covers the server document and the digits that RFC 8785 rounds away.
func policyFor(old, next *manifest.Manifest, packageUpdates bool) ledger.Policy {
	before, after := old.Contents(), next.Contents()
	same := func(a, b manifest.Definition) bool { return a.Kind == b.Kind && a.Digest == b.Digest }
	if !slices.EqualFunc(before.Definitions, after.Definitions, same) ||
		!slices.EqualFunc(before.Instructions(), after.Instructions(), same) {
		return ""
	}
	// A document that cannot be read has no packages, so none of them counts as updated.
	earlier, _ := launch.Parse(before.Server)
	later, _ := launch.Parse(after.Server)
	policy := ledger.PolicyVersionOnly
	for _, change := range diff.Manifests(old, next) {
		if change.Kind == manifest.KindCode {
			// [Assessment.holdForCode] decides on that.
			continue
		}
		if change.Op != diff.Changed || len(change.Fields) == 0 {
			return ""
		}
		for _, f := range change.Fields {
			switch {
			case change.Kind == manifest.KindServer && f.Pointer == "/version":
			case packageUpdates && isPackageUpdate(change.Kind, f, earlier, later):
				policy = ledger.PolicyPackageVersion
			default:
				return ""
			}
		}
	}
	return policy
}

var (
	packageField = regexp.MustCompile(`^/packages/(\d+)/(?:version|identifier)$`)
	// reportedVersion is too narrow to match a URL or a sentence.
	reportedVersion = regexp.MustCompile(`^"v?\d[\w.+!-]{0,40}"$`)
)

// isPackageUpdate accepts a new version of the same package, and the version that the new build reports.
func isPackageUpdate(kind manifest.Kind, f diff.Field, earlier, later launch.Document) bool {
	if f.Old == nil || f.New == nil {
		return false
	}
	if kind == manifest.KindInstructions && f.Pointer == "/serverInfo/version" {
		return reportedVersion.Match(f.New)
	}
	field := packageField.FindStringSubmatch(f.Pointer)
	if kind != manifest.KindServer || field == nil {
		return false
	}
	index, err := strconv.Atoi(field[1])
	return err == nil && launch.IsVersionUpdate(earlier, later, index)
}
