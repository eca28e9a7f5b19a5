package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

// MaxSmallFile bounds keys, trust files and server documents.
const MaxSmallFile = 1 << 20

var ErrTooLarge = errors.New("larger than the limit")

// ReadFile reads a file that the user named, or standard input for "-".
func ReadFile(path string, limit int) ([]byte, error) {
	f := os.Stdin
	var err error
	if path != "-" {
		if f, err = os.Open(path); err == nil {
			defer f.Close()
		}
	}
	var data []byte
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(f, int64(limit)+1))
	}
	var withPath *fs.PathError
	if errors.As(err, &withPath) {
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

// ReadToken reads a file that holds one secret.
func ReadToken(path string) (string, error) {
	return ParseFile(path, MaxSmallFile, func(data []byte) (string, error) {
		text := strictjson.Text(data)
		return strings.TrimSpace(string(text)), strictjson.CheckText(text)
	})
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

// ParseDefinitions is [parseFile] under the limit on a manifest.
func ParseDefinitions[T any](path string, limits manifest.Limits, parse func([]byte, manifest.Limits) (T, error)) (T, error) {
	value, err := ParseFile(path, limits.Bytes, func(data []byte) (T, error) { return parse(data, limits) })
	if errors.Is(err, ErrTooLarge) {
		err = WithHint(err, "--max-manifest-bytes raises the limit")
	}
	return value, err
}
