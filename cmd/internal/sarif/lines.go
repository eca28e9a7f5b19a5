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

// A place is a JSON pointer within a definition.
type place struct {
	definition manifest.Digest
	pointer    string
}

// A locator finds the lines of findings. Definitions are sorted and compacted when they are parsed,
// so it reads the file again and recognises them by their digests.
type locator struct {
	text []byte
	// wanted has the places to find, and all their ancestors.
	wanted    map[place]bool
	lines     map[place]int
	greetings map[string]manifest.Digest
	// line is the line that contains offset. Both only go forward, so the file's lines are counted once.
	line, offset int
}

// findingLines returns the line of each finding. Of several equal definitions it takes the first.
func findingLines(text []byte, parts []manifest.Definition, findings []scan.Finding) (lines []int) {
	if len(findings) == 0 {
		return nil
	}
	l := locator{text, map[place]bool{}, map[place]int{}, map[string]manifest.Digest{}, 1, 0}
	for _, f := range findings {
		for p := jsontext.Pointer(f.Pointer); p != ""; p = p.Parent() {
			l.wanted[place{f.Definition, string(p)}] = true
		}
		l.wanted[place{f.Definition, ""}] = true
	}
	for _, part := range parts {
		if part.Kind == manifest.KindInstructions {
			g, _ := manifest.ParseGreeting(part.Raw)
			l.greetings[g.Instructions] = part.Digest
		}
	}
	l.findDefinitions(jsontext.NewDecoder(bytes.NewBuffer(text)), "tools", 0)
	for _, f := range findings {
		lines = append(lines, cmp.Or(l.lines[place{f.Definition, f.Pointer}], l.lines[place{f.Definition, ""}], 1))
	}
	return lines
}

// definitionDepth is the depth of a definition in a response: result, list, item.
const definitionDepth = 3

// findDefinitions reads the next value, which belongs to key, and looks for definitions in it.
func (l *locator) findDefinitions(dec *jsontext.Decoder, key string, depth int) {
	kind := dec.PeekKind()
	holdsDefinitions := key == "server" || key == "tools" || key == "prompts" || strings.HasPrefix(key, "resource")
	switch {
	case kind == '"' && key == "instructions":
		if tok, err := dec.ReadToken(); err == nil {
			l.record(place{l.greetings[tok.String()], "/instructions"}, int(dec.InputOffset()))
		}
	case kind == '{' && depth > 0 && holdsDefinitions:
		raw, _ := dec.ReadValue()
		d, _ := manifest.ParseDefinition(manifest.Kind(strings.TrimSuffix(key, "s")), raw)
		if at := (place{d.Digest, ""}); l.wanted[at] {
			l.findPointers(jsontext.NewDecoder(bytes.NewBuffer(raw)), at, int(dec.InputOffset())-len(raw))
		}
	case (kind == '{' || kind == '[') && depth < definitionDepth:
		eachMember(dec, func(name string) {
			if kind == '[' {
				name = key
			}
			l.findDefinitions(dec, name, depth+1)
		})
	default:
		_ = dec.SkipValue()
	}
}

// findPointers records the lines of the wanted places in the next value. The decoder starts at base in the file.
func (l *locator) findPointers(dec *jsontext.Decoder, at place, base int) {
	kind := dec.PeekKind()
	if l.wanted[at] {
		rest := l.text[base+int(dec.InputOffset()):]
		l.record(at, len(l.text)-len(bytes.TrimLeft(rest, " \t\r\n:,")))
	}
	if !l.wanted[at] || kind != '{' && kind != '[' {
		_ = dec.SkipValue()
		return
	}
	eachMember(dec, func(name string) {
		l.findPointers(dec, place{at.definition, string(jsontext.Pointer(at.pointer).AppendToken(name))}, base)
	})
}

func (l *locator) record(at place, offset int) {
	l.line += bytes.Count(l.text[l.offset:offset], []byte("\n"))
	l.offset = offset
	l.lines[at] = cmp.Or(l.lines[at], l.line)
}

// eachMember calls read, which must read one value, with each key or index of the next object or array.
// The text is known to be valid JSON.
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
