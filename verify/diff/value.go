package diff

import (
	"bytes"
	"iter"
	"math"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// A value is JSON in a normal form, in which equal values have equal bytes: that of RFC 8785,
// except that numbers from 2^53 up keep all their digits. An absent value is nil.
type value []byte

// normalize returns raw in normal form. Input that is not JSON becomes a string, so that it is still compared and
// shown.
func normalize(raw []byte) value {
	out := jsontext.Value(bytes.Clone(raw))
	if out.IsValid() {
		out = respellNumbers(raw)
		if out.Format(jsontext.ReorderRawObjects(true), jsontext.PreserveRawStrings(false)) == nil {
			return value(out)
		}
	}
	quoted, _ := jsontext.AppendQuote(nil, raw)
	return quoted
}

func respellNumbers(raw []byte) []byte {
	out, copied := make([]byte, 0, len(raw)), 0
	dec := jsontext.NewDecoder(bytes.NewBuffer(raw))
	for {
		tok, err := dec.ReadToken()
		if err != nil {
			return append(out, raw[copied:]...)
		}
		if tok.Kind() == '0' {
			number, end := tok.String(), int(dec.InputOffset())
			out = append(append(out, raw[copied:end-len(number)]...), normalNumber(number)...)
			copied = end
		}
	}
}

func normalNumber(number string) string {
	f, err := strconv.ParseFloat(number, 64)
	switch {
	case err != nil:
		return number
	case f == 0:
		return "0"
	case math.Abs(f) < 1<<53:
		return jsontext.Float(f).String()
	}
	sign := ""
	if f < 0 {
		sign, number = "-", number[1:]
	}
	mantissa, exponent, _ := strings.Cut(strings.ToLower(number), "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	power, _ := strconv.Atoi(exponent)
	digits := strings.TrimLeft(whole+fraction, "0")
	width := len(digits) - len(fraction) + power
	digits = strings.TrimRight(digits, "0")
	// As in RFC 8785, an exponent keeps a short number such as 1e300 short.
	const maxZeros = 20
	if zeros := width - len(digits); zeros >= 0 && zeros <= maxZeros {
		return sign + digits + strings.Repeat("0", zeros)
	}
	return sign + strings.TrimSuffix(digits[:1]+"."+digits[1:], ".") + "e+" + strconv.Itoa(width-1)
}

func (v value) is(kind jsontext.Kind) bool { return jsontext.Value(v).Kind() == kind }

// text returns the contents of a JSON string.
func (v value) text() string {
	text, _ := jsontext.AppendUnquote(nil, v)
	return string(text)
}

// children yields an array's items, or an object's keys and values in turn.
func (v value) children() iter.Seq[value] {
	return func(yield func(value) bool) {
		dec := jsontext.NewDecoder(bytes.NewBuffer(v))
		if _, err := dec.ReadToken(); err != nil {
			return
		}
		for dec.PeekKind() != ']' && dec.PeekKind() != '}' {
			child, err := dec.ReadValue()
			end := int(dec.InputOffset())
			if err != nil || !yield(v[end-len(child):end:end]) {
				return
			}
		}
	}
}

func (v value) members() map[string]value {
	members := map[string]value{}
	var key value
	for child := range v.children() {
		if key == nil {
			key = child
		} else {
			members[key.text()], key = child, nil
		}
	}
	return members
}

// items returns an array's items as JSON, or false if there are more than [maxTokens].
func (v value) items() ([]string, bool) {
	var items []string
	for child := range v.children() {
		if len(items) == maxTokens {
			return nil, false
		}
		items = append(items, string(child))
	}
	return items, true
}
