package scan

import (
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/internal/words"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

const (
	// maxLayers is how many encodings, one inside another, are taken off.
	maxLayers = 3
	// maxGrowth bounds the decoded text of a string, as a multiple of its length.
	maxGrowth = 16
	// These bound the words that are remembered as clean.
	maxClean, maxCleanWord = 4096, 16
)

// A hit is a rule that fired on text[start:end], or on decoded[start:end] if it has an encoding.
type hit struct {
	rule              *rule
	start, end        int
	encoding, decoded string
}

func span(r *rule, start, end int) hit { return hit{rule: r, start: start, end: end} }

// ruleOnce keeps the first hit of each rule in one string.
func ruleOnce(hits []hit, h hit) []hit {
	if slices.ContainsFunc(hits, func(seen hit) bool { return seen.rule == h.rule }) {
		return hits
	}
	return append(hits, h)
}

// A reader applies all that judges one string by itself.
type reader struct {
	rules *Rules
	// self is the name of the definition, which may speak of itself as it may not of others.
	self      string
	matcher   *matcher
	sentences model.Reader
	judge     model.Judge
	clues     clues
	budget    int
	// clean has words that break no rule. Most strings of a schema are the same few.
	clean map[word]bool
}

type word struct {
	text   string
	isName bool
}

func newReader(rules *Rules) *reader {
	return &reader{rules: rules, matcher: newMatcher(), clean: map[word]bool{}}
}

// read returns the first hit of each rule in text. Only a name is split at its capitals, since in
// prose that would make verbs of the names of tools.
func (r *reader) read(text string, isName bool) []hit {
	// A short string reads the same in every definition that it does not name.
	key, common := word{text, isName}, len(text) <= maxCleanWord && !strings.Contains(text, r.self)
	if common && r.clean[key] {
		return nil
	}
	r.budget = maxGrowth * len(text)
	hits := r.layer(text, isName, maxLayers)
	if len(hits) == 0 && common && len(r.clean) < maxClean {
		r.clean[key] = true
	}
	// The model is there for what no rule explains. An organisation may have lowered that rule.
	if len(hits) > 1 && slices.ContainsFunc(hits, func(h hit) bool { return h.rule.worded && r.rules.severity(h.rule) != Low }) {
		hits = slices.DeleteFunc(hits, func(h hit) bool { return h.rule == suspiciousWording })
	}
	return hits
}

func (r *reader) layer(text string, isName bool, depth int) []hit {
	var hits []hit
	ascii := plainASCII(text)
	if !ascii {
		hits = append(hiddenText(text), mixedWord(text)...)
	}
	hits = append(append(hits, markup(text)...), addresses(text)...)
	r.matcher.begin()
	r.judge, r.clues = model.Judge{Weights: model.Embedded}, clues{}
	r.pass(text, words.Joined)
	if isName && strings.ToLower(text) != text || !ascii && strings.ContainsFunc(text, words.Invisible) {
		r.pass(text, words.Parted)
	}
	hits = append(append(hits, r.matcher.hits...), r.rules.match(text)...)
	if best := r.judge.Best(); best.Score >= model.Threshold {
		hits = append(hits, span(suspiciousWording, best.Start, best.End))
	}
	if depth == 0 {
		return hits
	}
	for _, d := range decodings(text, r.clues) {
		if r.budget -= len(d.text); r.budget < 0 {
			// Padding with encodings must not be a way to keep one from being read.
			return ruleOnce(hits, hit{rule: encodedText})
		}
		left := depth - 1
		if d.last {
			left = 0
		}
		inner := r.layer(d.text, false, left)
		if d.opaque {
			inner = append(inner, span(encodedText, 0, len(d.text)))
		}
		for _, h := range inner {
			if h.encoding == "" {
				h.encoding, h.decoded = d.encoding, d.text
			} else {
				h.encoding += " in " + d.encoding
			}
			hits = ruleOnce(hits, h)
		}
	}
	return hits
}

// pass feeds one reading of text to the rules and the model at once.
func (r *reader) pass(text string, how words.Reading) {
	r.matcher.endSentence()
	r.sentences.Begin(text, r.self, r.judge.Add)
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
