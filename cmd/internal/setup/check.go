package setup

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/sarif"
	"github.com/assay-mcp/assay/verify"
)

type configReport struct {
	OK       bool              `json:"ok"`
	Files    []string          `json:"files"`
	Servers  int               `json:"servers"`
	Findings []editors.Finding `json:"findings"`
}

func configCheckCommand(a *cli.App) *cobra.Command {
	var choice editorChoice
	var strict bool
	var format, sarifFile string
	cmd := &cobra.Command{
		Use:   "check [FILE…]",
		Short: "Fail for a server that an editor would start without its pin and guard",
		Long:  "It starts nothing. " + scopeHelp,
		RunE: func(cmd *cobra.Command, paths []string) error {
			switch {
			case !slices.Contains([]string{"", "text", "json", "sarif"}, format):
				return cli.UsageError(cmd, "unknown format %q: want text, json or sarif", format)
			case format != "":
				a.Out.JSON = format != "text"
			}
			places, err := findPlaces(a, cmd, paths, choice)
			if err != nil {
				return err
			}
			report, err := checkFiles(a, cmd, places)
			if err != nil {
				return err
			}
			status := report.conclude(strict)
			if sarifFile != "" {
				if err := sarif.FromConfig(report.Findings).Write(sarifFile); err != nil {
					return err
				}
			}
			if format == "sarif" {
				err = cli.Print(a.Out, sarif.FromConfig(report.Findings).Log(), nil)
			} else {
				err = cli.Print(a.Out, report, func() { showFindings(a, report) })
			}
			return cmp.Or(err, cli.ExitWith(status))
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if strings.HasSuffix(err.Error(), "argument: --sarif") {
			return cli.WithHint(err, "name the file to write, or print it with --format sarif")
		}
		return cli.UsageError(cmd, "%v", err)
	})
	f := cmd.Flags()
	choice.define(cmd, "check only this `editor`'s files")
	f.BoolVar(&strict, "strict", false, "fail for warnings too")
	f.StringVar(&format, "format", "", "print the result as `text`, json or sarif")
	f.StringVar(&sarifFile, "sarif", "", "also write the outcome to this `file`, as SARIF 2.1.0")
	a.StatusFlags(f)
	a.LockFlag(f)
	a.LimitFlags(f)
	return cmd
}

func checkFiles(a *cli.App, cmd *cobra.Command, places []editors.Place) (report configReport, err error) {
	v, err := a.Verifier()
	if err != nil {
		return report, err
	}
	var check editors.Check
	for _, place := range places {
		report.Files = append(report.Files, place.String())
		f, err := editors.Read(place)
		if err != nil {
			finding := editors.Finding{File: place.String(), Line: 1, Editor: place.Editor, Code: editors.Unreadable, Level: editors.Error, Message: err.Error()}
			if syntax, ok := errors.AsType[*editors.SyntaxError](err); ok {
				finding.Line, finding.Message = syntax.Line, syntax.Message
			}
			cli.Notice("assay: %v", err)
			report.Findings = append(report.Findings, finding)
			continue
		}
		lockfile, err := LockfileOf(a, v, place)
		if err == nil {
			err = check.Add(f, lockfile)
		}
		if err != nil {
			return report, err
		}
		report.Servers += len(f.Servers)
	}
	findings, err := check.Finish(cmd.Context(), v)
	report.Findings = append(report.Findings, findings...)
	slices.SortStableFunc(report.Findings, func(a, b editors.Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	return report, err
}

// conclude sets OK, and returns the exit status.
func (r *configReport) conclude(strict bool) (status int) {
	for _, f := range r.Findings {
		switch {
		case f.Code == editors.Unreadable:
			status = cli.WorseStatus(status, cli.Misused)
		case verify.Code(f.Code).Undecided():
			status = cli.WorseStatus(status, cli.Undecided)
		case f.Level == editors.Error || strict:
			status = cli.WorseStatus(status, cli.Failed)
		}
	}
	r.OK = status == 0
	return status
}

func showFindings(a *cli.App, r configReport) {
	if len(r.Files) == 0 {
		a.Out.Line("ok: %s", noFilesMessage(a))
		return
	}
	warnings := 0
	for _, f := range r.Findings {
		if f.Level == editors.Warning {
			warnings++
		}
		a.Out.Line("%s:%d: %s, %s: %s", f.File, f.Line, f.Level, f.Code, sarif.ConfigMessage(f))
	}
	verdict := "FAIL"
	if r.OK {
		verdict = "ok"
	}
	a.Out.Line("%s: %s in %s, with %s and %s", verdict, cli.Plural(r.Servers, "server"), cli.Plural(len(r.Files), "file"), cli.Plural(len(r.Findings)-warnings, "error"), cli.Plural(warnings, "warning"))
	if slices.ContainsFunc(r.Findings, func(f editors.Finding) bool { return f.Code == editors.Unpinned || f.Code == editors.Unguarded }) {
		cli.Notice(`hint: "assay config wrap" pins and guards them`)
	}
}
