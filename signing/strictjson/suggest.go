package strictjson

import "strings"

const (
	// maxWord bounds the work of a suggestion.
	maxWord  = 64
	maxSlips = 3
)

// Suggest names the known word that is nearest to a misspelt one, or else lists them all.
// It ends the error for an unknown key or value, in a file of any format.
func Suggest(word string, known []string) string {
	word = strings.ToLower(word[:min(len(word), maxWord)])
	best, least := "", maxSlips+1
	for _, k := range known {
		// Short words are all near each other, so at least half must be right.
		if d := distance(word, strings.ToLower(k)); d < least && 2*d <= max(len(word), len(k)) {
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
