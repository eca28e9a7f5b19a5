package setup

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/sarif"
	"github.com/assay-mcp/assay/verify"
)

type checkReport struct {
	OK       bool              `json:"ok"`
	Files    []string          `json:"files"`
	Servers  int               `json:"servers"`
	Findings []editors.Finding `json:"findings"`
}

func checkCommand(a *cli.App) *cobra.Command {
	var choice editorChoice
	var strict bool
	var format, sarifFile string
	cmd := cli.Command("check [FILE…]", nil,
		"Fail if an editor would start a server without a pin and a guard"+filesHelp+"\nIt starts no server.")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if err := a.Out.SetFormat(cmd, format); err != nil {
			return err
		}
		places, err := findPlaces(a, cmd, paths, choice)
		if err != nil {
			return err
		}
		report, err := checkFiles(cmd.Context(), a, places)
		if err != nil {
			return err
		}
		status := checkStatus(report.Findings, strict)
		report.OK = status == 0
		if sarifFile != "" {
			if err := sarif.ForConfig(report.Findings).Write(sarifFile); err != nil {
				return err
			}
		}
		if format == "sarif" {
			return cmp.Or(cli.Print(a.Out, sarif.ForConfig(report.Findings), nil), cli.ExitWith(status))
		}
		return cmp.Or(cli.Print(a.Out, report, func() { showFindings(a, report) }), cli.ExitWith(status))
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if strings.HasSuffix(err.Error(), "argument: --sarif") {
			return cli.WithHint(err, "name the file to write, or print it with --format sarif")
		}
		return cli.UsageError(cmd, "%v", err)
	})
	f := cmd.Flags()
	choice.define(cmd, "check only the files of this `editor`")
	f.BoolVar(&strict, "strict", false, "also fail if there are warnings")
	f.StringVar(&format, "format", "", "print the result in this `format`: text, json or sarif")
	f.StringVar(&sarifFile, "sarif", "", "also write the result to this `file`, as SARIF 2.1.0")
	a.StatusFlags(f)
	a.LockFlags(f)
	a.LimitFlags(f)
	return cmd
}

func checkFiles(ctx context.Context, a *cli.App, places []editors.Place) (report checkReport, err error) {
	v, err := a.Verifier()
	if err != nil {
		return report, err
	}
	var check editors.Check
	for _, place := range places {
		report.Files = append(report.Files, place.String())
		f, err := editors.Read(place)
		if err == nil {
			err = f.CheckFormat()
		}
		if err != nil {
			finding := editors.Finding{File: place.String(), Editor: place.Editor, Code: editors.Unreadable}
			finding.Level, finding.Line, finding.Message = editors.Error, 1, err.Error()
			if syntax, ok := errors.AsType[*editors.SyntaxError](err); ok {
				finding.Line, finding.Message = syntax.Line, syntax.Message
			}
			cli.Notice("assay: %v", err)
			report.Findings = append(report.Findings, finding)
			continue
		}
		lockfile, err := LockfileOf(a, v, place)
		if err != nil {
			return report, err
		}
		if err := check.Add(f, lockfile); err != nil {
			return report, err
		}
		report.Servers += len(f.Servers)
	}
	findings, err := check.Finish(ctx, v)
	report.Findings = append(report.Findings, findings...)
	slices.SortStableFunc(report.Findings, func(a, b editors.Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	return report, err
}

// checkStatus returns the exit status for the findings.
func checkStatus(findings []editors.Finding, strict bool) (status int) {
	for _, f := range findings {
		switch {
		case f.Code == editors.Unreadable:
			status = cli.WorseStatus(status, cli.Misused)
		case verify.Code(f.Code).Undecided():
			status = cli.WorseStatus(status, cli.Undecided)
		case f.Level == editors.Error || strict:
			status = cli.WorseStatus(status, cli.Failed)
		}
	}
	return status
}

func showFindings(a *cli.App, r checkReport) {
	if len(r.Files) == 0 {
		a.Out.Line("ok: %s", noFilesMessage(a))
		return
	}
	warnings, wrapHelps := 0, false
	for _, f := range r.Findings {
		if f.Level == editors.Warning {
			warnings++
		}
		wrapHelps = wrapHelps || f.Code == editors.Unpinned || f.Code == editors.Unguarded
		a.Out.Line("%s:%d: %s, %s: %s", f.File, f.Line, f.Level, f.Code, sarif.ConfigMessage(f))
	}
	verdict := "FAIL"
	if r.OK {
		verdict = "ok"
	}
	a.Out.Line("%s: %s in %s, with %s and %s", verdict,
		cli.Plural(r.Servers, "server"), cli.Plural(len(r.Files), "file"),
		cli.Plural(len(r.Findings)-warnings, "error"), cli.Plural(warnings, "warning"))
	if wrapHelps {
		cli.Notice(`hint: "assay config wrap" pins and guards them`)
	}
}
