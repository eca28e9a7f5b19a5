package main

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/verify"
)

type configReport struct {
	OK       bool              `json:"ok"`
	Files    []string          `json:"files"`
	Servers  int               `json:"servers"`
	Findings []editors.Finding `json:"findings"`
}

func (a *app) configCheck() *cobra.Command {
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
				return usage(cmd, "unknown format %q: want text, json or sarif", format)
			case format != "":
				a.out.json = format != "text"
			}
			places, err := a.places(cmd, paths, choice)
			if err != nil {
				return err
			}
			report, err := a.checkFiles(cmd, places)
			if err != nil {
				return err
			}
			status := report.conclude(strict)
			if sarifFile != "" {
				if err := configSARIF(report.Findings).write(sarifFile); err != nil {
					return err
				}
			}
			if format == "sarif" {
				err = result(a.out, configSARIF(report.Findings).log(), nil)
			} else {
				err = result(a.out, report, func() { a.showFindings(report) })
			}
			return cmp.Or(err, exitWith(status))
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if strings.HasSuffix(err.Error(), "argument: --sarif") {
			return hinted{err, "name the file to write, or print it with --format sarif"}
		}
		return usage(cmd, "%v", err)
	})
	f := cmd.Flags()
	choice.add(cmd, "check only this `editor`'s files")
	f.BoolVar(&strict, "strict", false, "fail for warnings too")
	f.StringVar(&format, "format", "", "print the result as `text`, json or sarif")
	f.StringVar(&sarifFile, "sarif", "", "also write the outcome to this `file`, as SARIF 2.1.0")
	a.statusFlags(f)
	a.lockFlag(f)
	a.limitFlags(f)
	return cmd
}

func (a *app) checkFiles(cmd *cobra.Command, places []editors.Place) (report configReport, err error) {
	v, err := a.verifier()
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
			notice("assay: %v", err)
			report.Findings = append(report.Findings, finding)
			continue
		}
		lockfile, err := a.lockfileOf(v, place)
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
			status = graver(status, misused)
		case verify.Code(f.Code).Undecided():
			status = graver(status, undecided)
		case f.Level == editors.Error || strict:
			status = graver(status, failed)
		}
	}
	r.OK = status == 0
	return status
}

func (a *app) showFindings(r configReport) {
	if len(r.Files) == 0 {
		a.out.line("ok: %s", a.noFiles())
		return
	}
	warnings := 0
	for _, f := range r.Findings {
		if f.Level == editors.Warning {
			warnings++
		}
		a.out.line("%s:%d: %s, %s: %s", f.File, f.Line, f.Level, f.Code, aboutServer(f))
	}
	verdict := "FAIL"
	if r.OK {
		verdict = "ok"
	}
	a.out.line("%s: %s in %s, with %s and %s", verdict, plural(r.Servers, "server"), plural(len(r.Files), "file"), plural(len(r.Findings)-warnings, "error"), plural(warnings, "warning"))
	if slices.ContainsFunc(r.Findings, func(f editors.Finding) bool { return f.Code == editors.Unpinned || f.Code == editors.Unguarded }) {
		notice(`hint: "assay config wrap" pins and guards them`)
	}
}

func aboutServer(f editors.Finding) string {
	if f.Server == "" {
		return f.Message
	}
	return f.Server + ": " + f.Message
}
