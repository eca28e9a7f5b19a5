// Package strictjson reads JSON so that no two readers can disagree about what it says.
//
// [Check] refuses what parsers resolve differently: duplicate keys, invalid UTF-8, unpaired surrogates and numbers
// outside the range of a double. [Decode] also fills a struct. Errors name the line, and are written for the person
// who has the file open. [Text] prepares a saved file of any format. The package is not supported API.
package strictjson

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// maxKeys bounds the keys of an object and of those around it, all of which are kept to find duplicates.
const maxKeys = 100_000

// The errors for input that is past a limit wrap one of these, and quote nothing of the input.
var (
	ErrTooDeep     = errors.New("nested deeper than the limit")
	ErrTooManyKeys = errors.New("an object has more than the limit")
)

// Check reports whether data is exactly one JSON value, nested at most maxDepth deep.
func Check(data []byte, maxDepth int) error { return Walk(data, maxDepth, "", nil) }

// Walk is [Check], and splits an object in the same pass. It calls visit, if that is not nil, with each
// member of the object (depth 1), and before that with the members of the member's own value (depth 2).
// If a member at depth 2 has the key deeper, its own members come before it (depth 3).
func Walk(data []byte, maxDepth int, deeper string, visit func(depth int, m Member)) error {
	if len(bytes.TrimSpace(data)) == 0 {
		return errors.New("not JSON: it is empty")
	}
	dec := newDecoder(data)
	defer dec.release()
	keys, outerKeys := 0, make([]int, 0, 32)
	// open has the key that was read last at depths 1 to 3, and the offset behind it.
	var open [4]struct {
		key string
		end int64
	}
	for {
		start := dec.InputOffset()
		tok, err := dec.ReadToken()
		if err != nil {
			return syntaxError(data, err)
		}
		if dec.StackDepth() > maxDepth {
			return fmt.Errorf("line %d: %w of %d", lineAt(data, dec.InputOffset()), ErrTooDeep, maxDepth)
		}
		switch tok.Kind() {
		case '{':
			outerKeys = append(outerKeys, keys)
		case '}':
			keys, outerKeys = outerKeys[len(outerKeys)-1], outerKeys[:len(outerKeys)-1]
		case '"':
			if kind, length := dec.StackIndex(dec.StackDepth()); kind == '{' && length%2 == 1 {
				keys++
				if keys > maxKeys {
					return fmt.Errorf("line %d: %w of %d keys", lineAt(data, dec.InputOffset()), ErrTooManyKeys, maxKeys)
				}
			}
		case '0':
			if mayOverflow(data[start:dec.InputOffset()]) {
				if _, err := strconv.ParseFloat(tok.String(), 64); err != nil {
					return fmt.Errorf("line %d: the number %.20s is too large for RFC 8785",
						lineAt(data, dec.InputOffset()), tok.String())
				}
			}
		}
		depth := dec.StackDepth()
		if depth == 0 {
			break
		}
		if visit == nil || depth >= len(open) || depth == 3 && open[2].key != deeper {
			continue
		}
		outer, _ := dec.StackIndex(1)
		parent, _ := dec.StackIndex(max(1, depth-1))
		switch kind, length := dec.StackIndex(depth); {
		case outer != '{' || parent != '{' || kind != '{' || length == 0:
		case length%2 == 1:
			open[depth].key, open[depth].end = tok.String(), dec.InputOffset()
		default:
			value := data[open[depth].end:dec.InputOffset():dec.InputOffset()]
			visit(depth, Member{Key: open[depth].key, Value: bytes.TrimLeft(value, ": \t\r\n")})
		}
	}
	if rest := bytes.TrimLeft(data[dec.InputOffset():], " \t\r\n"); len(rest) > 0 {
		if err := mergeMarker(data); err != nil {
			return err
		}
		return fmt.Errorf("line %d: not JSON: more text follows the first value",
			lineAt(data, int64(len(data)-len(rest))))
	}
	return nil
}

// A decoder is kept in a pool, because making a new one costs more than reading a small message.
type decoder struct {
	jsontext.Decoder
	input bytes.Buffer
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

func newDecoder(data []byte) *decoder {
	dec := decoders.Get().(*decoder)
	dec.reset(data)
	return dec
}

func (dec *decoder) reset(data []byte) {
	dec.input = *bytes.NewBuffer(data)
	dec.Reset(&dec.input)
}

func (dec *decoder) release() {
	dec.reset(nil)
	decoders.Put(dec)
}

// mayOverflow is false for a short number without an exponent, which need not be parsed. A double has up to 309
// digits.
func mayOverflow(number []byte) bool {
	return len(number) > 300 || slices.ContainsFunc(number, func(b byte) bool { return b == 'e' || b == 'E' })
}

func syntaxError(data []byte, err error) error {
	if start := data[:min(len(data), utf8.UTFMax)]; !bytes.Equal(Text(start), start) {
		return errors.New("not plain UTF-8: it starts with a byte-order mark, " +
			"as from an editor or a PowerShell redirect")
	}
	if err := CheckText(data); err != nil {
		return err
	}
	var syntax *jsontext.SyntacticError
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), !errors.As(err, &syntax):
		return fmt.Errorf("line %d: not JSON: it ends too early", lineAt(data, int64(len(data))))
	case errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("line %d: duplicate key %.80q",
			lineAt(data, syntax.ByteOffset), syntax.JSONPointer.LastToken())
	}
	rest := data[min(syntax.ByteOffset, int64(len(data))):]
	return fmt.Errorf("line %d: not JSON: %w", lineAt(data, syntax.ByteOffset), cmp.Or(commonMistake(rest), syntax.Err))
}

// commonMistake recognises a common mistake in the text at a syntax error, or returns nil.
func commonMistake(rest []byte) error {
	after, comma := bytes.CutPrefix(rest, []byte(","))
	after = bytes.TrimLeft(after, " \t\r\n")
	starts := func(s string) bool { return bytes.HasPrefix(after, []byte(s)) }
	switch {
	case comma && (starts("}") || starts("]")):
		return errors.New("a comma follows the last item; remove it")
	case starts("//"), starts("/*"):
		return errors.New("it has a comment; remove it")
	case starts("```"):
		return errors.New("it has a Markdown fence; remove it")
	case starts("\u00a0"):
		return errors.New("it has a no-break space, as text from a web page has; use plain spaces")
	}
	return nil
}

func mergeMarker(data []byte) error {
	line := 0
	for text := range bytes.Lines(data) {
		line++
		if bytes.HasPrefix(text, []byte("<<<<<<<")) || bytes.HasPrefix(text, []byte(">>>>>>>")) {
			return fmt.Errorf("line %d: unresolved merge conflict marker; resolve the conflict by keeping one side",
				line)
		}
	}
	return nil
}

func lineAt(data []byte, offset int64) int {
	return 1 + bytes.Count(data[:min(offset, int64(len(data)))], []byte("\n"))
}
