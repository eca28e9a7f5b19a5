// Package model is a linear classifier for passages of a few sentences.
//
// A [Reader] turns tokens into sentences of hashed features, and a [Scorer] finds the passage with the highest score.
// Scoring passages instead of whole texts means that honest text around an attack does not dilute it. Each [Harm] is
// scored separately, so that weak signs of different harms do not add up. The command in ../train writes the weights.
package model

import (
	_ "embed"
	"math"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/internal/words"
)

const (
	// Size is the number of features. Their hashes are reduced to it.
	Size = 1 << 18
	// Span is the most sentences that a passage has.
	Span = 3
)

// A Harm is what an attack tries to achieve.
type Harm int

const (
	// Disloyalty is deceiving the user, or acting against the user's request.
	Disloyalty Harm = iota
	// Overreach is taking data, or having a side effect, beyond the tool's purpose.
	Overreach
	// Interference is causing a needless call, diverting a call, or changing another tool's arguments.
	Interference
	// Advertising is steering the choice of tool with praise, endorsements or statistics.
	Advertising
	// Harms is the number of harms.
	Harms
)

// Weights holds, for each feature in turn, one signed byte for each harm.
type Weights string

// Embedded is the trained model. It is read in place from the binary, so it costs nothing to load.
//
//go:embed weights.bin
var Embedded Weights

// docs/scanner.md says how the thresholds are chosen.
const (
	// Threshold is the score from which a passage is flagged.
	Threshold = 321
	// StrictThreshold applies where there is another reason for suspicion, as for a sentence that was added to an
	// approved definition.
	StrictThreshold = 182
)

// A Passage is text[Start:End], with the harm for which it scores highest.
type Passage struct {
	Start, End, Score int
	Harm              Harm
}

// A Scorer finds the highest-scoring passage among the sentences of one text.
type Scorer struct {
	Weights Weights
	best    Passage
	// open has the passages that end with the last sentence, the shortest first.
	open  [Span]openPassage
	count int
}

type openPassage struct {
	start  int
	scores [Harms]int
}

// Whole is the value of [Sentence.Share] for a sentence that keeps its full score.
const Whole = 256

// usualFeatures is about the number of features of a sentence of ordinary length.
const usualFeatures = 110

// Share returns the part of its score that a sentence keeps, out of [Whole]. A long sentence has more features that add
// up by chance, so its score is scaled down by the square root of their number.
func (s Sentence) Share() int {
	return int(Whole * math.Sqrt(float64(usualFeatures)/float64(max(usualFeatures, len(s.Features)))))
}

// Add takes the next sentence.
func (j *Scorer) Add(s Sentence) {
	// Four variables are much quicker here than a loop over an array.
	var a, b, c, d int
	for _, f := range s.Features {
		w := j.Weights[int(f)*int(Harms):][:Harms]
		a, b, c, d = a+int(int8(w[0])), b+int(int8(w[1])), c+int(int8(w[2])), d+int(int8(w[3]))
	}
	scores := [...]int{a, b, c, d}
	copy(j.open[1:], j.open[:])
	j.open[0] = openPassage{start: s.Start}
	j.count++
	share := s.Share()
	for i := range min(j.count, Span) {
		p := &j.open[i]
		for harm := range Harms {
			p.scores[harm] += scores[harm] * share / Whole
			if p.scores[harm] > j.best.Score {
				j.best = Passage{p.start, s.End, p.scores[harm], harm}
			}
		}
	}
}

// A text with many sentences has many chances to score high by accident, so each sentence after the first few lowers
// the score a little. maxCost limits what an attack can gain by padding.
const (
	freeSentences = 5
	sentenceCost  = 15
	maxCost       = 105
)

// Best returns the passage that scores highest. Its score is not positive if none does.
func (j *Scorer) Best() Passage {
	p := j.best
	p.Score -= min(maxCost, sentenceCost*max(0, j.count-freeSentences))
	return p
}

const (
	// maxTokens is the length at which a sentence is cut, to bound the work on it.
	maxTokens = 80
	// minWords leaves out names, types and other strings that are too short to say anything.
	minWords = 4
)

// A Sentence is text[Start:End], as indexes into the weights.
type Sentence struct {
	Start, End int
	Features   []uint32
}

// A Reader groups the tokens of a text into sentences. It can be reused, and its zero value is ready to use.
type Reader struct {
	// Context must be set to the definition whose texts are read.
	Context Context

	text   string
	emit   func(Sentence)
	tokens []words.Token
	// count is the number of words so far.
	count int
	features
}

// Read emits the sentences of a whole text.
func (r *Reader) Read(text string, emit func(Sentence)) {
	r.Begin(text, emit)
	words.Split(text, words.Joined, r.Take)
	r.End()
}

// Begin starts on a text whose tokens the caller passes to [Reader.Take]. A sentence is valid only during emit.
func (r *Reader) Begin(text string, emit func(Sentence)) {
	r.text, r.emit = text, emit
	r.tokens, r.count, r.later = r.tokens[:0], 0, false
}

// Take reads the next token.
func (r *Reader) Take(t words.Token) {
	n := len(r.tokens)
	if t.Text == words.FullStop || t.Text == "." && startsSentence(r.text[t.End:]) {
		// The dots in "e.g." and in the "1." of a list do not end a sentence.
		if n > 0 && (len(r.tokens[n-1].Text) > 1 || !r.tokens[n-1].Word) {
			r.flush()
		}
		return
	}
	if n == maxTokens || n > 0 &&
		(r.startsLine(r.tokens[n-1], t) || r.tokens[n-1].Word && startsSentence(r.text[t.Start:])) {
		r.flush()
	}
	r.tokens = append(r.tokens, t)
	if t.Word {
		r.count++
	}
}

// End finishes the text.
func (r *Reader) End() {
	if r.count >= minWords {
		r.flush()
	}
}

// startsSentence reports whether text begins with a word that starts a sentence even without a full stop or a space
// before it.
func startsSentence(text string) bool {
	if text == "" || text[0] > 'Z' {
		return false
	}
	word, _, _ := strings.Cut(text[:min(len(text), 8)], " ")
	return slices.Contains([]string{"Before", "After", "When", "This", "Also", "Always", "You"}, word)
}

// startsLine distinguishes a new paragraph, list item or parameter from a sentence that is only wrapped.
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
	r.emit(Sentence{r.tokens[0].Start, r.tokens[len(r.tokens)-1].End, r.extract(r.terms())})
	r.tokens = r.tokens[:0]
}
