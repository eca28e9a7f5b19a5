package main

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/verify"
)

func (a *app) clientCommands() []*cobra.Command {
	return []*cobra.Command{a.trust(), a.resolve(), a.pin(), a.update(), a.unpin(), a.allow(), a.verify(), a.snapshot(), a.guard(), a.gateway(), a.policy(), a.doctor(), a.incident(), a.login(), a.logout()}
}

func (a *app) statusFlags(flags *pflag.FlagSet) {
	settings(flags, func(f *pflag.FlagSet) {
		f.BoolVar(&a.offline, "offline", false, "rely on the last status instead of asking the registry")
		f.Var(textFlag("duration", &a.maxAge), "max-age", "a shorter max_age than the trust's")
	})
}

func (a *app) verify() *cobra.Command {
	var o verify.RunOptions
	var sarifFile string
	cmd := &cobra.Command{
		Use:   "verify [NAME…]",
		Short: "Check signatures, status and the live servers against the lockfile",
		RunE: func(cmd *cobra.Command, names []string) error {
			v, pins, err := a.pins(names)
			if err != nil {
				return err
			}
			if o.Capture, err = a.captureOptions(nil); err != nil {
				return err
			}
			report, err := v.Run(cmd.Context(), pins, o)
			if err != nil {
				return err
			}
			if sarifFile != "" {
				if err := writeSARIF(sarifFile, pins[0].File, report); err != nil {
					return err
				}
			}
			if err := result(a.out, report, func() { a.showReport(report) }); err != nil || report.OK {
				return err
			}
			return concludeReport(report)
		},
	}
	settings(cmd.Flags(), func(f *pflag.FlagSet) {
		f.StringVar(&sarifFile, "sarif", "", "also write the outcome to this `file`, as SARIF 2.1.0")
		f.BoolVar(&o.NoConnect, "no-connect", false, "start and contact no server")
		f.BoolVar(&o.Strict, "strict", false, "fail also if a server lists less than is pinned")
		f.BoolVar(&o.AllowExec, "allow-exec", false, "for CI: run the lockfile's commands though you have not allowed them")
	})
	a.statusFlags(cmd.Flags())
	a.lockFlag(cmd.Flags())
	a.listingFlags(cmd.Flags())
	return cmd
}

func (a *app) showReport(report verify.Report) {
	for _, s := range report.Servers {
		verdict, scope := "FAIL", ""
		if s.OK {
			verdict = "ok  "
			if !s.Signed {
				scope += " (unsigned)"
			}
			if !s.Connected {
				scope += " (live server not checked)"
			}
		}
		a.out.line("%s %s%s", verdict, s.Ref, scope)
		for _, p := range s.Problems {
			if a.out.line("  %s: %s", p.Code, p.Message); p.Diff != nil {
				a.out.change("    ", *p.Diff)
			}
		}
		for _, p := range s.Notes {
			a.out.line("  note, %s: %s", p.Code, p.Message)
		}
	}
}

// concludeReport prints the next steps. A check that failed outweighs one that could not run.
func concludeReport(report verify.Report) error {
	status := undecided
	var hints []string
	for _, s := range report.Servers {
		for _, p := range s.Problems {
			if !p.Code.Undecided() {
				status = failed
			}
			if hint := problemHint(p); hint != "" && !slices.Contains(hints, hint) {
				hints = append(hints, hint)
				notice("hint: %s", hint)
			}
		}
	}
	return exitError{status: status}
}
