package publisher

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/sarif"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

// A fileFinding is a finding and the file that it is in.
type fileFinding struct {
	File string `json:"file"`
	scan.Finding
}

func scanCommand(a *cli.App) *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "scan FILE…",
		Short: "Look for hidden text and injections in manifests or saved lists",
		Long: "A file is a manifest, a saved list, or an array of tools from any number of servers.\n" +
			"Unless --max-manifest-bytes is changed, it may have 64 MiB. " +
			"The exit status is 1 if a finding is medium or above.",
		Args: cli.Args(1, -1),
		RunE: func(cmd *cobra.Command, files []string) error {
			switch {
			case !slices.Contains([]string{"", "text", "json", "sarif"}, format):
				return cli.UsageError(cmd, "unknown format %q: want text, json or sarif", format)
			case format != "" && format != "json" && a.Out.JSON && cmd.Flags().Changed("json"):
				return cli.UsageError(cmd, "--json and --format %s contradict each other", format)
			case format != "":
				a.Out.JSON = format != "text"
			}
			return scanFiles(a, files, format == "sarif")
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&format, "format", "", "print the result as `text`, json or sarif")
	a.ScanFlags(flags)
	a.LimitFlags(flags)
	return cmd
}

func scanFiles(a *cli.App, files []string, asSARIF bool) error {
	options, err := a.ScanOptions()
	if err != nil {
		return err
	}
	var all struct {
		Findings []fileFinding `json:"findings"`
	}
	run := sarif.NewRun()
	flagged := 0
	for _, file := range files {
		in, err := readScanInput(file, a.Limits)
		if err != nil {
			return err
		}
		findings := scan.Definitions(in.parts, options)
		for _, f := range findings {
			if all.Findings = append(all.Findings, fileFinding{file, f}); f.Flagged() {
				flagged++
			}
		}
		if asSARIF {
			run.AddFindings(file, in.text, in.parts, findings)
		}
	}
	if asSARIF {
		return cli.FailIf(flagged > 0, cli.Print(a.Out, run.Log(), nil))
	}
	return cli.FailIf(flagged > 0, cli.Print(a.Out, all, func() {
		advised := map[string]bool{}
		for _, f := range all.Findings {
			if a.Out.Finding(f.File+": ", f.Finding); f.Advice != "" && !advised[f.Rule] {
				advised[f.Rule] = true
				a.Out.Line("    advice: %s", f.Advice)
			}
		}
		a.Out.Line("%s in %s, %d flagged", cli.Plural(len(all.Findings), "finding"), cli.Plural(len(files), "file"), flagged)
	}))
}

func diffCommand(a *cli.App) *cobra.Command {
	type changes struct {
		Changes     []diff.Change  `json:"changes"`
		NewFindings []scan.Finding `json:"newFindings"`
	}
	cmd := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Compare two manifests, saved lists or releases, word by word",
		Long:  "Each side is a manifest, a saved list, or NAME@VERSION in the registry.\nFindings that only NEW has are listed. The exit status is 1 if they differ.",
		Args:  cli.Args(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			old, err := readSide(cmd.Context(), a, args[0])
			if err != nil {
				return err
			}
			next, err := readSide(cmd.Context(), a, args[1])
			if err != nil {
				return err
			}
			found := diff.Listings(old.listing, next.listing)
			if old.manifest != nil && next.manifest != nil {
				found = diff.Manifests(old.manifest, next.manifest)
			}
			fresh, err := newFindings(a, old, next)
			if err != nil {
				return err
			}
			return cli.FailIf(len(found) > 0, cli.Print(a.Out, changes{found, fresh}, func() {
				if a.Out.Changes(found); len(found) == 0 {
					a.Out.Line("no differences")
				}
				for _, f := range fresh {
					a.Out.Finding("new finding: ", f)
				}
			}))
		},
	}
	a.ScanFlags(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
}

// newFindings scans what diff compares: unless both sides are manifests, no server document.
func newFindings(a *cli.App, old, next document) ([]scan.Finding, error) {
	options, err := a.ScanOptions()
	if err != nil {
		return nil, err
	}
	if old.manifest == nil || next.manifest == nil {
		old.manifest, next.manifest = nil, nil
	}
	before, err := old.parts()
	if err != nil {
		return nil, err
	}
	after, err := next.parts()
	return scan.New(scan.Definitions(before, options), scan.Definitions(after, options)), err
}

func readSide(ctx context.Context, a *cli.App, arg string) (document, error) {
	ref, err := manifest.ParseRef(arg)
	if _, missing := os.Stat(arg); err != nil || ref.Version == "" || !errors.Is(missing, fs.ErrNotExist) || strings.HasSuffix(arg, ".json") {
		return cli.ParseDefinitions(arg, a.Limits, parseDocument)
	}
	r, err := a.Resolve(ctx, ref)
	if err != nil {
		return document{}, err
	}
	return document{r.Manifest(), r.Manifest().Contents().Listing}, nil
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
	return cli.ParseDefinitions(path, wide, func(data []byte, _ manifest.Limits) (scanInput, error) { return parseScanInput(data, limits) })
}

func parseScanInput(data []byte, limits manifest.Limits) (in scanInput, err error) {
	if in.text = strictjson.Text(data); jsontext.Value(in.text).Kind() == '[' {
		in.parts, err = parseToolArray(in.text, limits)
		return in, err
	}
	if len(in.text) > limits.Bytes {
		return in, fmt.Errorf("it is %w of %d bytes", cli.ErrTooLarge, limits.Bytes)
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
