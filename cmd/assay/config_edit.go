package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/verify"
)

// editFlags are those of the commands that change editors' files.
type editFlags struct {
	editors                    editorChoice
	yes, dryRun, exact, follow bool
	by                         string
}

func (o *editFlags) addConsent(f *pflag.FlagSet) {
	f.BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	f.BoolVar(&o.dryRun, "dry-run", false, "show the change, and start and write nothing")
}

func (a *app) editFlags(cmd *cobra.Command, o *editFlags) {
	o.addConsent(cmd.Flags())
	cmd.Flags().BoolVar(&o.exact, "exact", false, "pin one release of a catalog server, instead of following the catalog")
	cmd.Flags().BoolVar(&o.follow, "follow", true, "take a catalog server's releases as the registry approves them")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if o.exact && o.follow && cmd.Flags().Changed("follow") {
			return usage(cmd, "give --exact or --follow, not both")
		}
		return nil
	}
	settings(cmd.Flags(), func(f *pflag.FlagSet) {
		f.StringVar(&o.by, "pinned-by", "", "the `name` to record (default: your user name)")
	})
	a.lockFlag(cmd.Flags())
}

func (a *app) newPlan(o editFlags) (plan *editors.Plan, err error) {
	plan = &editors.Plan{Exact: o.exact || !o.follow, Pin: verify.PinOptions{By: cmp.Or(o.by, userName())}}
	plan.Pin.KeepBlock = true
	if plan.Pin.Capture, err = a.captureOptions(nil); err != nil {
		return nil, err
	}
	if plan.Verifier, err = a.verifier(); err != nil {
		return nil, err
	}
	// A lockfile counts as the global one by its folder, which must exist for that.
	return plan, os.MkdirAll(plan.Verifier.Home(), 0o700)
}

type (
	editReport struct {
		Written bool          `json:"written"`
		Entries []editedEntry `json:"entries"`
		Pins    []pinned      `json:"pins"`
		Files   []editedFile  `json:"files"`
	}
	editedEntry struct {
		File   string   `json:"file"`
		Server string   `json:"server"`
		Argv   []string `json:"argv,omitempty"`
		Env    []string `json:"env,omitempty"`
		Notes  []string `json:"notes,omitempty"`
		Error  string   `json:"error,omitempty"`
	}
	editedFile struct {
		File   string `json:"file"`
		Backup string `json:"backup,omitempty"`
	}
)

// carryOut shows a plan, asks, and writes it. It returns the exit status for the entries that it had to leave.
func (a *app) carryOut(ctx context.Context, plan *editors.Plan, files []*editors.File, o editFlags) (status int, err error) {
	if plan.Propose(ctx, !o.dryRun); ctx.Err() != nil {
		return 0, ctx.Err()
	}
	plan.Edit()
	var done editReport
	for _, pin := range plan.Pins {
		if pin.Proposal != nil {
			a.showProposal(pin.Proposal)
			done.Pins = append(done.Pins, pinnedFrom(pin.Proposal))
		}
	}
	changes, unsaved := 0, 0
	for _, c := range plan.Changes {
		done.Entries = append(done.Entries, a.showChange(c))
		if problem, ok := errors.AsType[*verify.Problem](c.Err); ok && problem.Code.Undecided() {
			status = graver(status, undecided)
		} else if c.Err != nil {
			status = graver(status, failed)
		} else {
			changes++
		}
	}
	if done.Written = changes > 0 && !o.dryRun; done.Written {
		if err := cmp.Or(a.out.err, confirm(ctx, o.yes, "Make these changes?")); err != nil {
			return 0, err
		}
		if err := acceptPins(plan); err != nil {
			return 0, err
		}
		done.Files, unsaved = a.saveFiles(plan, files)
	}
	if unsaved > 0 {
		status = graver(status, misused)
	}
	return status, result(a.out, done, func() {
		for _, f := range done.Files {
			a.out.line("wrote %s%s", f.File, strings.TrimSuffix("; its backup is "+f.Backup, "; its backup is "))
		}
		switch left := len(plan.Changes) - changes; {
		case unsaved > 0:
			a.out.line("%s could not be written", plural(unsaved, "file"))
		case left > 0:
			a.out.line("%s could not be guarded", plural(left, "server"))
		case changes == 0:
			a.out.line("nothing to change")
		case o.dryRun:
			a.out.line("nothing was changed")
		default:
			a.out.line(`restart the editor; "assay config unwrap" undoes this`)
		}
	})
}

// acceptPins comes before the files, so that a crash leaves no entry without its pin.
func acceptPins(plan *editors.Plan) error {
	for _, pin := range plan.Pins {
		if pin.Proposal != nil {
			if err := pin.Proposal.Accept(); err != nil {
				return err
			}
		}
	}
	return editors.RememberPath(plan.Verifier.Home())
}

// saveFiles goes on past a file that cannot be written, such as one that a running editor has just rewritten.
func (a *app) saveFiles(plan *editors.Plan, files []*editors.File) (written []editedFile, unsaved int) {
	for _, f := range files {
		if !f.Changed() {
			continue
		}
		if backup, err := a.backups(plan.Verifier).Save(f); report(err) != 0 {
			unsaved++
		} else {
			written = append(written, editedFile{f.Place.String(), backup})
		}
	}
	return written, unsaved
}

// showChange prints launches and names, never the file's own text, which holds secrets.
func (a *app) showChange(c *editors.Change) editedEntry {
	e := editedEntry{File: c.Server.Place.String(), Server: c.Server.Key}
	if c.Err != nil {
		e.Error = c.Err.Error()
		notice("assay: %s:%d: %s was left alone: %s", e.File, c.Server.Line, e.Server, e.Error)
		return e
	}
	e.Argv, e.Env, e.Notes = c.Argv, c.Gained, c.Notes
	a.out.line("%s: %s", e.File, e.Server)
	if !c.Was.IsZero() {
		a.out.line("  - %s", c.Was)
	}
	a.out.line("  + %s", strings.Join(e.Argv, " "))
	if len(e.Env) > 0 {
		a.out.line("  + env %s", strings.Join(e.Env, ", "))
	}
	for _, note := range e.Notes {
		a.out.line("  note: %s", note)
	}
	return e
}
