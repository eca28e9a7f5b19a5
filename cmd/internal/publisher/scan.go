package publisher

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/sarif"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/codediff"
	"github.com/assay-mcp/assay/verify/diff"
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

func diffCommand(a *cli.App) *cobra.Command {
	var report struct {
		Changes     []diff.Change    `json:"changes"`
		Code        *codediff.Report `json:"code,omitempty"`
		NewFindings []scan.Finding   `json:"newFindings"`
	}
	cmd := cli.Command("diff OLD NEW", cli.Args(2, 2), `Compare two manifests, saved lists or releases, word by word

Each argument is a manifest, a saved list, or NAME@VERSION in the registry. It
also compares their locked code, and lists the scanner's findings that only NEW
has. The exit status is 1 if the two differ.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sides, err := cli.ParseEach(args, func(arg string) (document, error) {
			return loadDocument(cmd.Context(), a, arg)
		})
		if err != nil {
			return err
		}
		old, next := sides[0], sides[1]
		if old.manifest != nil && next.manifest != nil {
			report.Changes = diff.Manifests(old.manifest, next.manifest)
			report.Code = compareCode(cmd.Context(), a, old.manifest, next.manifest)
		} else {
			// A saved list has no server document, so that is neither compared nor scanned.
			old.manifest, next.manifest = nil, nil
			report.Changes = diff.Listings(old.listing, next.listing)
		}
		options, optionsErr := a.ScanOptions()
		before, oldErr := old.parts()
		after, nextErr := next.parts()
		if err := cmp.Or(optionsErr, oldErr, nextErr); err != nil {
			return err
		}
		known := scan.Definitions(before, options)
		options.Approved = before
		report.NewFindings = scan.New(known, scan.Definitions(after, options))
		return cli.FailIf(len(report.Changes) > 0, cli.Print(a.Out, report, func() {
			if len(report.Changes) == 0 {
				a.Out.Line("no differences")
			}
			show.Changes(a.Out, "", report.Changes...)
			if report.Code != nil {
				show.CodeChanges(a.Out, *report.Code)
			}
			show.Findings(a.Out, "new finding: ", report.NewFindings...)
		}))
	}
	a.ScanFlags(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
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
