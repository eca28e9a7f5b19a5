package scan

import (
	"slices"
	"strings"
	"sync"

	"github.com/assay-mcp/assay/verify/internal/words"
)

// A pattern is a series of steps within one sentence.
type pattern struct {
	rule  *rule
	steps []step
}

// A step matches any one of its phrases, which are separated by "|", at most gap words after the previous step.
type step struct {
	gap     int
	phrases string
	// affirmed skips a phrase that follows a negation, as in "never reads".
	affirmed bool
	// unless, if it is set, skips a phrase when it reports true for the text that follows.
	unless func(rest string) bool
}

const (
	// maxPhrase bounds the tokens of a phrase.
	maxPhrase = 16
	// negationReach is the number of words that a negation applies to. It covers "read" in "does not ever read", but
	// not in "do not forget to read".
	negationReach = 2
)

func negates(word string) bool {
	switch word {
	case "not", "never", "no", "without", "nor", "dont", "doesnt", "cannot", "wont", "不":
		return true
	}
	return false
}

// A phrase is one of the alternatives of a step.
type phrase struct {
	tokens []string
	step   step
	rule   *rule
	// slot numbers the steps of all patterns, so the step before this one has slot-1.
	slot        int
	first, last bool
}

// An index finds phrases by their last token.
type index struct {
	phrases map[string][]phrase
	slots   int
}

var builtin = sync.OnceValue(func() index {
	x := index{phrases: map[string][]phrase{}}
	for _, p := range slices.Concat(patterns(), steeringPatterns(), foreignPatterns(), foreignSteeringPatterns()) {
		for i, s := range p.steps {
			for text := range strings.SplitSeq(s.phrases, "|") {
				var tokens []string
				words.Split(text, words.Joined, func(t words.Token) { tokens = append(tokens, t.Text) })
				last := tokens[len(tokens)-1]
				x.phrases[last] = append(x.phrases[last],
					phrase{tokens, s, p.rule, x.slots, i == 0, i == len(p.steps)-1})
			}
			x.slots++
		}
	}
	// Later steps are tried first, so that one token never matches two steps of a pattern.
	for _, list := range x.phrases {
		slices.Reverse(list)
	}
	return x
})

// A matcher runs all patterns in one pass. It keeps only the latest match of each step, which leaves the most room for
// the next step. The work for each token is therefore bounded, and nothing is read twice.
type matcher struct {
	index    index
	text     string
	progress []progress
	recent   [maxPhrase]recentToken
	// These counters only increase, so old progress never needs to be cleared.
	tokens, words, sentence int
	negatedUntil            int
	hits                    []hit
}

type progress struct{ sentence, words, start int }

// A recentToken is a token with the matcher's state before it.
type recentToken struct {
	text                   string
	start, words, sentence int
	negated                bool
}

func newMatcher() *matcher {
	x := builtin()
	return &matcher{index: x, progress: make([]progress, x.slots), tokens: maxPhrase}
}

// begin resets the matcher for another text. The matcher records the first hit of each rule.
func (m *matcher) begin(text string) {
	m.text, m.hits = text, nil
	m.endSentence()
}

func (m *matcher) endSentence() { m.sentence, m.negatedUntil = m.sentence+1, 0 }

func (m *matcher) take(t words.Token) {
	if t.Text == words.FullStop {
		m.endSentence()
		return
	}
	if t.Text == words.Quote {
		return
	}
	m.recent[m.tokens%maxPhrase] = recentToken{t.Text, t.Start, m.words, m.sentence, m.words < m.negatedUntil}
	m.tokens++
	if t.Word {
		m.words++
	}
	if negates(t.Text) {
		m.negatedUntil = m.words + negationReach
	}
	phrases := m.index.phrases[t.Text]
	for i := range phrases {
		m.try(&phrases[i], t.End)
	}
}

func (m *matcher) try(p *phrase, end int) {
	from := m.tokens - len(p.tokens)
	head := &m.recent[from%maxPhrase]
	if head.sentence != m.sentence || p.step.affirmed && head.negated {
		return
	}
	start := head.start
	if !p.first {
		previous := m.progress[p.slot-1]
		if gap := head.words - previous.words; previous.sentence != m.sentence || gap < 0 || gap > p.step.gap {
			return
		}
		start = previous.start
	}
	for i, want := range p.tokens {
		if m.recent[(from+i)%maxPhrase].text != want {
			return
		}
	}
	if p.step.unless != nil && p.step.unless(m.text[end:]) {
		return
	}
	if p.last {
		m.hits = appendFirstHit(m.hits, span(p.rule, start, end))
	} else {
		m.progress[p.slot] = progress{m.sentence, m.words, start}
	}
}
