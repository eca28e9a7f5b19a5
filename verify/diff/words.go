package diff

import (
	"slices"
	"strings"
	"unicode"

	"github.com/aymanbagabas/go-udiff/lcs"
)

// maxTokens bounds the words of a string and the items of an array that are aligned one by one.
const maxTokens = 1 << 16

// edits takes linear time, because lcs stops searching at about a hundred edits and then settles
// for a longer script. Its answer is checked: a reviewer does not read what it calls unchanged.
func edits(old, new []string) []lcs.Diff {
	whole := []lcs.Diff{{End: len(old), ReplEnd: len(new)}}
	if len(old) == 0 || len(new) == 0 {
		return whole
	}
	script := lcs.DiffLines(old, new)
	i, j := 0, 0
	for _, e := range script {
		if e.Start < i || e.ReplStart < j || e.End < e.Start || e.ReplEnd < e.ReplStart ||
			!slices.Equal(old[i:e.Start], new[j:e.ReplStart]) {
			return whole
		}
		i, j = e.End, e.ReplEnd
	}
	if !slices.Equal(old[i:], new[j:]) {
		return whole
	}
	return script
}

func textWords(old, new string) []Word {
	a, b := tokenize(old), tokenize(new)
	// A phrase reads better as one change than as words with unchanged spaces between them.
	var script []lcs.Diff
	for _, e := range edits(a, b) {
		if last := len(script) - 1; last >= 0 && e.Start == script[last].End+1 && a[e.Start-1] == " " {
			script[last].End, script[last].ReplEnd = e.End, e.ReplEnd
		} else {
			script = append(script, e)
		}
	}
	return runs(a, b, script)
}

// listWords compares whole items, within the JSON of their arrays.
func listWords(old, new []string) []Word {
	punctuate := func(items []string) []string {
		tokens := []string{"["}
		for i, item := range items {
			if i > 0 {
				tokens = append(tokens, ",")
			}
			tokens = append(tokens, item)
		}
		return append(tokens, "]")
	}
	a, b := punctuate(old), punctuate(new)
	return runs(a, b, edits(a, b))
}

func runs(old, new []string, script []lcs.Diff) []Word {
	var words []Word
	add := func(op Op, tokens []string) {
		if len(tokens) > 0 {
			words = append(words, Word{op, strings.Join(tokens, "")})
		}
	}
	done := 0
	for _, e := range script {
		add("", old[done:e.Start])
		add(Removed, old[e.Start:e.End])
		add(Added, new[e.ReplStart:e.ReplEnd])
		done = e.End
	}
	add("", old[done:])
	return words
}

// tokenize splits s into words, runs of spaces and single other characters. What lies past
// [maxTokens] is one token.
func tokenize(s string) []string {
	var tokens []string
	start, previous := 0, rune(0)
	for i, r := range s {
		joined := r == ' ' && previous == ' ' || inWord(r) && inWord(previous)
		if i > 0 && !joined {
			if tokens, start = append(tokens, s[start:i]), i; len(tokens) == maxTokens {
				break
			}
		}
		previous = r
	}
	if start < len(s) {
		tokens = append(tokens, s[start:])
	}
	return tokens
}

// inWord leaves out scripts that are written without spaces, and invisible characters, which
// [Visible] is sure to spell out only where they stand alone.
func inWord(r rune) bool {
	if r > unicode.MaxASCII && (invisible(r) || unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana)) {
		return false
	}
	return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r)
}
