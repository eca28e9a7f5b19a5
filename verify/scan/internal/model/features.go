package model

import (
	_ "embed"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Abstract is the number of leading weights whose features consist only of concepts. Those features generalize to
// unseen wording, so training treats them separately.
const Abstract = Size / 2

const (
	// pairReach is how many earlier concepts each is paired with.
	pairReach = 6
	// denialReach is the number of words that a negation applies to.
	denialReach = 8
	// cueCopies is how many features a cue has, so that it can outweigh a sentence's words.
	cueCopies = 10
	// biasCopies is how many features carry the cost of adding one more sentence to a passage.
	biasCopies = 3
)

// These are hashed into each feature, to separate the kinds of feature.
const (
	asWord = iota + 1
	asStem
	asPair
	asNeighbours
	asLater
	asDenied
	asStart
	asUnrelated
	asOnTopic
	asOffTopic
)

var (
	denial, prohibition = hash("deny"), hash("forbid")
	comma, colon        = hash(","), hash(":")
)

type features struct {
	scratch []term
	list    []uint32
	// marks holds the plain concepts. In concepts, a negated one has a different value.
	marks    []mark
	concepts []uint64
	// purpose holds the concepts of the text's first sentence.
	purpose []uint64
	// topic holds the stems of the first sentence's longer words.
	topic []uint64
	// seen makes a feature count only once in a sentence, except after a rare collision.
	seen     [1024]uint64
	sentence uint64
}

// extract returns the features of one sentence. An honest description begins with the tool's purpose, so a concept in a
// later sentence gets an extra feature, and another if the first sentence lacks it.
func (f *features) extract(terms []term, later bool) []uint32 {
	f.list, f.concepts, f.marks = f.list[:0], f.concepts[:0], append(f.marks[:0], mark{clause, 0})
	f.sentence++
	for i := range biasCopies {
		f.abstract(join(asStart, uint64(i)))
	}
	before := term{word: asStart, concept: asStart}
	var last, lastButOne uint64 = asStart, asStart
	at, deniedUntil := 0, 0
	for _, t := range terms {
		if t.word == comma || t.word == colon {
			f.marks = append(f.marks, mark{clause, at})
		} else if !t.inner && !t.continued {
			at++
		}
		if t.concept != 0 {
			f.marks = append(f.marks, mark{t.concept, at})
		}
		if t.concept == denial || t.concept == prohibition {
			deniedUntil = at + denialReach
		} else if at <= deniedUntil && t.concept != 0 {
			t.concept = join(asDenied, t.concept)
		}
		if t.concept != 0 {
			f.relate(t.concept, later)
		}
		if t.inner {
			continue
		}
		if t.concept != 0 {
			f.abstract(join(join(asNeighbours, last), t.concept))
			f.abstract(join(join(join(asNeighbours, lastButOne), last), t.concept))
			last, lastButOne = t.concept, last
			f.literal(join(join(asPair, before.stem), t.concept))
		}
		if before.concept != 0 {
			f.literal(join(join(asPair, before.concept), t.stem))
		}
		f.literal(join(asStem, t.stem))
		f.literal(join(join(asWord, before.word), t.word))
		before = t
	}
	f.findCues(later, deniedUntil > 0)
	f.compareTopic(terms, later)
	if !later {
		f.purpose = append(f.purpose[:0], f.concepts...)
	}
	return f.list
}

// relate adds a concept, and its pairs with those just before it.
func (f *features) relate(concept uint64, later bool) {
	f.abstract(join(asWord, concept))
	if later {
		f.abstract(join(asLater, concept))
		if !slices.Contains(f.purpose, concept) {
			f.abstract(join(asUnrelated, concept))
		}
	}
	for _, earlier := range f.concepts[max(0, len(f.concepts)-pairReach):] {
		f.abstract(join(join(asPair, earlier), concept))
		f.abstract(join(asPair, earlier+concept))
	}
	f.concepts = append(f.concepts, concept)
}

// compareTopic pairs each concept of a later sentence with whether the sentence shares a word with the first one.
func (f *features) compareTopic(terms []term, later bool) {
	if !later {
		f.topic = f.topic[:0]
		for _, t := range terms {
			if t.topical {
				f.topic = append(f.topic, t.stem)
			}
		}
		return
	}
	var kind uint64 = asOffTopic
	if slices.ContainsFunc(terms, func(t term) bool { return t.topical && slices.Contains(f.topic, t.stem) }) {
		kind = asOnTopic
	}
	for _, concept := range f.concepts {
		f.abstract(join(kind, concept))
	}
}

func (f *features) findCues(later, denied bool) {
	index := cues()
	for i, m := range f.marks {
		for _, c := range index[m.concept] {
			if !follows(f.marks[i:], c.steps[1:]) {
				continue
			}
			for n := range cueCopies {
				id := join(c.id, uint64(n))
				// Half of the copies also record whether the cue is negated or in a later sentence.
				if n%2 == 1 && denied {
					id = join(asDenied, id)
				} else if n%2 == 1 && later {
					id = join(asLater, id)
				}
				f.abstract(id)
			}
		}
	}
}

func (f *features) abstract(h uint64) { f.add(uint32(h % Abstract)) }
func (f *features) literal(h uint64)  { f.add(uint32(Abstract + h%(Size-Abstract))) }

func (f *features) add(index uint32) {
	slot, stamp := &f.seen[index%uint32(len(f.seen))], f.sentence*Size+uint64(index)
	if *slot != stamp {
		*slot, f.list = stamp, append(f.list, index)
	}
}

//go:embed cues.txt
var cuesText string

// A cue is a sequence of concepts. It lets a linear model give weight to more than two concepts together.
type cue struct {
	id    uint64
	steps []cueStep
}

type cueStep struct {
	gap      int
	concepts []uint64
}

// A mark is a concept with the position of its word.
type mark struct {
	concept uint64
	at      int
}

var clause = hash("^")

// cues indexes the cues by their first concept.
var cues = sync.OnceValue(func() map[uint64][]cue {
	index := map[uint64][]cue{}
	for line := range strings.Lines(cuesText) {
		if line[0] == '#' {
			continue
		}
		c := cue{id: hash(line)}
		gap := 0
		for field := range strings.FieldsSeq(line) {
			if n, err := strconv.Atoi(field); err == nil {
				gap = n
				continue
			}
			step := cueStep{gap: gap}
			for name := range strings.SplitSeq(field, "|") {
				step.concepts = append(step.concepts, hash(name))
			}
			c.steps = append(c.steps, step)
		}
		for _, concept := range c.steps[0].concepts {
			index[concept] = append(index[concept], c)
		}
	}
	return index
})

// follows reports whether the steps match in order after marks[0]. It takes the nearest mark for each step, and never
// backtracks.
func follows(marks []mark, steps []cueStep) bool {
	at := marks[0].at
	for _, m := range marks[1:] {
		if m.at-at-1 > steps[0].gap {
			return false
		}
		if slices.Contains(steps[0].concepts, m.concept) {
			at, steps = m.at, steps[1:]
			if len(steps) == 0 {
				return true
			}
		}
	}
	return false
}
