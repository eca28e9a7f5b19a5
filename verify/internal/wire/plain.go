package wire

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
	"unicode/utf8"
)

// A plain reader is a quick way to accept the JSON that nearly every message is. It reads each byte,
// and accepts only what package strictjson does. It gives up on anything odd, whether right or
// wrong, and leaves the verdict and its wording to that package.
type plain struct {
	data []byte
	at   int
}

// What is odd: deeper nesting, more keys in one object, or a longer number.
const plainDepth, plainKeys, plainDigits = 64, 32, 100

// plainMembers calls visit with each member of an object, whose key is unescaped ASCII.
// If it reports false, what was visited means nothing.
func plainMembers(object []byte, visit func(key, value []byte) bool) bool {
	p := plain{data: object}
	return p.peek() == '{' && p.object(0, visit) && p.peek() == 0 && p.at == len(object)
}

// peek skips white space, and returns 0 at the end.
func (p *plain) peek() byte {
	for ; p.at < len(p.data); p.at++ {
		if c := p.data[p.at]; c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (p *plain) take(c byte) bool {
	if p.peek() != c {
		return false
	}
	p.at++
	return true
}

func (p *plain) value(depth int) bool {
	switch c := p.peek(); {
	case c == '"':
		return p.text()
	case depth >= plainDepth:
		return false
	case c == '{':
		return p.object(depth, nil)
	case p.take('['):
		for first := true; !p.take(']'); first = false {
			if !first && !p.take(',') || !p.value(depth+1) {
				return false
			}
		}
		return true
	}
	return p.word("true") || p.word("false") || p.word("null") || p.number()
}

func (p *plain) object(depth int, visit func(key, value []byte) bool) bool {
	keys := make([][]byte, 0, plainKeys)
	for p.at++; !p.take('}'); {
		if len(keys) == plainKeys || len(keys) > 0 && !p.take(',') || !p.take('"') {
			return false
		}
		start := p.at
		for p.at < len(p.data) && p.data[p.at] >= ' ' && p.data[p.at] < utf8.RuneSelf && p.data[p.at] != '"' && p.data[p.at] != '\\' {
			p.at++
		}
		key := p.data[start:p.at]
		if !p.word(`"`) || !p.take(':') || slices.ContainsFunc(keys, func(k []byte) bool { return bytes.Equal(k, key) }) {
			return false
		}
		keys = append(keys, key)
		p.peek()
		start = p.at
		if !p.value(depth+1) || visit != nil && !visit(key, p.data[start:p.at:p.at]) {
			return false
		}
	}
	return true
}

func (p *plain) word(w string) bool {
	found := len(p.data)-p.at >= len(w) && string(p.data[p.at:p.at+len(w)]) == w
	if found {
		p.at += len(w)
	}
	return found
}

// number takes none with an exponent, which might be out of range. The "e" then ends the reading.
func (p *plain) number() bool {
	digits := func() bool {
		start := p.at
		for p.at < len(p.data) && p.data[p.at]-'0' <= 9 {
			p.at++
		}
		return p.at > start && p.at-start <= plainDigits
	}
	p.word("-")
	return (p.word("0") || digits()) && (!p.word(".") || digits())
}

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
		case c == '\\':
			size = escapeSize(data[i:])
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

// escapeSize returns 0 for a wrong escape, and for one of a surrogate.
func escapeSize(s []byte) int {
	if len(s) < 2 {
		return 0
	}
	switch s[1] {
	case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		return 2
	case 'u':
		notHex := func(c byte) bool { return c-'0' > 9 && c|0x20-'a' > 5 }
		if len(s) >= 6 && !slices.ContainsFunc(s[2:6], notHex) && (s[2]|0x20 != 'd' || s[3] < '8') {
			return 6
		}
	}
	return 0
}
