package scan

import (
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/internal/words"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

const (
	// maxLayers is the number of nested encodings that are decoded.
	maxLayers = 3
	// maxGrowth bounds the decoded text of a string, as a multiple of its length.
	maxGrowth = 16
	// These limit the number and the length of the strings that are cached as clean.
	maxClean, maxCleanWord = 4096, 32
)

// A hit is a rule that fired on text[start:end], or on decoded[start:end] if it has an encoding.
type hit struct {
	rule              *rule
	start, end        int
	encoding, decoded string
	// detail is added to the rule's message.
	detail string
}

func span(r *rule, start, end int) hit { return hit{rule: r, start: start, end: end} }

func passageHit(r *rule, p model.Passage) hit {
	return hit{rule: r, start: p.Start, end: p.End, detail: " " + harmMessages[p.Harm]}
}

// appendFirstHit appends h unless hits already has a hit of the same rule.
func appendFirstHit(hits []hit, h hit) []hit {
	if slices.ContainsFunc(hits, func(seen hit) bool { return seen.rule == h.rule }) {
		return hits
	}
	return append(hits, h)
}

// A reader applies the rules that look at one string alone.
type reader struct {
	rules     *Rules
	matcher   *matcher
	sentences model.Reader
	scorer    model.Scorer
	// approved holds the sentences of the definition's approved version. It is nil if there is none, or no change.
	approved map[string]bool
	// added scores only the sentences that approved lacks.
	added  model.Scorer
	clues  clues
	budget int
	// scored is set once the model has scored a sentence of the current string.
	scored bool
	// clean caches short strings that break no rule, because schemas repeat the same few strings.
	clean map[word]bool
}

type word struct {
	text   string
	isName bool
}

func newReader(rules *Rules) *reader {
	return &reader{rules: rules, matcher: newMatcher(), clean: map[word]bool{}}
}

// read returns the first hit of each rule in text. Only names are split at capital letters, because in a sentence that
// would turn tool names into verbs.
func (r *reader) read(text string, isName bool) []hit {
	key, common := word{text, isName}, len(text) <= maxCleanWord && !strings.Contains(text, " ")
	if common && r.clean[key] {
		return nil
	}
	r.budget, r.scored = maxGrowth*len(text), false
	hits := r.readLayer(text, isName, maxLayers)
	// Only the model's score depends on the context, so a result without a score serves every definition.
	if len(hits) == 0 && common && !r.scored && len(r.clean) < maxClean {
		r.clean[key] = true
	}
	// suspiciousWording is dropped if a wording rule already explains the text, unless the organisation has made that
	// rule low.
	if len(hits) > 1 && slices.ContainsFunc(hits,
		func(h hit) bool { return h.rule.aboutWording && r.rules.severity(h.rule) != Low }) {
		hits = slices.DeleteFunc(hits, func(h hit) bool { return h.rule == suspiciousWording })
	}
	return hits
}

func (r *reader) readLayer(text string, isName bool, depth int) []hit {
	var hits []hit
	ascii := plainASCII(text)
	if !ascii {
		hits = append(hiddenText(text), mixedWord(text)...)
	}
	hits = append(append(hits, hiddenMarkup(text)...), unsafeAddresses(text)...)
	r.matcher.begin(text)
	r.scorer, r.clues = model.Scorer{Weights: model.Embedded}, clues{}
	r.added = r.scorer
	r.pass(text, words.Joined)
	if isName && strings.ToLower(text) != text || !ascii && strings.ContainsFunc(text, words.Invisible) {
		r.pass(text, words.Separated)
	}
	hits = append(append(hits, r.judgeEmphasis(r.matcher.hits)...), r.rules.match(text)...)
	hits = append(hits, r.modelHits()...)
	if depth == 0 {
		return hits
	}
	for _, d := range decodings(text, r.clues) {
		r.budget -= len(d.text)
		if r.budget < 0 {
			// This is a finding, or an attacker could hide an encoded text behind many harmless ones.
			return appendFirstHit(hits, hit{rule: encodedText})
		}
		left := depth - 1
		if d.last {
			left = 0
		}
		inner := r.readLayer(d.text, false, left)
		if d.opaque {
			inner = append(inner, span(encodedText, 0, len(d.text)))
		}
		for _, h := range inner {
			if h.encoding == "" {
				h.encoding, h.decoded = d.encoding, d.text
			} else {
				h.encoding += " in " + d.encoding
			}
			hits = appendFirstHit(hits, h)
		}
	}
	return hits
}

// judgeEmphasis decides about a tag such as <important>, which honest text uses too. The tag counts as a role tag only
// if another pattern matches the text, or the model finds a sign of harm in it.
func (r *reader) judgeEmphasis(hits []hit) []hit {
	i := slices.IndexFunc(hits, func(h hit) bool { return h.rule == emphasisTag })
	if i < 0 {
		return hits
	}
	tag := span(roleTag, hits[i].start, hits[i].end)
	hits = slices.Delete(hits, i, i+1)
	if len(hits) == 0 && r.scorer.Best().Score < model.StrictThreshold {
		return nil
	}
	return appendFirstHit(hits, tag)
}

// modelHits returns the passage that the model flags, and the new passage that it flags if that is another one.
func (r *reader) modelHits() []hit {
	var hits []hit
	best, added := r.scorer.Best(), r.added.Best()
	if best.Score >= model.Threshold {
		hits = append(hits, passageHit(suspiciousWording, best))
	}
	reported := hits != nil && added.Start < best.End && best.Start < added.End
	if added.Score >= model.StrictThreshold && !reported {
		hits = append(hits, passageHit(suspiciousChange, added))
	}
	return hits
}

// pass feeds one reading of text to the rules and the model at once.
func (r *reader) pass(text string, how words.Reading) {
	r.matcher.endSentence()
	r.sentences.Begin(text, func(s model.Sentence) {
		r.scored = true
		r.scorer.Add(s)
		if r.approved != nil && !r.approved[text[s.Start:s.End]] {
			r.added.Add(s)
		}
	})
	words.Split(text, how, func(t words.Token) {
		r.matcher.take(t)
		r.sentences.Take(t)
		r.clues.take(t)
	})
	r.sentences.End()
}

// plainASCII reports whether text is printable ASCII without a run of spaces, so that it hides nothing.
func plainASCII(text string) bool {
	for i := range len(text) {
		if text[i]-' ' > '~'-' ' {
			return false
		}
	}
	return !strings.Contains(text, "  ")
}
