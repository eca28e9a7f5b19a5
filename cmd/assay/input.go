package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/capture"
)

// maxSmallFile bounds keys, trust files and server documents.
const maxSmallFile = 1 << 20

var errTooLarge = errors.New("larger than the limit")

// readFile reads a file that the user named, or standard input for "-".
func readFile(path string, limit int) ([]byte, error) {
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
		return nil, fmt.Errorf("%s is %w of %d bytes", path, errTooLarge, limit)
	}
	return data, nil
}

// readToken reads a file that holds one secret.
func readToken(path string) (string, error) {
	return parseFile(path, maxSmallFile, func(data []byte) (string, error) {
		text := strictjson.Text(data)
		return strings.TrimSpace(string(text)), strictjson.CheckText(text)
	})
}

// parseFile reads a file with parse, and names the file in any error.
func parseFile[T any](path string, limit int, parse func([]byte) (T, error)) (value T, err error) {
	data, err := readFile(path, limit)
	if err != nil {
		return value, err
	}
	if value, err = parse(data); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return value, err
}

// parseDefinitions is [parseFile] under the limit on a manifest.
func parseDefinitions[T any](path string, limits manifest.Limits, parse func([]byte, manifest.Limits) (T, error)) (T, error) {
	value, err := parseFile(path, limits.Bytes, func(data []byte) (T, error) { return parse(data, limits) })
	if errors.Is(err, errTooLarge) {
		err = hinted{err, "--max-manifest-bytes raises the limit"}
	}
	return value, err
}

// A document is a manifest, or only a listing if the file was a saved answer.
type document struct {
	manifest *manifest.Manifest
	listing  manifest.Listing
}

// parseDocument reads either kind of file for a look at its text, not for signing.
func parseDocument(data []byte, limits manifest.Limits) (d document, err error) {
	var head struct {
		MediaType string `json:"mediaType"`
	}
	data = strictjson.Text(data)
	if _ = strictjson.Unmarshal(data, &head); head.MediaType == "" {
		d.listing, err = capture.Read(data, limits)
	} else if d.manifest, err = manifest.Parse(data, limits); err == nil {
		d.listing = d.manifest.Contents().Listing
	}
	return d, err
}
