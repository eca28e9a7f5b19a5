package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
)

type health string

const (
	healthy health = "ok"
	warning health = "warn"
	broken  health = "fail"
)

// A symptom is one line of the doctor's report.
type symptom struct {
	Subject string      `json:"subject"`
	Status  health      `json:"status"`
	Code    verify.Code `json:"code,omitempty"`
	Message string      `json:"message"`
	// Run is a command that mends it, or shows more.
	Run string `json:"run,omitempty"`

	// pin is the one that the line is about, if any.
	pin lock.Pin
}

type diagnosis struct {
	OK     bool      `json:"ok"`
	Checks []symptom `json:"checks"`
}

func (a *app) doctor() *cobra.Command {
	var o verify.RunOptions
	cmd := &cobra.Command{
		Use:   "doctor [NAME…]",
		Short: "Say why a server does not start, and what to run",
		Long: `It checks this machine's state and trust, the editors' entries, the guard's settings, and each pin
that "assay guard" would find from here. It starts only servers that you have allowed, and changes no pin.
A NAME is a pin's, or the one that an editor shows.`,
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			if o.Capture, err = a.captureOptions(nil); err != nil {
				return err
			}
			d := diagnosis{Checks: a.examine(cmd.Context(), names, o)}
			status := 0
			for _, s := range d.Checks {
				if s.Status == broken && status != failed {
					if status = failed; s.Code.Undecided() {
						status = undecided
					}
				}
			}
			d.OK = status == 0
			if err := result(a.out, d, func() { a.showDiagnosis(d) }); err != nil || d.OK {
				return err
			}
			return exitError{status: status}
		},
	}
	cmd.Flags().BoolVar(&o.NoConnect, "no-connect", false, "start and contact no server")
	a.statusFlags(cmd.Flags())
	a.lockFlag(cmd.Flags())
	a.listingFlags(cmd.Flags())
	return cmd
}

func (a *app) examine(ctx context.Context, names []string, o verify.RunOptions) []symptom {
	found := []symptom{examineProgram()}
	v, t, err := a.trusted()
	if err != nil {
		return append(found, symptom{Subject: "trust", Status: broken, Message: err.Error()})
	}
	found = append(found, examineHome(v.Home()), examineTrust(t))
	servers, unreadable := editors.List(".", v.Home())
	for _, err := range unreadable {
		found = append(found, symptom{Subject: "editor", Status: warning, Message: err.Error()})
	}
	names = a.guardedUnder(servers, names)
	pins, troubles := a.patients(names)
	pins = append(pins, hiddenGlobals(v, servers, pins)...)
	faults, entries := a.examineEditors(v, servers, names)
	found = slices.Concat(found, troubles, faults, a.examinePins(ctx, v, servers, pins, o))
	return a.examineGuards(ctx, entries, pins, found)
}

func examineProgram() symptom {
	if _, err := exec.LookPath("assay"); err != nil {
		return symptom{Subject: "program", Status: warning, Message: thisBuild().String() + ` is not on PATH as "assay", which is what editors run`}
	}
	return symptom{Subject: "program", Status: healthy, Message: thisBuild().String()}
}

func examineHome(home string) symptom {
	if err := checkWritable(filepath.Join(home, "probe")); err != nil {
		return symptom{Subject: "home", Status: broken, Message: fmt.Sprintf("a guard must write its status and events to ASSAY_HOME: %v", err)}
	}
	return symptom{Subject: "home", Status: healthy, Message: home}
}

func examineTrust(t verify.Trust) symptom {
	s := symptom{Subject: "trust", Status: healthy, Message: "no registry is trusted, so only unsigned pins pass"}
	switch {
	case len(t.Registries) > 0:
		var origins []string
		for _, r := range t.Registries {
			origins = append(origins, string(r.Origin))
		}
		s.Message = fmt.Sprintf("%s; max_age is %s", strings.Join(origins, ", "), t.MaxAge)
	case !*t.AllowUnsigned:
		s.Status, s.Message, s.Run = broken, "no registry is trusted and unsigned pins are refused, so nothing can pass", addTrust
	}
	return s
}

const addTrust = "assay trust add URL --fingerprint FP  # both from the registry's operator"

// patients returns the pins to examine, and why others cannot be.
func (a *app) patients(names []string) (pins []lock.Pin, troubles []symptom) {
	if len(names) == 0 {
		pins, err := a.pinsInReach()
		if err != nil {
			return pins, []symptom{{Subject: "lockfile", Status: broken, Message: err.Error(), Run: "git status " + lock.FileName + "  # mend it, or restore it"}}
		}
		if len(pins) == 0 {
			return nil, []symptom{{Subject: "lockfile", Status: warning, Message: "nothing is pinned, here or globally", Run: "assay config wrap"}}
		}
		return pins, nil
	}
	for _, name := range slices.Compact(names) {
		_, named, err := a.pins([]string{name})
		if pins = append(pins, named...); err != nil {
			run := "assay config wrap  # or give the server's whole name, such as com.acme/notes"
			if _, invalid := manifest.ParseName(name); invalid == nil {
				run = "assay pin " + diff.ShellWord(name) + " --follow"
			}
			troubles = append(troubles, symptom{Subject: name, Status: broken, Message: err.Error(), Run: run})
		}
	}
	return pins, troubles
}

func (a *app) showDiagnosis(d diagnosis) {
	labels := map[health]string{healthy: "ok  ", warning: "warn", broken: "FAIL"}
	for _, s := range d.Checks {
		if a.out.line("%s %s: %s", labels[s.Status], s.Subject, s.Message); s.Run != "" {
			a.out.line("       run: %s", s.Run)
		}
	}
}
