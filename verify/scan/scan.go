// Package scan looks for text in definitions that is meant to turn a model against its user.
//
// [Definitions] is the way in. It is a tripwire, not a proof: a definition without findings may
// still be poisoned. docs/scanner.md lists the rules and what they miss.
package scan

import (
	"github.com/assay-mcp/assay/signing/manifest"
)

// Version names this set of rules and weights in a signed scan report.
const Version = "3"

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
	// Advice says what to do about it.
	Advice string `json:"advice,omitempty"`
}

// Flagged reports whether f is medium or above. An unknown severity is flagged too.
func (f Finding) Flagged() bool { return f.Severity != Low }

// Options configure a scan. The zero value applies every built-in rule.
type Options struct {
	// Rules are an organisation's own rules and severities, or nil.
	Rules *Rules
}

// Definitions scans every string and key of parts, at any depth, in linear time.
//
// The findings follow the order of parts, and of the strings within each; the result is never nil.
// A definition has a few findings of one rule at most, and always the first.
func Definitions(parts []manifest.Definition, o Options) []Finding {
	s := newScanner(parts, o)
	for _, part := range parts {
		s.scan(part)
	}
	return s.findings
}

// New returns the findings of after that before lacks, and never nil. A finding is the same if its
// kind, name, rule and excerpt are, so it stays known when another part of its definition changes.
func New(before, after []Finding) []Finding {
	type identity struct {
		kind                manifest.Kind
		name, rule, excerpt string
	}
	known := map[identity]bool{}
	for _, f := range before {
		known[identity{f.Kind, f.Name, f.Rule, f.Excerpt}] = true
	}
	fresh := []Finding{}
	for _, f := range after {
		if !known[identity{f.Kind, f.Name, f.Rule, f.Excerpt}] {
			fresh = append(fresh, f)
		}
	}
	return fresh
}
