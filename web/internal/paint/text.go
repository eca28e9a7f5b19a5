// Package paint turns a publisher's text into HTML that hides nothing and runs nothing.
//
// [Text] paints one string and [Cards] whole definitions. This file alone makes a [template.HTML],
// and every byte that it did not write itself passes through [html.EscapeString].
package paint

import (
	"fmt"
	"html"
	"html/template"
	"strings"
	"unicode/utf8"

	"github.com/assay-mcp/assay/verify/diff"
)

// A style says what holds for one byte of a text.
type style uint8

const (
	added style = 1 << iota
	removed
	found
)

// maxMarks bounds the elements of a page. Past it text is spelled out without colour, never left out.
const maxMarks = 200_000

type painter struct{ marks int }

// Text paints a string, with invisible and confusable characters spelled out.
func Text(s string) template.HTML { return new(painter).paint(s, nil) }

// paint takes a style for each byte, or none.
func (p *painter) paint(s string, styles []style) template.HTML {
	var out strings.Builder
	latin := mostlyASCII(s)
	for start := 0; start < len(s); {
		end, now := len(s), style(0)
		if styles != nil {
			for end, now = start+1, styles[start]; end < len(s) && styles[end] == now; {
				end++
			}
		}
		before, after := now.tags()
		out.WriteString(before)
		p.write(&out, s, start, end, latin)
		out.WriteString(after)
		start = end
	}
	return template.HTML(out.String())
}

func (s style) tags() (before, after string) {
	if s&found != 0 {
		before, after = "<mark>", "</mark>"
	}
	switch {
	case s&added != 0:
		return "<ins>" + before, after + "</ins>"
	case s&removed != 0:
		return "<del>", "</del>"
	}
	return before, after
}

func (p *painter) write(out *strings.Builder, s string, start, end int, latin bool) {
	plain := start
	for i := start; i < end; {
		r, size := utf8.DecodeRuneInString(s[i:end])
		var class, label string
		if n := blanks(s[i:end]); n > 0 {
			if size = n; isPadding(s[i : i+n]) {
				class, label = "unseen", fmt.Sprintf("%d blanks", n)
			}
		} else if n := unseen(s, i, end); n > 0 {
			size, class, label = n, "unseen", diff.Visible(s[i:i+n])
		} else if confusable(s, i, latin) {
			class, label = "twin", fmt.Sprintf("%c<%U>", r, r)
		}
		if class != "" {
			out.WriteString(html.EscapeString(s[plain:i]))
			// Only the registry can make the element, so a publisher who types "<U+200B>" gets plain text.
			if p.marks++; p.marks <= maxMarks {
				fmt.Fprintf(out, `<span class="%s">%s</span>`, class, html.EscapeString(label))
			} else {
				out.WriteString(html.EscapeString(label))
			}
			plain = i + size
		}
		i += size
	}
	out.WriteString(html.EscapeString(s[plain:end]))
}
