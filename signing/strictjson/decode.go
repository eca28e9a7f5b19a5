package strictjson

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// maxDecodeDepth bounds documents of a fixed shape, none of which comes near it.
const maxDecodeDepth = 64

// Decode checks data and fills into from it. Keys match exactly, and an unknown one is an error,
// so that a misspelt setting is never ignored.
func Decode[T any](data []byte, into *T) error {
	if err := Check(data, maxDecodeDepth); err != nil {
		return err
	}
	if jsontext.Value(data).Kind() == 'n' {
		return errors.New("line 1: null is not expected here")
	}
	err := unmarshal(data, into, json.RejectUnknownMembers(true))
	var bad *json.SemanticError
	if !errors.As(err, &bad) {
		return err
	}
	line := lineAt(data, bad.ByteOffset)
	switch {
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Errorf("line %d: unknown key %.80q; %s",
			line, bad.JSONPointer.LastToken(), Suggest(bad.JSONPointer.LastToken(), keysOf(bad.GoType)))
	case bad.Err != nil:
		return fmt.Errorf("line %d: %.80s: %w", line, bad.JSONPointer, bad.Err)
	}
	return fmt.Errorf("line %d: the value at %.80q has the wrong type",
		line, "/"+strings.TrimPrefix(string(bad.JSONPointer), "/"))
}

func keysOf(t reflect.Type) []string {
	var keys []string
	for _, field := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
			keys = append(keys, key)
		}
	}
	return keys
}

// A Member is one key of an object, and its value as it was spelled.
type Member struct {
	Key   string
	Value []byte
}

// Members splits an object, in order. It refuses a key that differs only in case from one of
// those that the caller reads, since a reader that ignores case would act on another value.
func Members(object []byte, read ...string) ([]Member, error) {
	dec := newDecoder(object)
	defer dec.release()
	if tok, err := dec.ReadToken(); err != nil || tok.Kind() != '{' {
		return nil, errors.New("not a JSON object")
	}
	var members []Member
	for dec.PeekKind() != '}' {
		tok, err := dec.ReadToken()
		if err != nil {
			return nil, syntaxError(object, err)
		}
		key := tok.String()
		if err := CheckCase(key, read); err != nil {
			return nil, err
		}
		value, err := dec.ReadValue()
		if err != nil {
			return nil, syntaxError(object, err)
		}
		end := int(dec.InputOffset())
		members = append(members, Member{Key: key, Value: object[end-len(value) : end : end]})
	}
	return members, nil
}

// CheckCase refuses a key that differs only in case from one of those that the caller reads.
func CheckCase(key string, read []string) error {
	for _, want := range read {
		if key != want && equalFold(key, want) {
			return fmt.Errorf("the key %q differs from %q only in case", key, want)
		}
	}
	return nil
}

// equalFold goes through upper case, so that U+017F and U+0131 fold as they do in other runtimes.
func equalFold(a, b string) bool {
	for _, r := range a {
		other, size := utf8.DecodeRuneInString(b)
		if size == 0 || unicode.ToLower(unicode.ToUpper(r)) != unicode.ToLower(unicode.ToUpper(other)) {
			return false
		}
		b = b[size:]
	}
	return b == ""
}

const (
	// maxDecodedBytes bounds the memory of the Go values from one document, apart from the text of its strings. The
	// three bytes "{}," can become a struct of several hundred bytes.
	maxDecodedBytes = 64 << 20
	// valueOverhead is counted for every value, so that the bound also limits the time.
	valueOverhead = 32
	// A document up to uncountedBytes cannot reach the bound, so its values are not counted.
	uncountedBytes = 128 << 10
)

// ErrTooManyValues is wrapped by the error for a document that would take far more memory than its size.
var ErrTooManyValues = fmt.Errorf("it has more values than fit the limit of %d bytes in memory", maxDecodedBytes)

// Unmarshal fills into from an untrusted answer, in bounded memory. Unlike [Decode], it ignores unknown keys, which a
// newer version may send, and does not look for duplicate keys.
func Unmarshal[T any](data []byte, into *T) error {
	return unmarshal(data, into, jsontext.AllowDuplicateNames(true))
}

func unmarshal[T any](data []byte, into *T, options ...json.Options) error {
	if len(data) > uncountedBytes {
		room := maxDecodedBytes
		count := func(_ *jsontext.Decoder, pointer any) error {
			room -= valueOverhead + int(reflect.TypeOf(pointer).Elem().Size())
			if room < 0 {
				return ErrTooManyValues
			}
			return errors.ErrUnsupported
		}
		options = append(options, json.WithUnmarshalers(json.UnmarshalFromFunc(count)))
	}
	err := json.Unmarshal(data, into, options...)
	if errors.Is(err, ErrTooManyValues) {
		return ErrTooManyValues
	}
	return err
}
