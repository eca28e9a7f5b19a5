package publisher

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/sarif"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/scan"
)

// These are the limits on an array of tools, which may hold a whole catalog.
const (
	maxScanBytes = 64 << 20
	maxScanTools = 200_000
)

func scanCommand(a *cli.App) *cobra.Command {
	var format string
	cmd := cli.Command("scan FILE…", cli.Args(1, cli.Many), `Look for hidden text and injected instructions

A FILE is a manifest, a saved list, or an array of tools from any number of
servers. An array may be up to 64 MiB, unless you change --max-manifest-bytes.
The exit status is 1 if a finding has medium severity or higher.`)
	cmd.RunE = func(cmd *cobra.Command, files []string) error {
		if (format == "text" || format == "sarif") && a.Out.JSON && cmd.Flags().Changed("json") {
			return cli.UsageError(cmd, "--json and --format %s contradict each other", format)
		}
		if err := a.Out.SetFormat(cmd, format); err != nil {
			return err
		}
		return scanFiles(a, files, format == "sarif")
	}
	cmd.Flags().StringVar(&format, "format", "", "print the result in this `format`: text, json or sarif")
	a.ScanFlags(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
}

func scanFiles(a *cli.App, files []string, asSARIF bool) error {
	type fileFinding struct {
		File string `json:"file"`
		scan.Finding
	}
	var all struct {
		Findings []fileFinding `json:"findings"`
	}
	options, err := a.ScanOptions()
	if err != nil {
		return err
	}
	results, flagged := sarif.ForScan(), 0
	for _, file := range files {
		text, parts, err := readScanInput(file, a.Limits)
		if err != nil {
			return err
		}
		findings := scan.Definitions(parts, options)
		for _, f := range findings {
			all.Findings = append(all.Findings, fileFinding{file, f})
			if f.Flagged() {
				flagged++
			}
		}
		if asSARIF {
			results.AddFindings(file, text, parts, findings)
		}
	}
	if asSARIF {
		return cli.FailIf(flagged > 0, cli.Print(a.Out, results, nil))
	}
	return cli.FailIf(flagged > 0, cli.Print(a.Out, all, func() {
		advised := map[string]bool{}
		for _, f := range all.Findings {
			show.Findings(a.Out, f.File+": ", f.Finding)
			if f.Advice != "" && !advised[f.Rule] {
				advised[f.Rule] = true
				a.Out.Line("    advice: %s", f.Advice)
			}
		}
		a.Out.Line("%s in %s, %d flagged", cli.Plural(len(all.Findings), "finding"), cli.Plural(len(files), "file"),
			flagged)
	}))
}

// readScanInput returns a file's text as UTF-8, and the definitions in it.
func readScanInput(path string, limits manifest.Limits) (text []byte, parts []manifest.Definition, err error) {
	fileLimits := limits
	if limits.Bytes == (manifest.Limits{}).WithDefaults().Bytes {
		fileLimits.Bytes = maxScanBytes
	}
	parts, err = readDefinitions(path, fileLimits, func(data []byte, _ manifest.Limits) ([]manifest.Definition, error) {
		text = strictjson.Text(data)
		if jsontext.Value(text).Kind() == '[' {
			return parseToolArray(text, limits)
		}
		if len(text) > limits.Bytes {
			return nil, fmt.Errorf("it is %w of %d bytes", cli.ErrTooLarge, limits.Bytes)
		}
		d, err := parseDocument(text, limits)
		if err != nil {
			return nil, err
		}
		return d.parts()
	})
	return text, parts, err
}

// parseToolArray reads tools that may come from many servers. Unlike in a manifest, a name may repeat.
func parseToolArray(text []byte, limits manifest.Limits) (tools []manifest.Definition, err error) {
	if err := strictjson.Check(text, limits.Depth); err != nil {
		return nil, err
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(text))
	if _, err := dec.ReadToken(); err != nil {
		return nil, err
	}
	for dec.PeekKind() != ']' {
		item, err := dec.ReadValue()
		if err != nil {
			return nil, err
		}
		if most := max(maxScanTools, limits.Definitions); len(tools) == most {
			return nil, fmt.Errorf("it has more than the limit of %d tools; scan it in parts", most)
		}
		if len(item) > limits.Bytes {
			return nil, fmt.Errorf("item %d is %w of %d bytes", len(tools)+1, cli.ErrTooLarge, limits.Bytes)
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
