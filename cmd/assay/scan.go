package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/verify/scan"
)

// A fileFinding is a finding and the file that it is in.
type fileFinding struct {
	File string `json:"file"`
	scan.Finding
}

func (a *app) scan() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "scan FILE…",
		Short: "Look for hidden text and injections in manifests or saved lists",
		Long: "A file is a manifest, a saved list, or an array of tools from any number of servers.\n" +
			"Unless --max-manifest-bytes is changed, it may have 64 MiB. " +
			"The exit status is 1 if a finding is medium or above.",
		Args: count(1, -1),
		RunE: func(cmd *cobra.Command, files []string) error {
			switch {
			case !slices.Contains([]string{"", "text", "json", "sarif"}, format):
				return usage(cmd, "unknown format %q: want text, json or sarif", format)
			case format != "" && format != "json" && a.out.json && cmd.Flags().Changed("json"):
				return usage(cmd, "--json and --format %s contradict each other", format)
			case format != "":
				a.out.json = format != "text"
			}
			return a.scanFiles(files, format == "sarif")
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&format, "format", "", "print the result as `text`, json or sarif")
	a.scanFlags(flags)
	a.limitFlags(flags)
	return cmd
}

func (a *app) scanFiles(files []string, asSARIF bool) error {
	options, err := a.scanOptions()
	if err != nil {
		return err
	}
	var all struct {
		Findings []fileFinding `json:"findings"`
	}
	run := newSARIFRun()
	flagged := 0
	for _, file := range files {
		in, err := readScanInput(file, a.limits)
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
			run.add(file, in, findings)
		}
	}
	if asSARIF {
		return failIf(flagged > 0, result(a.out, run.log(), nil))
	}
	return failIf(flagged > 0, result(a.out, all, func() {
		advised := map[string]bool{}
		for _, f := range all.Findings {
			if a.out.finding(f.File+": ", f.Finding); f.Advice != "" && !advised[f.Rule] {
				advised[f.Rule] = true
				a.out.line("    advice: %s", f.Advice)
			}
		}
		a.out.line("%s in %s, %d flagged", plural(len(all.Findings), "finding"), plural(len(files), "file"), flagged)
	}))
}
