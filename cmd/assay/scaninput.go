package main

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

// The limits on an array of tools, which may be a whole catalogue.
const (
	maxScanBytes = 64 << 20
	maxScanTools = 200_000
)

// A scanInput is one file that scan was given.
type scanInput struct {
	// text is the file as UTF-8.
	text  []byte
	parts []manifest.Definition
}

func readScanInput(path string, limits manifest.Limits) (scanInput, error) {
	wide := limits
	if limits.Bytes == (manifest.Limits{}).WithDefaults().Bytes {
		wide.Bytes = maxScanBytes
	}
	return parseDefinitions(path, wide, func(data []byte, _ manifest.Limits) (scanInput, error) { return parseScanInput(data, limits) })
}

func parseScanInput(data []byte, limits manifest.Limits) (in scanInput, err error) {
	if in.text = strictjson.Text(data); jsontext.Value(in.text).Kind() == '[' {
		in.parts, err = parseToolArray(in.text, limits)
		return in, err
	}
	if len(in.text) > limits.Bytes {
		return in, fmt.Errorf("it is %w of %d bytes", errTooLarge, limits.Bytes)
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
// a name may repeat, and there may be many more.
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
		if most := max(maxScanTools, limits.Definitions); len(tools) == most {
			return nil, fmt.Errorf("it has more than the limit of %d tools; scan it in parts", most)
		}
		if len(item) > limits.Bytes {
			return nil, fmt.Errorf("item %d is %w of %d bytes", len(tools)+1, errTooLarge, limits.Bytes)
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
