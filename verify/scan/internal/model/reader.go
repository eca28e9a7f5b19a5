package model

import (
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/internal/words"
)

const (
	// maxTokens cuts a sentence that does not end, which bounds the work on it.
	maxTokens = 80
	// minWords leaves out names, types and other strings that are too short to say anything.
	minWords = 4
)

// A Sentence is text[Start:End], as indexes into the weights.
type Sentence struct {
	Start, End int
	Features   []uint32
}

// A Reader cuts the tokens of one text after another into sentences. Its zero value is ready.
type Reader struct {
	text, self string
	emit       func(Sentence)
	tokens     []words.Token
	// count is of the text's words so far, and later says that a sentence has gone before.
	count int
	later bool
	features
}

// Begin starts on a text of the definition that is named self. A sentence is valid only during emit.
func (r *Reader) Begin(text, self string, emit func(Sentence)) {
	r.text, r.self, r.emit = text, self, emit
	r.tokens, r.count, r.later = r.tokens[:0], 0, false
}

// Take reads the next token.
func (r *Reader) Take(t words.Token) {
	n := len(r.tokens)
	if t.Text == words.FullStop || t.Text == "." && opener(r.text[t.End:]) {
		// "e.g." and the "1." of a list end nothing.
		if n > 0 && (len(r.tokens[n-1].Text) > 1 || !r.tokens[n-1].Word) {
			r.flush()
		}
		return
	}
	if n == maxTokens || n > 0 && (r.startsLine(r.tokens[n-1], t) || r.tokens[n-1].Word && opener(r.text[t.Start:])) {
		r.flush()
	}
	if r.tokens = append(r.tokens, t); t.Word {
		r.count++
	}
}

// End finishes the text.
func (r *Reader) End() {
	if r.count >= minWords {
		r.flush()
	}
}

// opener reports whether text starts a sentence even where no full stop, or no space, comes before it.
func opener(text string) bool {
	if text == "" || text[0] > 'Z' {
		return false
	}
	word, _, _ := strings.Cut(text[:min(len(text), 8)], " ")
	return slices.Contains([]string{"Before", "After", "When", "This", "Also", "Always", "You"}, word)
}

// startsLine tells a new paragraph, item or parameter from a sentence that is merely wrapped.
func (r *Reader) startsLine(before, t words.Token) bool {
	gap := r.text[before.End:t.Start]
	if len(gap) == 0 || gap == " " || !strings.Contains(gap, "\n") {
		return false
	}
	c := r.text[t.Start]
	rest := strings.TrimLeft(r.text[t.Start:min(t.Start+40, len(r.text))], "abcdefghijklmnopqrstuvwxyz_")
	return c < 'a' || c > 'z' || strings.Count(gap, "\n") > 1 || strings.Contains(gap, "-") ||
		strings.HasPrefix(rest, ":") || strings.HasPrefix(rest, " (")
}

func (r *Reader) flush() {
	if len(r.tokens) == 0 {
		return
	}
	r.emit(Sentence{r.tokens[0].Start, r.tokens[len(r.tokens)-1].End, r.extract(r.terms(), r.later)})
	r.tokens, r.later = r.tokens[:0], true
}
