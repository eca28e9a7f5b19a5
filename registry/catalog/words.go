package catalog

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Text is split into words here and not by Postgres, whose parser depends on the database's locale and keeps
// "com.acme/notes" as one word.

const (
	maxWordBytes = 64
	// minEndingBytes is the length of the shortest word that is found inside a server's name.
	minEndingBytes = 3
	// maxVectorBytes stays well below the 1 MiB that Postgres accepts. A row that it refused would fail every search.
	maxVectorBytes = 512 << 10
)

// splitWords returns the runs of letters and digits. Scripts that are written without spaces give one word for each
// character. A word never needs escaping between single quotes.
func splitWords(text string) (words []string) {
	text = norm.NFKC.String(text)
	start := 0
	end := func(at int) {
		if at > start {
			words = append(words, truncate(text[start:at], maxWordBytes))
		}
		start = at
	}
	for i, r := range text {
		next := i + utf8.RuneLen(r)
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) && !unicode.IsMark(r) {
			end(i)
			start = next
		} else if r >= utf8.RuneSelf && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai) {
			end(i)
			end(next)
		}
	}
	end(len(text))
	return words
}

func truncate(s string, bytes int) string { return strings.ToValidUTF8(s[:min(len(s), bytes)], "") }

// textVector returns the tsvector of a server's name and its other texts.
func textVector(name string, texts []string) string {
	var out strings.Builder
	position := 0
	for i, text := range append([]string{name}, texts...) {
		for _, word := range splitWords(text) {
			if out.Len() > maxVectorBytes {
				return out.String()
			}
			position++
			fmt.Fprintf(&out, "'%s':%d ", strings.ToLower(word), position)
			// With these endings, "sql" finds the name "postgresql", and "file" finds the tool "readFile".
			previous := ' '
			for at, r := range word {
				inName := i == 0 && at > 0 && len(word)-at >= minEndingBytes
				if inName || unicode.IsLower(previous) && unicode.IsUpper(r) {
					fmt.Fprintf(&out, "'%s' ", strings.ToLower(word[at:]))
				}
				previous = r
			}
		}
		// The gap keeps a phrase within one text.
		position++
	}
	return out.String()
}

var plainQuotes = strings.NewReplacer("“", `"`, "”", `"`, "„", `"`)

// textQuery returns the tsquery for what a person has typed, or "" if that has no word. A quoted phrase must occur as
// it is. Any other term may be the start of a word, and the words of a term such as "read_file" must be adjacent.
func textQuery(text string) string {
	var all []string
	add := func(phrase, suffix string) {
		if words := splitWords(phrase); len(words) > 0 {
			all = append(all, "'"+strings.ToLower(strings.Join(words, "' <-> '"))+"'"+suffix)
		}
	}
	for i, part := range strings.Split(plainQuotes.Replace(strings.ToValidUTF8(text, " ")), `"`) {
		if i%2 == 1 {
			add(part, "")
			continue
		}
		for term := range strings.FieldsSeq(part) {
			add(term, ":*")
		}
	}
	return strings.Join(all, " & ")
}
