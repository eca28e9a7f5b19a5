package strictjson

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	// maxDecodedBytes bounds the Go values that one document may fill, beside the text of its strings.
	// The three bytes of "{}," can stand for a struct of several hundred.
	maxDecodedBytes = 64 << 20
	// valueOverhead makes the bound one on time too.
	valueOverhead = 32
	// A document up to uncountedBytes cannot come near the bound, and is spared the counting.
	uncountedBytes = 128 << 10
)

// ErrTooManyValues is wrapped by the error for a document that would take far more memory than its size.
var ErrTooManyValues = fmt.Errorf("it has more values than fit the limit of %d bytes in memory", maxDecodedBytes)

// Unmarshal fills into from a stranger's answer, in bounded memory. Unlike [Decode] it ignores
// unknown keys, which a newer version may send, and so it does not remember keys to find duplicates.
func Unmarshal[T any](data []byte, into *T) error {
	return unmarshal(data, into, jsontext.AllowDuplicateNames(true))
}

func unmarshal[T any](data []byte, into *T, options ...json.Options) error {
	if len(data) > uncountedBytes {
		room := maxDecodedBytes
		options = append(options, json.WithUnmarshalers(json.UnmarshalFromFunc(func(_ *jsontext.Decoder, pointer any) error {
			if room -= valueOverhead + int(reflect.TypeOf(pointer).Elem().Size()); room < 0 {
				return ErrTooManyValues
			}
			return errors.ErrUnsupported
		})))
	}
	err := json.Unmarshal(data, into, options...)
	if errors.Is(err, ErrTooManyValues) {
		return ErrTooManyValues
	}
	return err
}
