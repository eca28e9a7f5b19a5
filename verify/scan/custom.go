package scan

import (
	"regexp"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan/internal/words"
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

// suggest names the known word that is nearest to a misspelt one, or else lists them all.
func suggest(word string, known []string) string {
	best, least := "", 4
	for _, k := range known {
		if d := distance(strings.ToLower(word[:min(len(word), maxID)]), k); d < least && d < len(k) {
			best, least = k, d
		}
	}
	if best == "" {
		return "want one of " + strings.Join(known, ", ")
	}
	return `did you mean "` + best + `"?`
}

// distance is Levenshtein's.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
