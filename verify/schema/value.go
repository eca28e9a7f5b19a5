package schema

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"strconv"

	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// maxValues bounds the memory that a parsed value takes, which is many times that of its text.
const maxValues = 1_000_000

// Parse returns a JSON value as nil, bool, string, int64, float64, []any or map[string]any.
// A whole number that fits is an int64, however it was spelled.
func Parse(data []byte) (any, error) {
	p := parser{dec: jsontext.NewDecoder(bytes.NewBuffer(data))}
	v, err := p.value()
	if _, end := p.dec.ReadToken(); err == nil && !errors.Is(end, io.EOF) {
		err = errors.New("more follows the value")
	}
	return v, err
}

// parseMembers is [Parse] for an object that has been checked and split. A string in it becomes a [*lazyString].
func parseMembers(members []mcp.Member) (object map[string]any, err error) {
	object = make(map[string]any, len(members))
	p := parser{values: len(members)}
	for _, m := range members {
		if jsontext.Value(m.Value).Kind() == '"' {
			object[m.Key] = &lazyString{quoted: m.Value}
			continue
		}
		if p.dec == nil {
			p.dec = new(jsontext.Decoder)
		}
		p.dec.Reset(bytes.NewBuffer(m.Value))
		if object[m.Key], err = p.value(); err != nil {
			return nil, err
		}
	}
	return object, nil
}

// A lazyString is unquoted only if a keyword reads it. Most schemas ask only for the type of a long text.
type lazyString struct {
	quoted jsontext.Value
	value  string
}

func (t *lazyString) String() string {
	if t.quoted != nil {
		t.value, t.quoted = mcp.String(t.quoted), nil
	}
	return t.value
}

// lengthRange returns the fewest and the most characters that t can have, without reading it.
func (t *lazyString) lengthRange() (fewest, most int64) {
	const longestSpelling = len(`\ud83d\ude00`)
	size := len(t.value)
	if t.quoted != nil {
		size = len(bytes.TrimSpace(t.quoted)) - len(`""`)
	}
	return int64(size / longestSpelling), int64(size)
}

// MarshalText gives an object that holds t the same canonical form as one that holds the string.
func (t *lazyString) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

type parser struct {
	dec    *jsontext.Decoder
	values int
}

func (p *parser) value() (any, error) {
	p.values++
	if p.values > maxValues {
		return nil, fmt.Errorf("more than the limit of %d values", maxValues)
	}
	tok, err := p.dec.ReadToken()
	if err != nil {
		return nil, err
	}
	switch tok.Kind() {
	case '{':
		object := map[string]any{}
		for p.dec.PeekKind() != '}' {
			if tok, err = p.dec.ReadToken(); err != nil {
				return nil, err
			}
			key := tok.String()
			if object[key], err = p.value(); err != nil {
				return nil, err
			}
		}
		_, err = p.dec.ReadToken()
		return object, err
	case '[':
		array := []any{}
		for p.dec.PeekKind() != ']' {
			item, err := p.value()
			if err != nil {
				return nil, err
			}
			array = append(array, item)
		}
		_, err = p.dec.ReadToken()
		return array, err
	case '"':
		return tok.String(), nil
	case '0':
		return number(tok.String())
	case 't', 'f':
		return tok.Bool(), nil
	}
	return nil, nil
}

func number(digits string) (any, error) {
	if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
		return n, nil
	}
	f, err := strconv.ParseFloat(digits, 64)
	if err != nil {
		return nil, errors.New("a number is too large")
	}
	if f == math.Trunc(f) && math.Abs(f) < 1<<63 {
		return int64(f), nil
	}
	return f, nil
}

func typeOf(v any) string {
	switch v := v.(type) {
	case bool:
		return "boolean"
	case string, *lazyString:
		return "string"
	case int64:
		return "integer"
	case float64:
		if v == math.Trunc(v) {
			return "integer"
		}
		return "number"
	case []any:
		return "array"
	case map[string]any:
		return "object"
	}
	return "null"
}

func isNumber(v any) bool { t := typeOf(v); return t == "integer" || t == "number" }

// compare orders two numbers.
func compare(a, b any) int {
	x, wholeA := a.(int64)
	if y, wholeB := b.(int64); wholeA && wholeB {
		return cmp.Compare(x, y)
	}
	return decimal(a).Cmp(decimal(b))
}

// decimal returns a number as an exact decimal fraction, so that 0.3 is a multiple of 0.1.
func decimal(v any) *big.Rat {
	r, _ := new(big.Rat).SetString(fmt.Sprint(v))
	return r
}

// canonical returns a text that is the same for two values only if they are equal.
func canonical(v any) string {
	if s, ok := v.(string); ok {
		return `"` + s
	}
	encoded, _ := json.Marshal(v, json.Deterministic(true))
	return string(encoded)
}
