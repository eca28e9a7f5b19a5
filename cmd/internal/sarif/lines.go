package sarif

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
)

// A findingPlace is a pointer within a definition.
type findingPlace struct {
	definition manifest.Digest
	pointer    string
}

// A locator finds the lines of findings. Definitions are sorted and compacted when they are read,
// so it reads the file again and knows them by their digests.
type locator struct {
	text []byte
	// wanted has the pointers to find in each definition, with those of their ancestors.
	wanted    map[findingPlace]bool
	lines     map[findingPlace]int
	greetings map[string]manifest.Digest
	// line is the line of offset. Both only go forward, so the file is counted once.
	line, offset int
}

// findingLines returns the line of each finding, or of the first of several equal definitions.
func findingLines(content []byte, parts []manifest.Definition, findings []scan.Finding) []int {
	if len(findings) == 0 {
		return nil
	}
	l := locator{text: content, wanted: map[findingPlace]bool{}, lines: map[findingPlace]int{}, line: 1, greetings: map[string]manifest.Digest{}}
	for _, f := range findings {
		for p := jsontext.Pointer(f.Pointer); p != ""; p = p.Parent() {
			l.wanted[findingPlace{f.Definition, string(p)}] = true
		}
		l.wanted[findingPlace{f.Definition, ""}] = true
	}
	for _, part := range parts {
		if part.Kind == manifest.KindInstructions {
			g, _ := manifest.ParseGreeting(part.Raw)
			l.greetings[g.Instructions] = part.Digest
		}
	}
	l.search(jsontext.NewDecoder(bytes.NewBuffer(content)), "tools", 0)
	lines := make([]int, len(findings))
	for i, f := range findings {
		lines[i] = cmp.Or(l.lines[findingPlace{f.Definition, f.Pointer}], l.lines[findingPlace{f.Definition, ""}], 1)
	}
	return lines
}

// maxEnvelope is the depth of a definition in a response: result, list, item.
const maxEnvelope = 3

// search reads the next value, which stands under key, and looks for definitions in it.
func (l *locator) search(dec *jsontext.Decoder, key string, depth int) {
	kind := dec.PeekKind()
	switch {
	case kind == '"' && key == "instructions":
		if tok, err := dec.ReadToken(); err == nil {
			l.note(findingPlace{l.greetings[tok.String()], "/instructions"}, int(dec.InputOffset()))
		}
	case kind == '{' && depth > 0 && (key == "server" || key == "tools" || key == "prompts" || strings.HasPrefix(key, "resource")):
		raw, _ := dec.ReadValue()
		if digest := listedDigest(key, raw); l.wanted[findingPlace{digest, ""}] {
			start := int(dec.InputOffset()) - len(raw)
			l.within(jsontext.NewDecoder(bytes.NewBuffer(raw)), findingPlace{digest, ""}, start)
		}
	case (kind == '{' || kind == '[') && depth < maxEnvelope:
		eachMember(dec, func(name string) {
			if kind == '[' {
				name = key
			}
			l.search(dec, name, depth+1)
		})
	default:
		_ = dec.SkipValue()
	}
}

func listedDigest(key string, raw jsontext.Value) manifest.Digest {
	kind := manifest.Kind(strings.TrimSuffix(key, "s"))
	d, _ := manifest.ParseDefinition(kind, raw)
	return d.Digest
}

// within notes the lines of what is wanted in the next value. The decoder starts at base in the file.
func (l *locator) within(dec *jsontext.Decoder, at findingPlace, base int) {
	kind := dec.PeekKind()
	if !l.wanted[at] {
		_ = dec.SkipValue()
		return
	}
	rest := l.text[base+int(dec.InputOffset()):]
	l.note(at, len(l.text)-len(bytes.TrimLeft(rest, " \t\r\n:,")))
	if kind != '{' && kind != '[' {
		_ = dec.SkipValue()
		return
	}
	eachMember(dec, func(name string) {
		l.within(dec, findingPlace{at.definition, string(jsontext.Pointer(at.pointer).AppendToken(name))}, base)
	})
}

func (l *locator) note(at findingPlace, offset int) {
	l.line, l.offset = l.line+bytes.Count(l.text[l.offset:offset], []byte("\n")), offset
	if l.lines[at] == 0 {
		l.lines[at] = l.line
	}
}

// eachMember calls read, which must read one value, with each key or index of the next object or array.
// The text has been checked, so it has no errors.
func eachMember(dec *jsontext.Decoder, read func(name string)) {
	open, _ := dec.ReadToken()
	isObject := open.Kind() == '{'
	for i := 0; dec.PeekKind() != '}' && dec.PeekKind() != ']' && dec.PeekKind() != 0; i++ {
		name := strconv.Itoa(i)
		if isObject {
			tok, _ := dec.ReadToken()
			name = tok.String()
		}
		read(name)
	}
	_, _ = dec.ReadToken()
}
