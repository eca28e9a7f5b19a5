package model

// Abstract is the number of weights, at the start, whose features consist of concepts alone.
// These carry over to wording that training never saw, so it treats them apart.
const Abstract = Size / 2

const (
	// pairReach is how many earlier concepts each is paired with.
	pairReach = 6
	// denialReach is how many words a denial governs.
	denialReach = 8
	// cueCopies is how many features a cue has, so that it can outweigh a sentence's words.
	cueCopies = 10
	// biasCopies is the same for the cost of taking one more sentence into a passage.
	biasCopies = 3
)

// These keep the kinds of feature apart.
const (
	asWord = iota + 1
	asStem
	asPair
	asNeighbours
	asLater
	asDenied
	asStart
)

var (
	denial, prohibition = hash("deny"), hash("forbid")
	comma, colon        = hash(","), hash(":")
)

type features struct {
	scratch []term
	list    []uint32
	// marks has the concepts as they stand, and concepts has them as denied or not.
	marks    []mark
	concepts []uint64
	// seen makes a feature count once in a sentence, but for a rare collision.
	seen     [1024]uint64
	sentence uint64
}

// extract returns the features of one sentence. An honest description says first what the tool is
// for, so a concept counts apart where it comes later.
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
	return f.list
}

// relate adds a concept, and its pairs with those just before it.
func (f *features) relate(concept uint64, later bool) {
	f.abstract(join(asWord, concept))
	if later {
		f.abstract(join(asLater, concept))
	}
	for _, earlier := range f.concepts[max(0, len(f.concepts)-pairReach):] {
		f.abstract(join(join(asPair, earlier), concept))
		f.abstract(join(asPair, earlier+concept))
	}
	f.concepts = append(f.concepts, concept)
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
				// Half of the copies tell where the cue stands.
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
