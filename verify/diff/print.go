package diff

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	// context is how many unchanged characters stay on each side of a change.
	context = 60
	// minFold is the shortest unchanged text that is replaced by a note.
	minFold = 40
	// maxSpaces is the longest run of spaces that is printed. A longer run could push text out of sight, or to the
	// start of the next row, where it would look like a heading.
	maxSpaces = 8
)

// String returns a heading and one indented line for each field, without a final newline:
//
//	changed tool "add"
//	  /description: "Adds [-two-]{+three+} numbers."
//	  /inputSchema/required: ["a","b"{+,"c"+}]
//
// Long unchanged text is folded into [= 120 unchanged characters =]; changed text is never cut.
// Where a definition's own text would read as one of these markers, its bracket is spelled out.
func (c Change) String() string {
	var out strings.Builder
	out.WriteString(show(string(c.Op)+" "+string(c.Kind), true))
	if c.Name != "" {
		out.WriteString(` "` + show(c.Name, true) + `"`)
	}
	for _, f := range c.Fields {
		out.WriteString("\n  " + show(cmp.Or(f.Pointer, "(all)"), true) + ": ")
		f.write(&out)
	}
	return out.String()
}

func (f Field) write(out *strings.Builder) {
	if len(f.Words) == 0 {
		writeValue(out, Removed, f.Old)
		writeValue(out, Added, f.New)
		return
	}
	text := value(f.New).is('"')
	if text {
		out.WriteByte('"')
		defer out.WriteByte('"')
	}
	for i, w := range f.Words {
		switch {
		case w.Op == "":
			out.WriteString(fold(w.Text, text, i > 0, i < len(f.Words)-1))
		case strings.Trim(w.Text, " ") == "":
			out.WriteString(mark(w.Op, spaces(len(w.Text))))
		default:
			out.WriteString(mark(w.Op, show(w.Text, text)))
		}
	}
}

func writeValue(out *strings.Builder, op Op, raw []byte) {
	if len(raw) == 0 {
		return
	}
	// A Change that has been through an encoder may be indented, or escaped for HTML.
	if v := normalize(raw); v.is('"') {
		out.WriteString(mark(op, `"`+show(v.text(), true)+`"`))
	} else {
		out.WriteString(mark(op, show(string(v), false)))
	}
}

// mark puts the markers for op around text. It escapes a bracket at either end of the text that would form another
// marker with the sign.
func mark(op Op, shown string) string {
	left, sign, right := "{", "+", "}"
	if op == Removed {
		left, sign, right = "[", "-", "]"
	}
	if rest, ok := strings.CutPrefix(shown, right); ok {
		shown = fmt.Sprintf("<%U>%s", right[0], rest)
	}
	if rest, ok := strings.CutSuffix(shown, left); ok {
		shown = fmt.Sprintf("%s<%U>", rest, left[0])
	}
	return left + sign + shown + sign + right
}

// fold shortens an unchanged run, and keeps the ends that are next to a change.
func fold(s string, text, keepStart, keepEnd bool) string {
	start, end := 0, len(s)
	for n := 0; keepStart && n < context; n++ {
		_, size := utf8.DecodeRuneInString(s[start:])
		start += size
	}
	for n := 0; keepEnd && n < context; n++ {
		_, size := utf8.DecodeLastRuneInString(s[:end])
		end -= size
	}
	folded := utf8.RuneCountInString(s[start:max(start, end)])
	if folded < minFold {
		return show(s, text)
	}
	return fmt.Sprintf("%s[= %d unchanged characters =]%s", show(s[:start], text), folded, show(s[end:], text))
}

var (
	// Visible does not escape text that already looks like its own notation. A diff must, or a change from one to the
	// other would not show.
	notation = strings.NewReplacer("<U+", "<U+003C>U+")
	escapes  = strings.NewReplacer(`\n`, `\\n`, `\r`, `\\r`, `\t`, `\\t`)
	opening  = strings.NewReplacer("[-", "<U+005B>-", "{+", "<U+007B>+", "[=", "<U+005B>=")
	closing  = strings.NewReplacer("-]", "-<U+005D>", "+}", "+<U+007D>")
)

// show escapes untrusted text for printing. If text is false, s is JSON, whose backslashes are already escaped.
func show(s string, text bool) string {
	if text {
		s = escapes.Replace(s)
	}
	// Markers are escaped after Visible has run, because Visible reveals the text that tag characters hide.
	s = closing.Replace(opening.Replace(Visible(notation.Replace(s))))
	var out strings.Builder
	for tooLong := strings.Repeat(" ", maxSpaces+1); ; {
		i := strings.Index(s, tooLong)
		if i < 0 {
			return out.String() + s
		}
		rest := strings.TrimLeft(s[i:], " ")
		out.WriteString(s[:i] + spaces(len(s)-i-len(rest)))
		s = rest
	}
}

func spaces(n int) string {
	if n == 1 {
		return "<U+0020>"
	}
	return fmt.Sprintf("<U+0020 x%d>", n)
}
