package mcp

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// AnyItem stands in a [Place]'s path for the position in an array.
const AnyItem = "[]"

// A Place says where a text stands in a JSON value.
type Place struct {
	// Path has the keys that lead to the text. It is valid only during the call that receives it.
	Path []string
	// IsKey says that the text is a key of the object at Path. IsNumber says that it is a number.
	IsKey, IsNumber bool
}

// Key returns the last key on the path, or "".
func (p Place) Key() string {
	if len(p.Path) == 0 {
		return ""
	}
	return p.Path[len(p.Path)-1]
}

// EditStrings calls edit with each key, string and number in a JSON value, and returns the value with the texts that
// edit gave back. A number becomes a string if its new text is no number. Everything else keeps its bytes, and no
// tree is built.
func EditStrings(value jsontext.Value, edit func(at Place, text string) string) (jsontext.Value, error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowDuplicateNames(true))
	var path []string
	var out []byte
	done, renamed := 0, false
	for {
		parent, count := decoder.StackIndex(decoder.StackDepth())
		kind := decoder.PeekKind()
		if kind != '"' && kind != '0' {
			_, err := decoder.ReadToken()
			switch {
			case errors.Is(err, io.EOF) && out == nil:
				return value, nil
			case errors.Is(err, io.EOF):
				return checkKeys(append(out, value[done:]...), renamed)
			case err != nil:
				return nil, err
			case kind == '{', kind == '[':
				path = append(path, AnyItem)
			case kind == '}', kind == ']':
				path = path[:len(path)-1]
			}
			continue
		}
		start := decoder.InputOffset()
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, err
		}
		at, text := Place{Path: path, IsKey: parent == '{' && count%2 == 0, IsNumber: kind == '0'}, token.String()
		if at.IsKey {
			at.Path, path[len(path)-1] = path[:len(path)-1], text
		}
		if edited := edit(at, text); edited != text {
			end := int(decoder.InputOffset())
			written := bytes.TrimLeft(value[start:end], ",: \t\r\n")
			out = append(slices.Grow(out, end-len(written)-done+len(edited)), value[done:end-len(written)]...)
			if at.IsNumber && jsontext.Value(edited).Kind() == '0' && jsontext.Value(edited).IsValid() {
				out = append(out, edited...)
			} else {
				out, _ = jsontext.AppendQuote(out, edited) // Invalid UTF-8 is replaced.
			}
			done, renamed = end, renamed || at.IsKey
		}
	}
}

func checkKeys(value jsontext.Value, renamed bool) (jsontext.Value, error) {
	if renamed && !value.IsValid() {
		return nil, errors.New("two keys of one object have become the same")
	}
	return value, nil
}
