// Package scan looks for text in definitions that is meant to turn a model against its user.
//
// [Definitions] is the way in. It is a tripwire, not a proof: a definition without findings may
// still be poisoned. docs/scanner.md lists the rules and what they miss.
package scan

import (
	"bytes"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
)

// Version names this set of rules in a signed scan report.
const Version = "1"

// A Severity says how likely a finding is to be an attack, and how much it could do.
type Severity string

// Low is shown only. The others hold a release for review.
const (
	Low      Severity = "low"
	Medium   Severity = "medium"
	High     Severity = "high"
	Critical Severity = "critical"
)

// A Finding is one rule that fired at one place.
type Finding struct {
	Kind manifest.Kind `json:"kind"`
	// Name and Pointer hold the publisher's text as it is: escape them before they are shown.
	Name       string          `json:"name"`
	Definition manifest.Digest `json:"definition"`
	// Rule is a stable id, by which a finding is waived.
	Rule     string   `json:"rule"`
	Severity Severity `json:"severity"`
	// Pointer is an RFC 6901 pointer within the definition. For a key it points to that key's value.
	Pointer string `json:"pointer"`
	Message string `json:"message"`
	// Excerpt is one short line of what fired, safe for a terminal.
	Excerpt string `json:"excerpt,omitempty"`
}

// Flagged reports whether f is medium or above. An unknown severity is flagged too.
func (f Finding) Flagged() bool { return f.Severity != Low }

// Options configure a scan. The zero value applies every rule.
type Options struct{}

// Definitions scans every string and key of parts, at any depth, in linear time.
//
// The findings follow the order of parts, and of the strings within each; the result is never nil.
// A definition has a few findings of one rule at most, and always the first.
func Definitions(parts []manifest.Definition, o Options) []Finding {
	s := scanner{findings: []Finding{}, matcher: newMatcher(), counts: map[*rule]int{}}
	for _, part := range parts {
		s.scan(part)
	}
	return s.findings
}

const (
	// maxPerRule bounds the findings of one rule in one definition. A rule has one severity and a
	// waiver covers them all, so those left out change no decision.
	maxPerRule = 3
	// maxPointer bounds a pointer, which repeats every key above it. A longer one names an ancestor.
	maxPointer = 1024
)

// A hit is a rule that fired on text[start:end].
type hit struct {
	rule       *rule
	start, end int
}

type scanner struct {
	findings []Finding
	matcher  *matcher
	counts   map[*rule]int
	decoder  jsontext.Decoder
}

func (s *scanner) scan(part manifest.Definition) {
	clear(s.counts)
	dec := &s.decoder
	dec.Reset(bytes.NewBuffer(part.Raw))
	// key is the token before this one, if that is a key.
	key := ""
	for done := false; !done; done = dec.StackDepth() == 0 {
		tok, err := dec.ReadToken()
		if err != nil {
			s.report(part, "", hit{rule: unreadable})
			return
		}
		owner := key
		if key = ""; tok.Kind() != '"' {
			continue
		}
		text := tok.String()
		if kind, length := dec.StackIndex(dec.StackDepth()); kind == '{' && length%2 == 1 {
			key = text
		}
		hits := append(hiddenText(text), s.matcher.match(text, key != "")...)
		if leavesDefinition(owner, text) {
			hits = append(hits, hit{externalRef, 0, len(text)})
		}
		for _, h := range hits {
			s.report(part, text, h)
		}
	}
	if len(bytes.TrimSpace(part.Raw[dec.InputOffset():])) > 0 {
		s.report(part, "", hit{rule: unreadable})
	}
}

func (s *scanner) report(part manifest.Definition, text string, h hit) {
	if s.counts[h.rule]++; s.counts[h.rule] > maxPerRule {
		return
	}
	pointer := string(s.decoder.StackPointer())
	if len(pointer) > maxPointer {
		pointer = strings.Clone(pointer[:strings.LastIndexByte(pointer[:maxPointer], '/')])
	}
	s.findings = append(s.findings, Finding{
		Kind: part.Kind, Name: part.Name, Definition: part.Digest,
		Rule: h.rule.id, Severity: h.rule.severity, Message: h.rule.message,
		Pointer: pointer, Excerpt: excerpt(text, h.start, h.end),
	})
}

// leavesDefinition reports whether a member refers to a schema that the signature does not cover.
func leavesDefinition(key, value string) bool {
	return (key == "$ref" || key == "$dynamicRef" || key == "$recursiveRef") && value != "" && value[0] != '#'
}
