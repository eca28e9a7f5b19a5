// Package client has the commands for people who use servers: trust, pin, allow, update, verify and login.
//
// The commands ask and print. The verify package makes the decisions.
package client

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/sarif"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
)

func Commands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{trustCommand(a), resolveCommand(a), pinCommand(a), updateCommand(a), unpinCommand(a), allowCommand(a), verifyCommand(a), snapshotCommand(a), loginCommand(a), logoutCommand(a)}
}

func verifyCommand(a *cli.App) *cobra.Command {
	var o verify.RunOptions
	var sarifFile string
	cmd := &cobra.Command{
		Use:   "verify [NAME…]",
		Short: "Check signatures, status and the live servers against the lockfile",
		RunE: func(cmd *cobra.Command, names []string) error {
			v, pins, err := a.Pins(names)
			if err != nil {
				return err
			}
			if o.Capture, err = a.CaptureOptions(nil); err != nil {
				return err
			}
			report, err := v.Run(cmd.Context(), pins, o)
			if err != nil {
				return err
			}
			if sarifFile != "" {
				if err := sarif.WriteReport(sarifFile, pins[0].File, report); err != nil {
					return err
				}
			}
			if err := cli.Print(a.Out, report, func() { showReport(a.Out, report) }); err != nil || report.OK {
				return err
			}
			return reportProblems(report)
		},
	}
	cli.DefineSettings(cmd.Flags(), func(f *pflag.FlagSet) {
		f.StringVar(&sarifFile, "sarif", "", "also write the outcome to this `file`, as SARIF 2.1.0")
		f.BoolVar(&o.NoConnect, "no-connect", false, "start and contact no server")
		f.BoolVar(&o.Strict, "strict", false, "fail also if a server lists less than is pinned")
		f.BoolVar(&o.AllowExec, "allow-exec", false, "for CI: run the lockfile's commands though you have not allowed them")
	})
	a.StatusFlags(cmd.Flags())
	a.LockFlag(cmd.Flags())
	a.ListingFlags(cmd.Flags())
	return cmd
}

func showReport(out *cli.Output, report verify.Report) {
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
		out.Line("%s %s%s", verdict, s.Ref, scope)
		for _, p := range s.Problems {
			if out.Line("  %s: %s", p.Code, p.Message); p.Diff != nil {
				out.Change("    ", *p.Diff)
			}
		}
		for _, p := range s.Notes {
			out.Line("  note, %s: %s", p.Code, p.Message)
		}
	}
}

// reportProblems prints the next steps. A check that failed outweighs one that could not run.
func reportProblems(report verify.Report) error {
	status := cli.Undecided
	var hints []string
	for _, s := range report.Servers {
		for _, p := range s.Problems {
			if !p.Code.Undecided() {
				status = cli.Failed
			}
			if hint := cli.ProblemHint(p); hint != "" && !slices.Contains(hints, hint) {
				hints = append(hints, hint)
				cli.Notice("hint: %s", hint)
			}
		}
	}
	return cli.ExitWith(status)
}

// CompletePins lets a shell complete the pinned names for each command that takes one.
func CompletePins(a *cli.App, commands []*cobra.Command) {
	for _, cmd := range commands {
		if strings.Contains(cmd.Use, "NAME") && cmd.Flags().Lookup("global") != nil {
			cmd.ValidArgsFunction = func(cmd *cobra.Command, given []string, start string) ([]string, cobra.ShellCompDirective) {
				return pinnedNames(a, cmd, given, start)
			}
		}
	}
}

func pinnedNames(a *cli.App, cmd *cobra.Command, given []string, start string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if cmd.ArgsLenAtDash() >= 0 && len(given) > cmd.ArgsLenAtDash() || a.Configure(cmd) != nil {
		return nil, cobra.ShellCompDirectiveDefault
	}
	pins, _ := a.ReachablePins()
	var names []cobra.Completion
	for _, pin := range pins {
		if name := string(pin.Name); strings.HasPrefix(name, start) && !slices.Contains(given, name) {
			names = append(names, name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func resolveCommand(a *cli.App) *cobra.Command {
	type resolved struct {
		ledger.Approval
		State       ledger.State          `json:"state"`
		AsOf        time.Time             `json:"asOf"`
		Definitions map[manifest.Kind]int `json:"definitions"`
	}
	var output string
	cmd := &cobra.Command{
		Use:   "resolve NAME[@VERSION]",
		Short: "Show a release's verified provenance, without connecting to it",
		Args:  cli.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ref, err := manifest.ParseRef(args[0])
			if err != nil {
				return err
			}
			r, err := a.Resolve(cmd.Context(), ref)
			if err != nil {
				return err
			}
			if output != "" {
				if err := atomicwriter.WriteFile(output, r.Manifest().Bytes(), 0o644); err != nil {
					return fmt.Errorf("cannot write %s: %w", output, err)
				}
			}
			return cli.Print(a.Out, resolved{*r.Approval(), ledger.Approved, r.AsOf(), show.CountKinds(r.Manifest())}, func() {
				a.Out.Line("%s", r.Manifest().Ref())
				a.Out.Table(show.Provenance(r)...)
			})
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "also write the verified manifest to this `file`")
	a.LimitFlags(cmd.Flags())
	return cmd
}

func snapshotCommand(a *cli.App) *cobra.Command {
	type written struct {
		File     string         `json:"file"`
		Releases []manifest.Ref `json:"releases"`
	}
	var w written
	cmd := &cobra.Command{
		Use:   "snapshot [NAME[@VERSION]…] -o FILE",
		Short: "Write evidence and a fresh status to one file, for an air gap",
		Long:  "Without names it takes the lockfile's signed pins. On the other side, set ASSAY_REGISTRY=file:FILE.",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if w.File == "" {
				return cli.UsageError(cmd, "-o FILE is required")
			}
			if w.Releases, err = refsOrPins(a, args); err != nil {
				return err
			}
			v, err := a.Verifier()
			if err != nil {
				return err
			}
			data, err := v.Export(cmd.Context(), w.Releases)
			if err != nil {
				return err
			}
			if err := atomicwriter.WriteFile(w.File, data, 0o644); err != nil {
				return fmt.Errorf("cannot write %s: %w", w.File, err)
			}
			return cli.Print(a.Out, w, func() { a.Out.Line("wrote %s, with %s", w.File, cli.Plural(len(w.Releases), "release")) })
		},
	}
	cmd.Flags().StringVarP(&w.File, "output", "o", "", "the `file` to write")
	a.LockFlag(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
}

func refsOrPins(a *cli.App, args []string) (refs []manifest.Ref, err error) {
	for _, arg := range args {
		ref, err := manifest.ParseRef(arg)
		if err != nil {
			return nil, err
		}
		refs = append(refs, ref)
	}
	if len(refs) > 0 {
		return refs, nil
	}
	_, pins, err := a.Pins(nil)
	for _, pin := range pins {
		if pin.Follow {
			refs = append(refs, manifest.Ref{Name: pin.Name})
		}
		if pin.Signer != nil {
			refs = append(refs, pin.Ref)
		}
	}
	return refs, err
}
