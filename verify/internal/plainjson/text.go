package plainjson

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"unicode/utf8"
)

// text reads a string, eight bytes at a time between those that need a look.
func (p *plain) text() bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	data := p.data
	for i := p.at + 1; i < len(data); {
		if len(data)-i >= 8 {
			// The lowest bit that is set marks the first control character, quote, backslash or byte beyond ASCII.
			w := binary.LittleEndian.Uint64(data[i:])
			stops := (w | (w - ' '*ones) | (w ^ '"'*ones - ones) | (w ^ '\\'*ones - ones)) & highs
			if stops == 0 {
				i += 8
				continue
			}
			i += bits.TrailingZeros64(stops) / 8
		}
		size := 1
		switch c := data[i]; {
		case c == '"':
			p.at = i + 1
			return true
		case c == '\\' && i+1 < len(data) && shortEscapes[data[i+1]]:
			size = 2
		case c == '\\':
			size = unicodeEscapeSize(data[i:])
		case c < ' ':
			return false
		case c >= utf8.RuneSelf:
			if _, size = utf8.DecodeRune(data[i:]); size == 1 {
				return false
			}
		}
		if size == 0 {
			return false
		}
		i += size
	}
	return false
}

var shortEscapes = [256]bool{'"': true, '\\': true, '/': true, 'b': true, 'f': true, 'n': true, 'r': true, 't': true}

// unicodeEscapeSize returns 0 for a wrong escape, and for one of a surrogate.
func unicodeEscapeSize(s []byte) int {
	notHex := func(c byte) bool { return c-'0' > 9 && c|0x20-'a' > 5 }
	if len(s) >= 6 && s[1] == 'u' && !slices.ContainsFunc(s[2:6], notHex) && (s[2]|0x20 != 'd' || s[3] < '8') {
		return 6
	}
	return 0
}
