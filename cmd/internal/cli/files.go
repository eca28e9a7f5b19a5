package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// MaxSmallFile limits the size of keys, trust files and server documents.
const MaxSmallFile = 1 << 20

// ErrTooLarge is wrapped by the error for a file that exceeds its limit.
var ErrTooLarge = errors.New("larger than the limit")

// ReadFile reads a file that the user named, or standard input for "-".
func ReadFile(path string, limit int) (data []byte, err error) {
	f := os.Stdin
	if path != "-" {
		if f, err = os.Open(path); err == nil {
			defer f.Close()
		}
	}
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(f, int64(limit)+1))
	}
	if withPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = withPath.Err
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", path, err)
	}
	if len(data) > limit {
		return nil, fmt.Errorf("%s is %w of %d bytes", path, ErrTooLarge, limit)
	}
	return data, nil
}

// ParseFile reads a file with parse, and names the file in any error.
func ParseFile[T any](path string, limit int, parse func([]byte) (T, error)) (value T, err error) {
	data, err := ReadFile(path, limit)
	if err != nil {
		return value, err
	}
	if value, err = parse(data); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return value, err
}

// ReadToken reads a file that holds one secret.
func ReadToken(path string) (string, error) {
	return ParseFile(path, MaxSmallFile, func(data []byte) (string, error) {
		text := strictjson.Text(data)
		return strings.TrimSpace(string(text)), strictjson.CheckText(text)
	})
}

// WriteFile replaces a file in one step, so a crash leaves either the old or the new contents.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	if err := atomicwriter.WriteFile(path, data, mode); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

// SameFile reports whether two paths lead to the same existing file.
func SameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
