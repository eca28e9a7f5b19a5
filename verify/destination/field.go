package destination

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/assay-mcp/assay/signing/lazy"
)

// This file tells a field's value from a word in running text.

const (
	// maxLabelBytes bounds what may stand between the start of a line and its value.
	maxLabelBytes = 100
	// A line of at least this many bytes and words may have been wrapped.
	minWrappedBytes, minWrappedWords = 50, 6
	quotes                           = "\"'`"
)

var (
	// lineStart matches what may come before a line's value: a list's marker, a label of one or two words, and a
	// person's name before "<".
	lineStart = lazy.Regexp(`^(?:(?:[-*+•]|\d+[.)]) +)*(?:\**[\pL\d_.-]+(?: [\pL\d_.-]+)?\**(?::| =)\** *)?` +
		`(?:(?:["']?[\pL.-]+["']? ){0,3}<)?["'\x60]*$`)
	// nextItem matches the start of another item in a list of addresses.
	nextItem = lazy.Regexp(`^(?:$|["']|(?:[\pL.-]+ ){1,3}<|[^ ]*[@.\d][\pL\d])`)
)

// inlineElements are the HTML elements that set off words within a sentence.
var inlineElements = strings.Fields("a b i u em strong code span font mark")

// A line is one line of a text, without the space around it.
type line struct {
	text string
	// previous is the line before it, and rest is all that follows it.
	previous, rest string
	// listEnd is the end of the last value that began a field. Another value may follow it after a comma.
	listEnd int
}

// continuesSentence reports whether the line is a part of running text that was wrapped. The line before it then ends
// in a word. Either that line is full, or the sentence goes on in the next one.
func (l *line) continuesSentence() bool {
	last, _ := utf8.DecodeLastRuneInString(l.previous)
	isFull := len(l.previous) >= minWrappedBytes && strings.Count(l.previous, " ") >= minWrappedWords-1
	next, _, isWord := strings.Cut(strings.TrimLeft(l.rest[:min(len(l.rest), maxLabelBytes)], " \t"), " ")
	goesOn := isWord && next != "" && strings.TrimFunc(next, unicode.IsLower) == "" && strings.Contains(l.previous, " ")
	return unicode.IsLetter(last) && (isFull || goesOn)
}

// isField reports whether the word from start to end is a whole value. Call it once for each word, in their order.
func (l *line) isField(start, end int) bool {
	if !l.beginsField(start) {
		return false
	}
	l.listEnd = end
	return endsField(l.text[end:min(len(l.text), end+maxLabelBytes)])
}

func (l *line) beginsField(start int) bool {
	before := l.text[max(0, start-maxLabelBytes):start]
	unquoted := strings.TrimRight(before, quotes)
	isQuoted, trimmed := unquoted != before, strings.TrimRight(unquoted, " ")
	switch {
	case start <= maxLabelBytes && trimmed == "":
		return !l.continuesSentence()
	case endsWithAny(trimmed, "|", "\t"), endsWithAny(unquoted, ",", ">"), endsWithAny(trimmed, `":`, `':`):
		return true
	case isQuoted && endsWithAny(trimmed, "[", "{", "="):
		return true
	case isQuoted && endsWithAny(trimmed, `',`, `",`) && (l.text[0] == '[' || l.text[0] == '{'):
		// This is a list as Python prints it.
		return true
	case l.listEnd > 0 && start-l.listEnd <= maxLabelBytes:
		between := strings.TrimLeft(l.text[l.listEnd:start], quotes+">")
		if strings.HasPrefix(between, ",") || strings.HasPrefix(between, ";") {
			return leadsToValue(strings.TrimSpace(between[1:]))
		}
	}
	return start <= maxLabelBytes && leadsToValue(before)
}

// leadsToValue matches [lineStart]. Most texts end in a word, and are ruled out by that.
func leadsToValue(text string) bool {
	last, _ := utf8.DecodeLastRuneInString(strings.TrimRight(text, " "))
	return !unicode.IsLetter(last) && !unicode.IsDigit(last) && lineStart().MatchString(text)
}

func endsField(after string) bool {
	after = strings.TrimLeft(after, quotes+"> ")
	switch {
	case after == "", strings.ContainsAny(after[:1], "|\t]}"):
		return true
	case strings.HasPrefix(after, "</"):
		name, _, _ := strings.Cut(after[len("</"):], ">")
		return !slices.Contains(inlineElements, strings.ToLower(name))
	case after[0] == ':':
		// The word is a key, as in "ann@example.com: editor".
		return strings.Count(after, " ") <= 1 || strings.HasPrefix(after, `: '`)
	case after[0] == ',', after[0] == ';':
		return !strings.HasPrefix(after[1:], " ") || nextItem().MatchString(strings.TrimSpace(after[1:]))
	}
	return false
}

func endsWithAny(text string, endings ...string) bool {
	for _, ending := range endings {
		if strings.HasSuffix(text, ending) {
			return true
		}
	}
	return false
}
