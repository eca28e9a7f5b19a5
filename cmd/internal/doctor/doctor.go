// Package doctor has the command that explains why a server does not start.
//
// It starts only servers that the user has allowed, and changes no pin.
package doctor

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
)

type checkStatus string

const (
	passed checkStatus = "ok"
	warned checkStatus = "warn"
	failed checkStatus = "fail"
)

// A check is one line of the doctor's report.
type check struct {
	Subject string      `json:"subject"`
	Status  checkStatus `json:"status"`
	Code    verify.Code `json:"code,omitempty"`
	Message string      `json:"message"`
	// Run is a command that mends it, or shows more.
	Run string `json:"run,omitempty"`

	// pin is the one that the line is about, if any.
	pin lock.Pin
}

type report struct {
	OK     bool    `json:"ok"`
	Checks []check `json:"checks"`
}

func Command(a *cli.App) *cobra.Command {
	var o verify.RunOptions
	cmd := &cobra.Command{
		Use:   "doctor [NAME…]",
		Short: "Say why a server does not start, and what to run",
		Long: `It checks this machine's state and trust, the editors' entries, the guard's settings, and each pin
that "assay guard" would find from here. It starts only servers that you have allowed, and changes no pin.
A NAME is a pin's, or the one that an editor shows.`,
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			if o.Capture, err = a.CaptureOptions(nil); err != nil {
				return err
			}
			d := report{Checks: runChecks(cmd.Context(), a, names, o)}
			status := 0
			for _, s := range d.Checks {
				if s.Status == failed && status != cli.Failed {
					if status = cli.Failed; s.Code.Undecided() {
						status = cli.Undecided
					}
				}
			}
			d.OK = status == 0
			if err := cli.Print(a.Out, d, func() { showDiagnosis(a.Out, d) }); err != nil || d.OK {
				return err
			}
			return cli.ExitWith(status)
		},
	}
	cmd.Flags().BoolVar(&o.NoConnect, "no-connect", false, "start and contact no server")
	a.StatusFlags(cmd.Flags())
	a.LockFlag(cmd.Flags())
	a.ListingFlags(cmd.Flags())
	return cmd
}

func runChecks(ctx context.Context, a *cli.App, names []string, o verify.RunOptions) []check {
	found := []check{checkProgram(a)}
	v, t, err := a.Trusted()
	if err != nil {
		return append(found, check{Subject: "trust", Status: failed, Message: err.Error()})
	}
	found = append(found, checkHome(v.Home()), checkTrust(t))
	servers, unreadable := editors.List(".", v.Home())
	for _, err := range unreadable {
		found = append(found, check{Subject: "editor", Status: warned, Message: err.Error()})
	}
	names = resolveEntryNames(a, servers, names)
	pins, troubles := pinsToCheck(a, names)
	pins = append(pins, shadowedGlobalPins(v, servers, pins)...)
	faults, entries := checkEntries(a, v, servers, names)
	found = slices.Concat(found, troubles, faults, checkPins(ctx, a, v, servers, pins, o))
	return checkGuards(ctx, a, entries, pins, found)
}

func checkProgram(a *cli.App) check {
	if _, err := exec.LookPath("assay"); err != nil {
		return check{Subject: "program", Status: warned, Message: a.Build.String() + ` is not on PATH as "assay", which is what editors run`}
	}
	return check{Subject: "program", Status: passed, Message: a.Build.String()}
}

func checkHome(home string) check {
	if err := checkWritable(filepath.Join(home, "probe")); err != nil {
		return check{Subject: "home", Status: failed, Message: fmt.Sprintf("a guard must write its status and events to ASSAY_HOME: %v", err)}
	}
	return check{Subject: "home", Status: passed, Message: home}
}

func checkTrust(t verify.Trust) check {
	s := check{Subject: "trust", Status: passed, Message: "no registry is trusted, so only unsigned pins pass"}
	switch {
	case len(t.Registries) > 0:
		var origins []string
		for _, r := range t.Registries {
			origins = append(origins, string(r.Origin))
		}
		s.Message = fmt.Sprintf("%s; max_age is %s", strings.Join(origins, ", "), t.MaxAge)
	case !*t.AllowUnsigned:
		s.Status, s.Message, s.Run = failed, "no registry is trusted and unsigned pins are refused, so nothing can pass", addTrust
	}
	return s
}

const addTrust = "assay trust add URL --fingerprint FP  # both from the registry's operator"

// pinsToCheck returns the pins to examine, and why others cannot be.
func pinsToCheck(a *cli.App, names []string) (pins []lock.Pin, troubles []check) {
	if len(names) == 0 {
		pins, err := a.ReachablePins()
		if err != nil {
			return pins, []check{{Subject: "lockfile", Status: failed, Message: err.Error(), Run: "git status " + lock.FileName + "  # mend it, or restore it"}}
		}
		if len(pins) == 0 {
			return nil, []check{{Subject: "lockfile", Status: warned, Message: "nothing is pinned, here or globally", Run: "assay config wrap"}}
		}
		return pins, nil
	}
	for _, name := range slices.Compact(names) {
		_, named, err := a.Pins([]string{name})
		if pins = append(pins, named...); err != nil {
			run := "assay config wrap  # or give the server's whole name, such as com.acme/notes"
			if _, invalid := manifest.ParseName(name); invalid == nil {
				run = "assay pin " + diff.ShellWord(name) + " --follow"
			}
			troubles = append(troubles, check{Subject: name, Status: failed, Message: err.Error(), Run: run})
		}
	}
	return pins, troubles
}

func showDiagnosis(out *cli.Output, d report) {
	labels := map[checkStatus]string{passed: "ok  ", warned: "warn", failed: "FAIL"}
	for _, s := range d.Checks {
		if out.Line("%s %s: %s", labels[s.Status], s.Subject, s.Message); s.Run != "" {
			out.Line("       run: %s", s.Run)
		}
	}
}
