package diff

import (
	"fmt"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/assay-mcp/assay/verify/internal/words"
)

const (
	nonJoiner  = '\u200c'
	joiner     = '\u200d'
	textStyle  = '\ufe0e'
	emojiStyle = '\ufe0f'
	keycap     = '\u20e3'
)

// Visible converts untrusted text to one line that is safe for a terminal and hides nothing.
//
// Line breaks and tabs become \n, \r and \t. Other control characters, invisible characters and unusual spaces are
// written like <U+200B>, and a byte that is not UTF-8 like <0xFF>. A run of tag characters is followed by the text that
// it hides. Emoji are kept, and so are single joiners in scripts that use them. Applying Visible to its own result
// changes nothing.
func Visible(s string) string {
	var out strings.Builder
	out.Grow(len(s))
	// kept is the previous rune, or zero if that rune was escaped.
	var kept rune
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		before := kept
		kept = 0
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, "<0x%02X>", s[0])
		case r == '\n':
			out.WriteString(`\n`)
		case r == '\r':
			out.WriteString(`\r`)
		case r == '\t':
			out.WriteString(`\t`)
		case isTag(r):
			size = writeTags(&out, s)
		case invisible(r) && !isOrdinaryUse(before, r, s[size:]):
			fmt.Fprintf(&out, "<%U>", r)
		default:
			if r == '🏴' {
				size += words.FlagTagsLength(s[size:])
			}
			out.WriteString(s[:size])
			kept = r
		}
		s = s[size:]
	}
	return out.String()
}

func isTag(r rune) bool { return r >= words.TagBase+' ' && r <= words.TagBase+'~' }

// writeTags spells out the run of tag characters that s starts with, and returns its length in bytes.
func writeTags(out *strings.Builder, s string) int {
	run := s[:len(s)-len(strings.TrimLeftFunc(s, isTag))]
	hidden := strings.Map(func(r rune) rune { return r - words.TagBase }, run)
	fmt.Fprintf(out, "<%U", words.TagBase+rune(hidden[0]))
	if len(hidden) > 1 {
		fmt.Fprintf(out, " and %d more tags", len(hidden)-1)
	}
	fmt.Fprintf(out, ", hiding %q>", hidden)
	return len(run)
}

// invisible reports whether r may show as nothing, as a blank or as a box.
func invisible(r rune) bool {
	switch {
	case r < utf8.RuneSelf:
		return r < ' ' || r == 0x7f
	case isEmoji(r):
		return false
	case r == '\u2800', r == '\ufffc', r == '\U0001d159': // Symbols that are drawn blank.
		return true
	}
	return !unicode.IsPrint(r) || unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// isEmoji accepts whole Unicode blocks, so that it covers emoji that are newer than Go's tables.
func isEmoji(r rune) bool {
	return r >= 0x1f000 && r <= 0x1faff || r >= 0x2600 && r <= 0x27bf || r >= 0x2b05 && r <= 0x2b55 ||
		r >= 0x2194 && r <= 0x21aa || r >= 0x231a && r <= 0x23fa || r >= 0x25aa && r <= 0x25fe ||
		strings.ContainsRune("©®‼⁉™ℹⓂ⤴⤵〰〽㊗㊙", r)
}

// isOrdinaryUse reports whether the invisible r is part of an emoji or of a word's ordinary spelling.
func isOrdinaryUse(before, r rune, rest string) bool {
	after, _ := utf8.DecodeRuneInString(rest)
	joins := func(r rune) bool { return !invisible(r) && words.UsesJoiners(r) }
	switch r {
	case textStyle, emojiStyle:
		return isEmoji(before) || after == keycap && strings.ContainsRune("0123456789#*", before)
	case joiner:
		return (isEmoji(before) || before == emojiStyle) && isEmoji(after) || joins(before) && joins(after)
	case nonJoiner:
		return joins(before) && joins(after)
	}
	return false
}

// ShellWord quotes a word so that it is safe to paste into a shell. Versions and folder names can be chosen by an
// attacker.
func ShellWord(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-"
	if word != "" && strings.Trim(filepath.ToSlash(word), plain) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
