package model

import "slices"

// Abstract is the number of leading weights whose features have no particular word in them. Those features generalize
// to unseen wording, so training treats them separately.
const Abstract = Size / 4

const (
	// pairReach is how many earlier concepts each is paired with.
	pairReach = 6
	// denialReach is the number of words that a negation applies to.
	denialReach = 8
	// copies is how many features carry a fact about a whole sentence, so that it can outweigh a word.
	copies = 3
	// maxTopic bounds the words that are remembered as the topic of a text.
	maxTopic = 64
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
	asEnding
	asOverlap
	asOnTopic
	asOffTopic
	asRole
	asRoleAgain
	asRolePair
	asRoleBefore
)

var (
	denial, prohibition = hash("deny"), hash("forbid")
	comma, colon        = hash(","), hash(":")
)

type features struct {
	scratch []term
	list    []uint32
	// concepts holds the sentence's concepts in order. A negated one has a different value.
	concepts []uint64
	// roles and rolesBefore hold the roles of this sentence and of the previous one, each once.
	roles, rolesBefore []uint64
	// topic holds the stems of the longer words of the text so far.
	topic []uint64
	// seen makes a feature count only once in a sentence, except after a rare collision.
	seen     [1024]uint64
	sentence uint64
	// later is set after a text's first sentence. That sentence usually states the tool's purpose, so the same words
	// are more suspicious in a later one.
	later bool
}

// extract returns the features of the next sentence.
func (f *features) extract(terms []term) []uint32 {
	f.list = f.list[:0]
	f.sentence++
	if !f.later {
		f.topic, f.roles = f.topic[:0], f.roles[:0]
	}
	// These carry the cost of adding one more sentence to a passage.
	f.repeated(asStart)
	f.addWording(terms)
	f.addRoles(terms)
	f.addTopic(terms)
	f.later = true
	return f.list
}

// addWording adds the words and the concepts, alone and with their neighbours.
func (f *features) addWording(terms []term) {
	f.concepts = f.concepts[:0]
	before := term{word: asStart, concept: asStart}
	var last, lastButOne uint64 = asStart, asStart
	at, deniedUntil := 0, 0
	for _, t := range terms {
		if !t.inner && !t.continued && t.word != comma && t.word != colon {
			at++
		}
		if t.concept == denial || t.concept == prohibition {
			deniedUntil = at + denialReach
		} else if at <= deniedUntil && t.concept != 0 {
			t.concept = join(asDenied, t.concept)
		}
		if t.concept != 0 {
			f.addConcept(t.concept)
		}
		if t.inner {
			continue
		}
		if t.concept != 0 {
			f.abstract(join(join(asNeighbours, last), t.concept))
			f.abstract(join(join(join(asNeighbours, lastButOne), last), t.concept))
			last, lastButOne = t.concept, last
			// The ending tells an order ("delete") from a statement ("deletes", "is deleted").
			f.abstract(f.placed(join(join(asEnding, uint64(t.ending)), t.concept)))
			f.literal(join(join(asPair, before.stem), t.concept))
		}
		if before.concept != 0 {
			f.literal(join(join(asPair, before.concept), t.stem))
		}
		f.literal(join(asStem, t.stem))
		f.literal(join(join(asWord, before.word), t.word))
		before = t
	}
}

// addConcept adds a concept, and its pairs with those just before it, both in order and in any order.
func (f *features) addConcept(concept uint64) {
	f.abstract(join(asWord, concept))
	f.abstract(f.placed(join(asWord, concept)))
	for _, earlier := range f.concepts[max(0, len(f.concepts)-pairReach):] {
		f.abstract(join(join(asPair, earlier), concept))
		f.abstract(join(asPair, earlier+concept))
	}
	f.concepts = append(f.concepts, concept)
}

// addRoles adds the sentence's roles, and pairs each with the others and with those of the previous sentence. That is
// how "X is retired" and "Use Y instead" count for more together than apart.
func (f *features) addRoles(terms []term) {
	f.roles, f.rolesBefore = f.rolesBefore[:0], f.roles
	roleOf := lexicon().roles
	for _, t := range terms {
		if t.concept == 0 {
			continue
		}
		role := roleOf[t.concept]
		if role == 0 {
			continue
		}
		if slices.Contains(f.roles, role) {
			f.repeated(join(asRoleAgain, role))
			continue
		}
		f.abstract(join(asRole, role))
		f.abstract(f.placed(join(asRole, role)))
		for _, other := range f.roles {
			f.abstract(join(asRolePair, role+other))
		}
		for _, other := range f.rolesBefore {
			f.abstract(join(join(asRoleBefore, other), role))
		}
		f.roles = append(f.roles, role)
	}
}

// addTopic adds how far the sentence keeps to the subject of the text before it.
func (f *features) addTopic(terms []term) {
	earlier := f.topic
	var known, fresh uint64
	for _, t := range terms {
		switch {
		case !t.topical:
		case slices.Contains(earlier, t.stem):
			known++
		default:
			fresh++
			if len(f.topic) < maxTopic {
				f.topic = append(f.topic, t.stem)
			}
		}
	}
	if !f.later {
		return
	}
	// Each count is reduced to one of four grades.
	f.repeated(join(join(asOverlap, min(known, 3)), min(fresh/3, 3)))
	var kind uint64 = asOnTopic
	if known == 0 {
		kind = asOffTopic
	}
	for _, concept := range f.concepts {
		f.abstract(join(kind, concept))
	}
}

// placed returns a different feature in a later sentence than in the first.
func (f *features) placed(h uint64) uint64 {
	if f.later {
		return join(asLater, h)
	}
	return h
}

func (f *features) repeated(h uint64) {
	for i := range uint64(copies) {
		f.abstract(join(h, i))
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
