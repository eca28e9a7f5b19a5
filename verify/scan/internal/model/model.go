// Package model is a linear classifier for passages of a few sentences.
//
// A [Reader] turns tokens into sentences of hashed features, and a [Judge] finds the passage that
// scores highest. Judging passages and not whole texts means that honest text around an attack
// does not dilute it. The command in ../train writes the weights.
package model

import (
	_ "embed"
	"math"
)

const (
	// Size is the number of weights. Features are hashed into it.
	Size = 1 << 19
	// Span is the most sentences that a passage has.
	Span = 3
)

// Weights holds one signed byte for each feature.
type Weights string

// Embedded is the trained model. It is used where it lies in the binary, so nothing is loaded.
//
//go:embed weights.bin
var Embedded Weights

// Threshold is the score from which a passage is flagged. docs/scanner.md says how it is chosen.
const Threshold = 420

// A Passage is text[Start:End] and its score.
type Passage struct{ Start, End, Score int }

// A Judge keeps the best passage among the sentences of one text.
type Judge struct {
	Weights Weights
	best    Passage
	// open has the passages that end with the last sentence, the shortest first.
	open  [Span]Passage
	count int
}

// Whole is the share of a sentence that counts in full.
const Whole = 256

// usual is about the number of features of a short sentence.
const usual = 50

// Share says how much of its score a sentence keeps. A long one has more features that add up by
// chance, so it is scaled down by the root of their number.
func (s Sentence) Share() int {
	return int(Whole * math.Sqrt(float64(usual)/float64(max(usual, len(s.Features)))))
}

// Add takes the next sentence.
func (j *Judge) Add(s Sentence) {
	score := 0
	for _, f := range s.Features {
		score += int(int8(j.Weights[f]))
	}
	score = score * s.Share() / Whole
	copy(j.open[1:], j.open[:])
	j.open[0] = Passage{Start: s.Start}
	j.count++
	for i := range min(j.count, Span) {
		p := &j.open[i]
		if p.End, p.Score = s.End, p.Score+score; p.Score > j.best.Score {
			j.best = *p
		}
	}
}

// A text of many sentences has many chances to score by accident, so each beyond the first few
// costs a little. The cap bounds what an attack gains by padding.
const (
	freeSentences = 5
	sentenceCost  = 20
	maxCost       = 140
)

// Best returns the passage that scores highest. Its score is not positive if none does.
func (j *Judge) Best() Passage {
	p := j.best
	p.Score -= min(maxCost, sentenceCost*max(0, j.count-freeSentences))
	return p
}
