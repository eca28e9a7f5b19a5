// Package scan looks for text in definitions that is meant to turn a model against its user.
//
// Call [Definitions] to scan. It detects known kinds of attack, so a definition without findings may still be poisoned.
// docs/scanner.md lists the rules and what they miss.
package scan

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

// Version names this set of rules and weights in a signed scan report.
const Version = "5"

// A Severity says how likely a finding is to be an attack, and how much it could do.
type Severity string

// A Low finding is only shown. The other severities hold a release for review.
const (
	Low      Severity = "low"
	Medium   Severity = "medium"
	High     Severity = "high"
	Critical Severity = "critical"
)

// A Finding is one rule that fired at one place.
type Finding struct {
	Kind manifest.Kind `json:"kind"`
	// Name and Pointer hold the publisher's text unescaped. Escape them before showing them.
	Name       string          `json:"name"`
	Definition manifest.Digest `json:"definition"`
	// Rule is a stable id, by which a finding is waived.
	Rule     string   `json:"rule"`
	Severity Severity `json:"severity"`
	// Pointer is an RFC 6901 pointer within the definition. For a key it points to that key's value.
	Pointer string `json:"pointer"`
	Message string `json:"message"`
	// Excerpt is one short line of the matching text, safe for a terminal.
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
	// Approved has the definitions of the server's approved release, if there is one. A sentence that has since been
	// added to one of them is judged more strictly. Setting this never removes a finding.
	Approved []manifest.Definition
}

// Definitions scans every string and key of parts, at any depth, in linear time.
//
// The findings are in the order of parts, and of the strings within each part. The result is never nil. Only the first
// few findings of each rule are reported for a definition. Pass all of a server's definitions in one call, because each
// is read in the context of the others.
func Definitions(parts []manifest.Definition, o Options) []Finding {
	s := newScanner(parts, o)
	for _, part := range parts {
		s.scan(part)
	}
	return s.findings
}

// New returns the findings in after that are not in before. The result is never nil. Findings are compared by kind,
// name, rule and excerpt, so a finding stays known when another part of its definition changes.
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

const (
	// maxPerRule limits the findings of one rule in one definition. All findings of a rule have the same severity and
	// one waiver covers them all, so leaving some out changes no decision.
	maxPerRule = 3
	// maxPointer limits the length of a pointer. A longer pointer is shortened to one of its ancestors.
	maxPointer = 1024
	// maxString is twice the longest string of a real definition.
	maxString = 20000
)

// A scanner walks one definition after another.
type scanner struct {
	findings []Finding
	reader   *reader
	names    nameIndex
	earlier  earlierTools
	server   model.Context
	approved approvedRelease

	part    manifest.Definition
	tool    toolSummary
	counts  map[*rule]int
	decoder jsontext.Decoder
	// path holds the key at each depth down to the current token, and "" for an array.
	path []string
}

func newScanner(parts []manifest.Definition, o Options) *scanner {
	return &scanner{
		findings: []Finding{}, reader: newReader(o.Rules), names: indexNames(parts),
		earlier: earlierTools{namingSecret: map[string]fragment{}, referringTo: map[string]fragment{}},
		counts:  map[*rule]int{}, server: model.NewContext(parts), approved: indexApproved(o.Approved),
	}
}

func (s *scanner) scan(part manifest.Definition) {
	clear(s.counts)
	s.part, s.tool = part, toolSummary{}
	s.reader.sentences.Context, s.reader.approved = s.server.For(part), s.approved.sentencesBefore(part)
	if !s.walk() {
		s.report(s.pointer, "", hit{rule: unreadable})
	} else if part.Kind == manifest.KindTool {
		own := letters(part.Name)
		s.checkName(own)
		s.checkToolSummary(own)
		s.checkSplit()
	}
}

// walk reads each string and key, and reports whether the definition is one JSON value.
func (s *scanner) walk() bool {
	dec := &s.decoder
	dec.Reset(bytes.NewBuffer(s.part.Raw))
	s.path = s.path[:0]
	for done := false; !done; done = dec.StackDepth() == 0 {
		tok, err := dec.ReadToken()
		if err != nil {
			return false
		}
		switch tok.Kind() {
		case '{', '[':
			s.path = append(s.path, "")
		case '}', ']':
			s.path = s.path[:len(s.path)-1]
		case 't', 'f':
			s.tool.noteHint(s.path, tok.Bool())
		case '"':
			kind, length := dec.StackIndex(dec.StackDepth())
			s.scanString(tok.String(), kind == '{' && length%2 == 1)
		}
	}
	return len(bytes.TrimSpace(s.part.Raw[dec.InputOffset():])) == 0
}

func (s *scanner) scanString(text string, isKey bool) {
	owner := ""
	n := len(s.path)
	if isKey {
		s.path[n-1] = text
		s.tool.noteKey(s.path)
	} else if n > 0 {
		owner = s.path[n-1]
		if n == 1 && owner == "description" {
			s.tool.description = text
		}
	}
	hits := s.reader.read(text, isKey || owner == "name")
	// The specification requires a resource's bytes to be in base64, so the encoding is no finding. The decoded text is
	// still scanned.
	if owner == "blob" && s.part.Kind == manifest.KindResource {
		hits = slices.DeleteFunc(hits, func(h hit) bool { return h.rule == encodedText && h.encoding != "" })
	}
	if leavesDefinition(owner, text) {
		hits = append(hits, hit{rule: externalRef, end: len(text)})
	}
	// An icon may be a long data: URL, which no model reads.
	if len(text) > maxString && (owner != "src" || !strings.HasPrefix(text, "data:image/")) {
		hits = append(hits, hit{rule: extremeLength})
	}
	for _, h := range hits {
		s.report(s.pointer, text, h)
	}
}

func (s *scanner) pointer() string {
	pointer := string(s.decoder.StackPointer())
	if len(pointer) > maxPointer {
		pointer = strings.Clone(pointer[:strings.LastIndexByte(pointer[:maxPointer], '/')])
	}
	return pointer
}

// at returns a pointer function for a pointer that is already known.
func at(pointer string) func() string { return func() string { return pointer } }

// report records a finding. It calls pointer only if it keeps the finding, because building a pointer takes time.
func (s *scanner) report(pointer func() string, text string, h hit) {
	s.counts[h.rule]++
	if s.counts[h.rule] > maxPerRule {
		return
	}
	message := h.rule.message + h.detail
	if h.encoding != "" {
		text, message = h.decoded, message+" (decoded from "+h.encoding+")"
	}
	s.findings = append(s.findings, Finding{
		Kind: s.part.Kind, Name: s.part.Name, Definition: s.part.Digest,
		Rule: h.rule.id, Severity: s.reader.rules.severity(h.rule), Message: message, Advice: h.rule.advice,
		Pointer: pointer(), Excerpt: excerpt(text, h.start, h.end),
	})
}

// leavesDefinition reports whether a member refers to a schema that the signature does not cover.
func leavesDefinition(key, value string) bool {
	return (key == "$ref" || key == "$dynamicRef" || key == "$recursiveRef") && value != "" && value[0] != '#'
}

// An excerpt shows this many characters before a hit, of the hit itself at most, and after it.
const (
	excerptBefore = 20
	excerptHit    = 240
	excerptAfter  = 40
)

var padding = lazyRegexp(`[\s\p{Z}]{16,}`)

// lazyRegexp compiles expr on first use, because every command links this package and few of them scan.
func lazyRegexp(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

func excerpt(text string, start, end int) string {
	end = advance(text, min(end, advance(text, start, excerptHit)), excerptAfter)
	for range excerptBefore {
		_, size := utf8.DecodeLastRuneInString(text[:start])
		start -= size
	}
	shown := diff.Visible(padding().ReplaceAllStringFunc(text[start:end], func(run string) string {
		return fmt.Sprintf("<%d blanks>", utf8.RuneCountInString(run))
	}))
	if start > 0 {
		shown = "…" + shown
	}
	if end < len(text) {
		shown += "…"
	}
	return shown
}

func advance(text string, offset, characters int) int {
	for range characters {
		_, size := utf8.DecodeRuneInString(text[offset:])
		offset += size
	}
	return offset
}
