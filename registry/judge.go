package registry

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lookalike"
)

// lookalikeRule is the rule in the waiver of a lookalike name, whose definition is the server document.
const lookalikeRule = "lookalike"

// An assessment says what stands between a candidate and its approval.
type assessment struct {
	// previous is nil if the name has no approved release.
	previous *manifest.Manifest
	matches  []lookalike.Match
	// holds has the reasons why a person must decide. Without any, policy approves.
	holds  []string
	policy ledger.Policy
	// carried has the earlier waivers that still apply, and needed those that are missing.
	carried, needed []ledger.Waiver
}

// judge is the review rule: a person decides, unless all that differs from the baseline is a higher version.
func judge(c candidate, in circumstances) assessment {
	a := assessment{matches: in.matches}
	hold := func(when bool, format string, args ...any) {
		if when {
			a.holds = append(a.holds, fmt.Sprintf(format, args...))
		}
	}
	hold(in.damaged, "the last approved release is damaged in storage, so nothing was compared")
	hold(in.base == nil && !in.damaged, "no release of this name is approved")
	if base := in.base; base != nil {
		a.previous, a.policy = base.manifest, policyFor(base.manifest, c.manifest, c.by.packageUpdates)
		was := base.manifest.Ref().Version
		order, comparable := c.manifest.Ref().Version.Compare(was)
		hold(a.policy == "", "more than the version differs from %s", was)
		hold(!comparable || order <= 0, "the version is not a semantic version above %s", was)
		hold(c.submission.Signer != base.approval.Signer || c.submission.Curated != base.approval.Curated, "another identity signed %s", was)
		hold(base.setback, "a release of this name was withdrawn or rejected after %s was approved", was)
		for _, w := range base.approval.Waivers {
			in.waived[w] = true
		}
	}
	if other := in.refusedPackage; other != nil {
		hold(true, "it runs the same package version as %s, which is %s", other.Version, other.State)
	}
	if c.approval != nil {
		for _, w := range c.approval.Waivers {
			in.waived[w] = true
		}
	}
	seen := map[ledger.Waiver]bool{}
	for _, f := range c.findings {
		switch w := (ledger.Waiver{Rule: f.Rule, Definition: f.Definition}); {
		case !f.Flagged() || seen[w]:
		case in.waived[w]:
			seen[w], a.carried = true, append(a.carried, w)
		default:
			seen[w], a.needed = true, append(a.needed, w)
		}
	}
	hold(len(a.needed) > 0, "the scanner has flagged findings (%d)", len(a.needed))
	// A name that has an approved release has been accepted as it is.
	if i := slices.IndexFunc(in.matches, isLookalike); i >= 0 && in.base == nil && c.approval == nil {
		hold(true, "the name is a lookalike of %s", in.matches[i].Name)
		a.needed = append(a.needed, ledger.Waiver{Rule: lookalikeRule, Definition: c.manifest.Parts()[0].Digest})
	}
	hold(in.reviewEverything && len(a.holds) == 0, "this registry reviews every release")
	return a
}

// policyFor returns the policy under which next may follow old without a person, or "". It asks the
// digests, so that the rule does not rest on how a diff is shown, and then the diff, which also sees
// the server document and the digits that RFC 8785 rounds away.
func policyFor(old, next *manifest.Manifest, packageUpdates bool) ledger.Policy {
	before, after := old.Contents(), next.Contents()
	sameDigest := func(a, b manifest.Definition) bool { return a.Kind == b.Kind && a.Digest == b.Digest }
	if !slices.EqualFunc(before.Definitions, after.Definitions, sameDigest) || !slices.EqualFunc(before.Instructions(), after.Instructions(), sameDigest) {
		return ""
	}
	// A document that cannot be read has no packages, so none of them counts as updated.
	earlier, _ := launch.Parse(before.Server)
	later, _ := launch.Parse(after.Server)
	policy := ledger.PolicyVersionOnly
	for _, change := range diff.Manifests(old, next) {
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
	// reportedVersion has no room for a URL or a sentence.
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
