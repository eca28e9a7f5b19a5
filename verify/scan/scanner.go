package scan

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	// maxPerRule bounds the findings of one rule in one definition. A rule has one severity and a
	// waiver covers them all, so those left out change no decision.
	maxPerRule = 3
	// maxPointer bounds a pointer, which repeats every key above it. A longer one names an ancestor.
	maxPointer = 1024
	// maxString is twice the longest string of a real definition.
	maxString = 20000
)

// A scanner walks one definition after another.
type scanner struct {
	findings []Finding
	reader   *reader
	names    names
	earlier  neighbours

	part    manifest.Definition
	outline outline
	counts  map[*rule]int
	decoder jsontext.Decoder
	// path has the key at each depth down to the present token, and "" for an array.
	path []string
}

func newScanner(parts []manifest.Definition, o Options) *scanner {
	return &scanner{
		findings: []Finding{}, reader: newReader(o.Rules), names: indexNames(parts),
		earlier: neighbours{halves: map[string]half{}, waiting: map[string]half{}}, counts: map[*rule]int{},
	}
}

func (s *scanner) scan(part manifest.Definition) {
	clear(s.counts)
	s.part, s.outline, s.reader.self = part, outline{}, part.Name
	if !s.walk() {
		s.report(s.pointer, "", hit{rule: unreadable})
	} else if part.Kind == manifest.KindTool {
		own := letters(part.Name)
		s.checkName(own)
		s.checkOutline(own)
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
			s.outline.noteHint(s.path, tok.Bool())
		case '"':
			kind, length := dec.StackIndex(dec.StackDepth())
			s.scanString(tok.String(), kind == '{' && length%2 == 1)
		}
	}
	return len(bytes.TrimSpace(s.part.Raw[dec.InputOffset():])) == 0
}

func (s *scanner) scanString(text string, isKey bool) {
	owner := ""
	if n := len(s.path); isKey {
		s.path[n-1] = text
		s.outline.noteKey(s.path)
	} else if n > 0 {
		if owner = s.path[n-1]; n == 1 && owner == "description" {
			s.outline.description = text
		}
	}
	hits := s.reader.read(text, isKey || owner == "name")
	// The specification has a resource's bytes in base64. What they say is judged all the same.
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

// at is a pointer that is known already.
func at(pointer string) func() string { return func() string { return pointer } }

// report asks for the pointer only if it keeps the finding, since that costs the length of the path.
func (s *scanner) report(pointer func() string, text string, h hit) {
	if s.counts[h.rule]++; s.counts[h.rule] > maxPerRule {
		return
	}
	message := h.rule.message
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
