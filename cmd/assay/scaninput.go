package main

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

// maxScanBytes is the default limit for scan, whose input may be a whole catalogue.
const maxScanBytes = 64 << 20

// A scanInput is one file that scan was given.
type scanInput struct {
	// text is the file as UTF-8.
	text  []byte
	parts []manifest.Definition
}

func parseScanInput(data []byte, limits manifest.Limits) (in scanInput, err error) {
	if in.text = strictjson.Text(data); jsontext.Value(in.text).Kind() == '[' {
		in.parts, err = parseToolArray(in.text, limits)
		return in, err
	}
	d, err := parseDocument(in.text, limits)
	if err == nil {
		in.parts, err = d.parts()
	}
	return in, err
}

func (d document) parts() ([]manifest.Definition, error) {
	if d.manifest != nil {
		return d.manifest.Parts(), nil
	}
	return d.listing.Parts()
}

// parseToolArray reads tools that may come from many servers. They need not make one manifest, so
// a name may repeat, and only the file's size bounds their number.
func parseToolArray(text []byte, limits manifest.Limits) ([]manifest.Definition, error) {
	if err := strictjson.Check(text, limits.Depth); err != nil {
		return nil, err
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(text))
	if _, err := dec.ReadToken(); err != nil {
		return nil, err
	}
	var tools []manifest.Definition
	for dec.PeekKind() != ']' {
		item, err := dec.ReadValue()
		if err != nil {
			return nil, err
		}
		tool, err := manifest.ParseDefinition(manifest.KindTool, item)
		if err != nil {
			line := 1 + bytes.Count(text[:int(dec.InputOffset())-len(item)], []byte("\n"))
			return nil, fmt.Errorf("line %d: item %d: %w", line, len(tools)+1, err)
		}
		tools = append(tools, tool)
	}
	return tools, nil
}
