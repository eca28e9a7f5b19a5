// Package plainjson is a quick way to accept the JSON that nearly every message is.
//
// It reads each byte, and accepts only what package strictjson does. It gives up on anything odd,
// whether right or wrong: the caller then leaves the verdict, and its wording, to that package.
package plainjson

import (
	"bytes"
	"slices"
	"unicode/utf8"
)

// What is odd: deeper nesting, more keys in one object, a longer number, or more items in all.
// So are exponents, escaped surrogates, and keys that are not unescaped ASCII.
const maxDepth, maxKeys, maxDigits, maxItems = 64, 32, 100, 10_000

type plain struct {
	data      []byte
	at, items int
	leaf      func([]byte) any
}

// Members calls visit with each member of an object. Before one that is an object itself, it calls
// inner, unless that is nil, with that one's members. If it reports false, what was visited means nothing.
func Members(object []byte, visit, inner func(key, value []byte) bool) bool {
	p := plain{data: object}
	return p.peek() == '{' && p.members(1, visit, inner) && p.ended()
}

func (p *plain) members(depth int, visit, inner func(key, value []byte) bool) bool {
	return p.object(func(key []byte) (ok bool) {
		c := p.peek()
		start := p.at
		if c == '{' && inner != nil {
			ok = p.members(depth+1, inner, nil)
		} else {
			ok = p.value(depth)
		}
		return ok && visit(key, p.data[start:p.at:p.at])
	})
}

// String returns the text of a JSON string that has no escape.
func String(value []byte) (string, bool) {
	p := plain{data: value}
	if len(value) == 0 || value[0] != '"' || bytes.IndexByte(value, '\\') >= 0 || !p.text() || p.at != len(value) {
		return "", false
	}
	return string(value[1 : len(value)-1]), true
}

func (p *plain) ended() bool { return p.peek() == 0 && p.at == len(p.data) }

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
	case depth >= maxDepth:
		return false
	case c == '{':
		return p.object(func([]byte) bool { return p.value(depth + 1) })
	case c == '[':
		return p.array(func() bool { return p.value(depth + 1) })
	}
	return p.word("true") || p.word("false") || p.word("null") || p.number()
}

// array and object leave the reading of each value to their argument.
func (p *plain) array(read func() bool) bool {
	p.at++
	for first := true; !p.take(']'); first = false {
		if p.items++; p.items > maxItems || !first && !p.take(',') || !read() {
			return false
		}
	}
	return true
}

func (p *plain) object(read func(key []byte) bool) bool {
	keys := make([][]byte, 0, maxKeys)
	for p.at++; !p.take('}'); {
		if p.items++; p.items > maxItems || len(keys) == maxKeys || len(keys) > 0 && !p.take(',') || !p.take('"') {
			return false
		}
		start := p.at
		for p.at < len(p.data) && p.data[p.at] >= ' ' && p.data[p.at] < utf8.RuneSelf && p.data[p.at] != '"' && p.data[p.at] != '\\' {
			p.at++
		}
		key := p.data[start:p.at]
		if !p.word(`"`) || !p.take(':') || slices.ContainsFunc(keys, func(k []byte) bool { return bytes.Equal(k, key) }) || !read(key) {
			return false
		}
		keys = append(keys, key)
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
		return p.at > start && p.at-start <= maxDigits
	}
	p.word("-")
	return (p.word("0") || digits()) && (!p.word(".") || digits())
}
