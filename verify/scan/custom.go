package scan

import (
	"regexp"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/words"
)

// Rules are an organisation's additions to the scanner. [ParseRules] makes them, and they are safe
// for concurrent use. A nil *Rules adds nothing.
type Rules struct {
	digest     manifest.Digest
	added      []addedRule
	severities map[*rule]Severity
}

type addedRule struct {
	*rule
	pattern *regexp.Regexp
}

// Digest returns the SHA-256 of the file that r was parsed from, or zero if r is nil.
func (r *Rules) Digest() manifest.Digest {
	if r == nil {
		return manifest.Digest{}
	}
	return r.digest
}

func (r *Rules) severity(of *rule) Severity {
	if r != nil && r.severities[of] != "" {
		return r.severities[of]
	}
	return of.severity
}

// match tries each added rule on text as it stands, and then without its disguises.
func (r *Rules) match(text string) []hit {
	if r == nil || len(r.added) == 0 {
		return nil
	}
	var hits []hit
	plain := words.Unmask(text)
	for _, a := range r.added {
		if m := a.pattern.FindStringIndex(text); m != nil {
			hits = append(hits, span(a.rule, m[0], m[1]))
		} else if plain == text {
			continue
		} else if m := a.pattern.FindStringIndex(plain); m != nil {
			hits = append(hits, hit{a.rule, m[0], m[1], "disguised characters", plain})
		}
	}
	return hits
}
