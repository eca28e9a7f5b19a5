// Package doctor has the command that explains why a server does not start.
//
// It checks the machine, the editors' entries, each pin, and each entry's guard. It starts only servers that
// the user has allowed, and changes no pin.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/setup"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
)

type status string

const (
	passed  status = "ok"
	warning status = "warn"
	failed  status = "fail"
)

// A check is one line of the report.
type check struct {
	Subject string      `json:"subject"`
	Status  status      `json:"status"`
	Code    verify.Code `json:"code,omitempty"`
	Message string      `json:"message"`
	// Run is a command that fixes the problem, or shows more about it.
	Run string `json:"run,omitempty"`

	// pin is the pin that the line is about, if any.
	pin lock.Pin
}

// Command returns the command "assay doctor".
func Command(a *cli.App) *cobra.Command {
	type report struct {
		OK     bool    `json:"ok"`
		Checks []check `json:"checks"`
	}
	var o verify.RunOptions
	cmd := cli.Command("doctor [NAME…]", nil, `Explain why a server does not start, and what to run to fix it

It checks this machine's state and trust, the editors' entries, the guard's
settings, and each pin that "assay guard" would find from here. It starts only
servers that you have allowed, and changes no pin. It installs locked code again
if that has been edited. A NAME is the name of a pin, or the name that an editor
shows.`)
	cmd.RunE = func(cmd *cobra.Command, names []string) (err error) {
		if o.Capture, err = a.CaptureOptions(nil); err != nil {
			return err
		}
		checks, exit := runChecks(cmd.Context(), a, names, o), 0
		for _, c := range checks {
			if c.Status == failed {
				exit = cli.WorseStatus(exit, cli.CodeStatus(c.Code))
			}
		}
		err = cli.Print(a.Out, report{exit == 0, checks}, func() { showChecks(a.Out, checks) })
		return cmp.Or(err, cli.ExitWith(exit))
	}
	cmd.Flags().BoolVar(&o.NoConnect, "no-connect", false, "do not start or contact any server")
	a.StatusFlags(cmd.Flags())
	a.LockFlags(cmd.Flags())
	a.ListingFlags(cmd.Flags())
	return cmd
}

func showChecks(out *cli.Output, checks []check) {
	labels := map[status]string{passed: "ok  ", warning: "warn", failed: "FAIL"}
	for _, c := range checks {
		out.Line("%s %s: %s", labels[c.Status], c.Subject, c.Message)
		if c.Run != "" {
			out.Line("       run: %s", c.Run)
		}
	}
}

// A doctor collects the checks of one run.
type doctor struct {
	app      *cli.App
	verifier *verify.Verifier
	// entries are the servers in the editors' files.
	entries []*editors.Server
	// pins are those that a guard would find from here, and pinsErr says why some could not be read.
	pins    []lock.Pin
	pinsErr error
	// selfService means that a guard may pin an approved server by itself.
	selfService bool
	checks      []check
}

// add adds a check. The result is valid until the next one is added.
func (d *doctor) add(s status, subject, message, run string) *check {
	d.checks = append(d.checks, check{Subject: subject, Status: s, Message: message, Run: run})
	return &d.checks[len(d.checks)-1]
}

func runChecks(ctx context.Context, a *cli.App, names []string, o verify.RunOptions) []check {
	d := &doctor{app: a}
	if _, err := exec.LookPath("assay"); err != nil {
		d.add(warning, "program", a.Build.String()+` is not on PATH as "assay", which is what editors run`, "")
	} else {
		d.add(passed, "program", a.Build.String(), "")
	}
	v, verifierErr := a.Verifier()
	t, err := a.Trust()
	if err := cmp.Or(verifierErr, err); err != nil {
		d.add(failed, "trust", err.Error(), "")
		return d.checks
	}
	if err := checkWritable(filepath.Join(v.Home(), "probe")); err != nil {
		d.add(failed, "home", "a guard must write its status and events to ASSAY_HOME: "+err.Error(), "")
	} else {
		d.add(passed, "home", v.Home(), "")
	}
	d.checkTrust(t)
	d.checkSandbox(ctx)
	entries, unreadable := editors.List(".", v.Home())
	for _, err := range unreadable {
		d.add(warning, "editor", err.Error(), "")
	}
	d.verifier, d.entries = v, entries
	d.pins, d.pinsErr = a.ReachablePins()
	d.checkPolicies(ctx)
	names = d.resolveEntryNames(names)
	pins := d.pinsToCheck(names)
	pins = append(pins, d.shadowedGlobalPins(pins)...)
	guarded := d.checkEntries(names)
	d.checkPins(ctx, pins, o)
	d.checkGuards(ctx, guarded, pins)
	v.Installs().Prune()
	return d.checks
}

func (d *doctor) checkTrust(t verify.Trust) {
	var origins []string
	for _, r := range t.Registries {
		origins = append(origins, string(r.Origin))
	}
	switch {
	case len(origins) > 0:
		d.add(passed, "trust", fmt.Sprintf("%s; max_age is %s", strings.Join(origins, ", "), t.MaxAge), "")
	case *t.AllowUnsigned:
		d.add(passed, "trust", "no registry is trusted, so only unsigned pins pass", "")
	default:
		d.add(failed, "trust", "no registry is trusted and unsigned pins are refused, so nothing can pass",
			cli.TrustCommand)
	}
}

// resolveEntryNames replaces each name that only an editor uses with the name of that entry's pin.
func (d *doctor) resolveEntryNames(names []string) []string {
	for i, name := range names {
		at := slices.IndexFunc(d.entries, func(s *editors.Server) bool { return s.Key == name && s.Guards.Name != "" })
		if _, pinned := lock.Lookup(d.pins, manifest.Name(cli.LocalName(name))); !pinned && at >= 0 {
			names[i] = string(d.entries[at].Guards.Name)
		}
	}
	return names
}

const inspectLockfile = "git status " + lock.FileName + "  # fix it, or restore it"

// pinsToCheck returns the named pins, or all pins if there are no names. It reports those that it cannot find.
func (d *doctor) pinsToCheck(names []string) (pins []lock.Pin) {
	if len(names) == 0 {
		if d.pinsErr != nil {
			d.add(failed, "lockfile", d.pinsErr.Error(), inspectLockfile)
		} else if len(d.pins) == 0 {
			d.add(warning, "lockfile", "nothing is pinned, here or globally", "assay config wrap")
		}
		return slices.Clone(d.pins)
	}
	for _, name := range slices.Compact(names) {
		_, named, err := d.app.Pins([]string{name})
		pins = append(pins, named...)
		if err != nil {
			run := "assay config wrap  # or give the server's whole name, such as com.acme/notes"
			if d.pinsErr != nil {
				run = inspectLockfile
			} else if parsed, invalid := manifest.ParseName(name); invalid == nil && parsed.Namespace() != "local" {
				run = "assay pin " + diff.ShellWord(name) + " --follow"
			}
			d.add(failed, name, err.Error(), run)
		}
	}
	return pins
}

// shadowedGlobalPins returns the global pins that a user's entry uses, although the repository pins the same name.
func (d *doctor) shadowedGlobalPins(pins []lock.Pin) []lock.Pin {
	global, _ := cli.ReadPins(d.verifier.GlobalLockfile())
	return slices.DeleteFunc(global, func(pin lock.Pin) bool {
		near, ok := lock.Lookup(pins, pin.Name)
		used := slices.ContainsFunc(d.entries, func(s *editors.Server) bool {
			return s.Guards.Name.Lower() == pin.Name.Lower() && s.NamesGlobalLockfile(d.verifier.Home())
		})
		return !ok || !used || cli.SameFile(near.File, pin.File)
	})
}

// checkEntries checks the editors' entries for the names, or all entries if there are no names.
// It returns the entries whose guard should be tried.
func (d *doctor) checkEntries(names []string) (guarded []*editors.Server) {
	home := d.verifier.Home()
	for _, s := range d.entries {
		name := s.Guards.Name
		asked := len(names) == 0 || slices.ContainsFunc(names, func(given string) bool {
			return given == s.Key || manifest.Name(cli.LocalName(given)).Lower() == name.Lower()
		})
		subject, scope := fmt.Sprintf("%s:%d", s.Place, s.Line), ""
		if s.Root == "" {
			scope = " --global"
		}
		// An entry in a subfolder uses the lockfile there, and a user's entry uses the global one.
		// A lockfile that cannot be read is reported with the pins.
		lockfile, _ := setup.LockfileOf(d.app, d.verifier, s.Place)
		own, _ := cli.ReadPins(lockfile)
		if !s.NamesGlobalLockfile(home) {
			own = slices.Concat(own, d.pins)
		}
		switch _, pinned := lock.Lookup(own, name); {
		case !asked || s.Disabled:
		case name == "":
			d.add(warning, subject, fmt.Sprintf("%q has no guard", s.Key), "assay config wrap"+scope)
		case s.LostProgram():
			d.add(failed, subject, fmt.Sprintf("the PATH or command of %q does not lead to assay", s.Key),
				"assay config wrap"+scope)
		case !pinned && d.selfService && name.Namespace() != "local" && !s.NamesLockfile(home):
			message := fmt.Sprintf("%q guards %s, which its guard will pin if it is approved", s.Key, name)
			d.add(warning, subject, message, "")
		case !pinned && d.pinsErr == nil && len(names) == 0 && !s.NamesLockfile(home):
			run := "assay config wrap " + diff.ShellWord(s.Place.String())
			if name.Namespace() == "local" {
				missing := lock.Pin{File: lockfile}
				missing.Name = name
				run = cli.PinCommand(d.verifier, missing, "pin") + " --unsigned" + cli.OwnCommand
			}
			d.add(failed, subject, fmt.Sprintf("%q guards %s, which is not pinned", s.Key, name), run)
		default:
			guarded = append(guarded, s)
		}
	}
	return guarded
}

// checkWritable checks that a file could be appended to, or created with its folders. It leaves nothing behind.
func checkWritable(path string) error {
	info, err := os.Stat(path)
	switch {
	case err == nil && !info.IsDir() && !info.Mode().IsRegular():
		// Opening a pipe would wait for its reader.
		return nil
	case err == nil:
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			return err
		}
		return f.Close()
	}
	for errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
		_, err = os.Stat(path)
	}
	if err != nil {
		return err
	}
	probe, err := os.CreateTemp(path, "probe")
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}
