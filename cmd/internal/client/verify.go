// Package client has the commands for people who use servers: trust, pin, allow, update, verify and login.
//
// The commands only ask and print. The verify package makes the decisions.
package client

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/sarif"
	"github.com/assay-mcp/assay/cmd/internal/setup"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
)

// Commands returns the commands of this package.
func Commands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{
		trustCommand(a), resolveCommand(a), pinCommand(a), updateCommand(a), unpinCommand(a), allowCommand(a),
		verifyCommand(a), snapshotCommand(a), loginCommand(a), logoutCommand(a),
		signInCommand(a), signOutCommand(a), searchCommand(a),
	}
}

func verifyCommand(a *cli.App) *cobra.Command {
	var o verify.RunOptions
	var sarifFile string
	cmd := cli.Command("verify [NAME…]", nil, `Check the pinned servers against the lockfile

It checks each pin's signatures and that its release is not withdrawn. It then
connects to the server and compares its definitions with the pinned ones.`)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		v, pins, err := a.Pins(names)
		if err != nil {
			return err
		}
		if o.Capture, err = a.CaptureOptions(nil); err != nil {
			return err
		}
		report, err := runWithEntries(cmd.Context(), a, v, pins, o)
		if err != nil {
			return err
		}
		if sarifFile != "" {
			results, err := sarif.ForVerify(pins[0].File, report)
			if err != nil {
				return err
			}
			if err := results.Write(sarifFile); err != nil {
				return err
			}
		}
		if err := cli.Print(a.Out, report, func() { showReport(a.Out, report) }); err != nil || report.OK {
			return err
		}
		var problems []verify.Problem
		for _, s := range report.Servers {
			problems = append(problems, s.Problems...)
		}
		return failWithHints(problems)
	}
	cli.DefineSettings(cmd.Flags(), func(f *pflag.FlagSet) {
		f.StringVar(&sarifFile, "sarif", "", "also write the result to this `file`, as SARIF 2.1.0")
		f.BoolVar(&o.NoConnect, "no-connect", false, "do not start or contact any server")
		f.BoolVar(&o.Strict, "strict", false, "also fail if a server lists fewer definitions than are pinned")
		f.BoolVar(&o.AllowExec, "allow-exec", false, "allow every pin in the lockfile for this run, as in CI")
	})
	a.StatusFlags(cmd.Flags())
	a.LockFlags(cmd.Flags())
	a.ListingFlags(cmd.Flags())
	return cmd
}

// runWithEntries is [verify.Verifier.Run]. "assay config wrap" moves a server's arguments into its editor's entry, so
// a placeholder that has no value in this shell is filled in from there.
func runWithEntries(
	ctx context.Context, a *cli.App, v *verify.Verifier, pins []lock.Pin, o verify.RunOptions,
) (verify.Report, error) {
	entries := sync.OnceValue(func() []*editors.Server {
		servers, _ := editors.List(".", v.Home())
		return servers
	})
	o.Variables = func(pin lock.Pin) map[string]string {
		if _, err := pin.Launch.TargetIn(v.Env(), ""); err == nil {
			return nil
		}
		values := setup.EntryEnv(a, v, entries(), pin).Values
		maps.DeleteFunc(values, func(name, _ string) bool { return v.Env().Get(name) != "" })
		return values
	}
	return v.Run(ctx, pins, o)
}

func showReport(out *cli.Output, report verify.Report) {
	for _, s := range report.Servers {
		verdict, scope := "FAIL", ""
		if s.OK {
			verdict = "ok  "
			if !s.Signed {
				scope += " (unsigned)"
			}
			if s.Locked {
				scope += " (code locked)"
			}
			if !s.Connected {
				scope += " (live server not checked)"
			}
		}
		if s.Package != "" {
			scope = " (" + s.Package + ")" + scope
		}
		out.Line("%s %s%s", verdict, s.Ref, scope)
		for _, p := range s.Problems {
			out.Line("  %s: %s", p.Code, p.Message)
			if p.Diff != nil {
				show.Changes(out, "    ", *p.Diff)
			}
		}
		for _, p := range s.Notes {
			out.Line("  note, %s: %s", p.Code, p.Message)
		}
		if s.OK && !s.Locked {
			cli.Notice("note: the code of %s is not locked, so only its definitions are covered", s.Name)
		}
	}
}

// failWithHints prints the next steps for problems that have been shown, and ends the command with their status.
func failWithHints(problems []verify.Problem) error {
	status := cli.Undecided
	var hints []string
	for _, p := range problems {
		status = cli.WorseStatus(status, cli.CodeStatus(p.Code))
		if hint := cli.ProblemHint(p); hint != "" && !slices.Contains(hints, hint) {
			hints = append(hints, hint)
			cli.Notice("hint: %s", hint)
		}
	}
	return cli.ExitWith(status)
}

func resolveCommand(a *cli.App) *cobra.Command {
	type resolved struct {
		ledger.Approval
		State       ledger.State          `json:"state"`
		AsOf        time.Time             `json:"asOf"`
		Definitions map[manifest.Kind]int `json:"definitions"`
	}
	var output string
	cmd := cli.Command("resolve NAME[@VERSION]", cli.Args(1, 1),
		"Show who published and approved a release, without connecting to the server")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ref, err := manifest.ParseRef(args[0])
		if err != nil {
			return err
		}
		r, err := a.Resolve(cmd.Context(), ref)
		if err != nil {
			return err
		}
		if output != "" {
			if err := cli.WriteFile(output, r.Manifest().Bytes(), 0o644); err != nil {
				return err
			}
		}
		result := resolved{*r.Approval(), ledger.Approved, r.AsOf(), show.CountKinds(r.Manifest())}
		return cli.Print(a.Out, result, func() {
			a.Out.Line("%s", r.Manifest().Ref())
			a.Out.Table(show.Provenance(r)...)
		})
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "also write the verified manifest to this `file`")
	a.LimitFlags(cmd.Flags())
	return cmd
}

func snapshotCommand(a *cli.App) *cobra.Command {
	var written struct {
		File     string         `json:"file"`
		Releases []manifest.Ref `json:"releases"`
	}
	cmd := cli.Command("snapshot [NAME[@VERSION]…] -o FILE", nil,
		`Write releases and a fresh status to one file, for a machine without a network

Without names it takes the signed pins in the lockfile. On the other machine,
set ASSAY_REGISTRY=file:FILE.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if written.File == "" {
			return cli.UsageError(cmd, "-o FILE is required")
		}
		if written.Releases, err = snapshotRefs(a, args); err != nil {
			return err
		}
		v, err := a.Verifier()
		if err != nil {
			return err
		}
		data, err := v.Export(cmd.Context(), written.Releases)
		if err != nil {
			return err
		}
		if err := cli.WriteFile(written.File, data, 0o644); err != nil {
			return err
		}
		return cli.PrintLine(a.Out, written, "wrote %s, with %s", written.File,
			cli.Plural(len(written.Releases), "release"))
	}
	cmd.Flags().StringVarP(&written.File, "output", "o", "", "`file` to write")
	a.LockFlags(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
}

// snapshotRefs returns the releases that the arguments name, or else those that the signed pins need.
func snapshotRefs(a *cli.App, args []string) (refs []manifest.Ref, err error) {
	if len(args) > 0 {
		return cli.ParseEach(args, manifest.ParseRef)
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
