package publisher

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/capture"
)

// readDefinitions is [cli.ParseFile] with the size limit of a manifest.
func readDefinitions[T any](
	path string, limits manifest.Limits, parse func([]byte, manifest.Limits) (T, error),
) (T, error) {
	value, err := cli.ParseFile(path, limits.Bytes, func(data []byte) (T, error) { return parse(data, limits) })
	if errors.Is(err, cli.ErrTooLarge) {
		err = cli.WithHint(err, "--max-manifest-bytes raises the limit")
	}
	return value, err
}

// A document is a manifest or a saved list. For a saved list, manifest is nil.
type document struct {
	manifest *manifest.Manifest
	listing  manifest.Listing
}

// parseDocument reads either kind of file. It may change the text encoding, so the result must not be signed.
func parseDocument(data []byte, limits manifest.Limits) (d document, err error) {
	var head struct {
		MediaType string `json:"mediaType"`
	}
	data = strictjson.Text(data)
	// The parsers below report invalid JSON.
	_ = strictjson.Unmarshal(data, &head)
	if head.MediaType == "" {
		d.listing, err = capture.Read(data, limits)
	} else if d.manifest, err = manifest.Parse(data, limits); err == nil {
		d.listing = d.manifest.Contents().Listing
	}
	return d, err
}

func (d document) parts() ([]manifest.Definition, error) {
	if d.manifest != nil {
		return d.manifest.Parts(), nil
	}
	return d.listing.Parts()
}

// loadDocument reads a file, or fetches a release if arg is NAME@VERSION and no file has that name.
func loadDocument(ctx context.Context, a *cli.App, arg string) (document, error) {
	ref, err := manifest.ParseRef(arg)
	_, statErr := os.Stat(arg)
	if err != nil || ref.Version == "" || !errors.Is(statErr, fs.ErrNotExist) || strings.HasSuffix(arg, ".json") {
		return readDefinitions(arg, a.Limits, parseDocument)
	}
	r, err := a.Resolve(ctx, ref)
	if err != nil {
		return document{}, err
	}
	return document{r.Manifest(), r.Manifest().Contents().Listing}, nil
}
