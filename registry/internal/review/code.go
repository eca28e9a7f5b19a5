package review

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/registry/internal/osv"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/codediff"
	"github.com/assay-mcp/assay/verify/scan"
)

// The rules of the findings about a release's code.
const (
	advisoryRule          = "advisory"
	advisoriesFailedRule  = "advisories-unreadable"
	provenanceInvalidRule = "provenance-invalid"
	provenanceGoneRule    = "provenance-gone"
	provenanceMovedRule   = "provenance-moved"
)

// waitingReason starts the reason of a release that is held only because of its age.
const waitingReason = "the code has changed, so it is approved automatically only after waiting "

// A CodeAge says how long changed code has waited in the registry, and how long it must wait to pass without a person.
// The time at which a package was published is not used, because the registry has only the publisher's word for it.
type CodeAge struct {
	Waited time.Duration
	// Minimum is 0 if the operator has set none. Changed locked code then always needs a person.
	Minimum time.Duration
}

// WaitsForAge reports whether a release was held only because its code was too new.
func WaitsForAge(r model.Release) bool {
	return r.State == ledger.Pending && strings.HasPrefix(r.Reason, waitingReason)
}

// AdvisoryReason is the reason for a review if [HasAdvisory] is true.
const AdvisoryReason = "it locks a package that has an advisory"

// HasAdvisory reports whether one of the waivers is for an advisory.
func HasAdvisory(waivers []ledger.Waiver) bool {
	return slices.ContainsFunc(waivers, func(w ledger.Waiver) bool { return w.Rule == advisoryRule })
}

// holdForCode adds the reasons that concern the release's code. It must come after all other reasons.
func (a *Assessment) holdForCode(c Candidate, in Facts) {
	if HasAdvisory(a.Needed) {
		a.Holds = append(a.Holds, AdvisoryReason)
	}
	if a.Previous == nil {
		return
	}
	old, next, was := a.Previous.Contents().Code, c.Manifest.Contents().Code, a.Previous.Ref().Version
	var reason string
	// Without a lock, a new version of a package is the only sign of changed code.
	unlockedUpdate := old == nil && next == nil && a.Policy == ledger.PolicyPackageVersion
	switch {
	case unlockedUpdate && len(a.Holds) == 0 && in.CodeAge.Minimum > 0 && in.CodeAge.Waited < in.CodeAge.Minimum:
		reason = waitingReason + verify.Age(in.CodeAge.Minimum).String()
	case old.Digest() == next.Digest():
		return
	case next == nil:
		reason = fmt.Sprintf("it has no code lock, and %s has one", was)
	case old == nil:
		reason = fmt.Sprintf("it has a code lock, and %s has none to compare it with", was)
	case len(Without(next.Scripts, old.Scripts)) > 0:
		reason = fmt.Sprintf("the code differs from %s, and runs new install scripts", was)
	case next.Ecosystem != old.Ecosystem || next.Name != old.Name || next.Entry != old.Entry:
		reason = fmt.Sprintf("the code differs from %s, and starts another package or entry point", was)
	case next.Ecosystem != manifest.OCI && c.Submission.Archive.IsZero() && !codediff.SameArchives(old, next):
		reason = fmt.Sprintf("the code differs from %s, and no archive came with it", was)
	case len(a.Holds) > 0 || !in.PackageUpdates || in.CodeAge.Minimum == 0:
		reason = fmt.Sprintf("the code differs from %s", was)
	case in.CodeAge.Waited < in.CodeAge.Minimum:
		reason = waitingReason + verify.Age(in.CodeAge.Minimum).String()
	default:
		a.Policy = ledger.PolicyPackageVersion
		return
	}
	a.Holds = append(a.Holds, reason)
}

// ProvenanceFindings compares a release's provenance with that of the last approved release, which is zero if there
// is none. A waiver of such a finding covers only that release.
func ProvenanceFindings(m *manifest.Manifest, before, now model.Provenance) []scan.Finding {
	f := scan.Finding{
		Kind: manifest.KindCode, Name: "provenance", Definition: m.Digest(), Severity: scan.High, Pointer: "/code",
		Advice: "Someone who has stolen the right to publish a package cannot build it in its repository. " +
			"Ask its maintainers, and check that the publisher's mirror passes attestations on.",
	}
	old, next := cmp.Or(before.Build, before.Claimed), cmp.Or(now.Build, now.Claimed)
	switch {
	case now.State == model.ProvenanceInvalid:
		f.Rule, f.Message = provenanceInvalidRule, "the provenance is invalid: "+now.Problem
	case old != nil && next == nil:
		f.Rule = provenanceGoneRule
		f.Message = fmt.Sprintf("the last approved release had provenance from %s, and this one has none",
			old.Repository)
	case old != nil && !old.SameRepository(*next):
		f.Rule = provenanceMovedRule
		f.Message = fmt.Sprintf("the provenance has moved from %s (issuer %s) to %s (issuer %s)",
			old.Repository, old.Issuer, next.Repository, next.Issuer)
	default:
		return nil
	}
	return []scan.Finding{f}
}

// AdvisoryEcosystem returns OSV's name for the ecosystem of a lock's packages. It returns false if there are none.
func AdvisoryEcosystem(lock *manifest.Code) (osv.Ecosystem, bool) {
	if lock == nil {
		return "", false
	}
	e, ok := map[manifest.Ecosystem]osv.Ecosystem{manifest.NPM: osv.NPM, manifest.PyPI: osv.PyPI}[lock.Ecosystem]
	return e, ok
}

// AdvisoryFindings returns one finding for each advisory about each locked package. A waiver of one carries over to
// later releases while they lock the same version. advisories is nil if the registry's folder could not be read.
func AdvisoryFindings(m *manifest.Manifest, advisories *osv.Database) (findings []scan.Finding) {
	lock := m.Contents().Code
	ecosystem, ok := AdvisoryEcosystem(lock)
	if !ok {
		return nil
	}
	if advisories == nil {
		return []scan.Finding{{
			Kind: manifest.KindCode, Name: "advisories", Definition: m.Digest(), Rule: advisoriesFailedRule,
			Severity: scan.Medium, Pointer: "/code", Message: "the registry cannot read its folder of advisories",
			Advice: "The registry's log has the cause. This finding goes away when the folder is repaired.",
		}}
	}
	seen := map[string]bool{}
	for i, p := range lock.Packages {
		if seen[p.String()] {
			continue
		}
		seen[p.String()] = true
		for _, a := range advisories.Affecting(ecosystem, p.Name, p.Version) {
			subject := manifest.Sum(fmt.Appendln(nil, ecosystem, p, a.ID))
			findings = append(findings, scan.Finding{
				Kind: manifest.KindCode, Name: p.String(), Definition: subject,
				Rule: advisoryRule, Severity: scan.High, Pointer: fmt.Sprintf("/code/packages/%d", i),
				Message: strings.TrimSuffix(a.ID+": "+a.Summary, ": "),
				Advice:  "Read the advisory " + a.ID + ", and lock a version that it does not affect if there is one.",
			})
		}
	}
	return findings
}
