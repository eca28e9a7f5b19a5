package setup

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/verify"
)

// editFlags are the flags of the commands that change editors' files.
type editFlags struct {
	editors                    editorChoice
	yes, dryRun, exact, follow bool
	by                         string
}

func (o *editFlags) defineConsent(f *pflag.FlagSet) {
	f.BoolVarP(&o.yes, "yes", "y", false, "do not ask for confirmation")
	f.BoolVar(&o.dryRun, "dry-run", false, "show the changes without starting or writing anything")
}

// define defines the flags that wrap and install share.
func (o *editFlags) define(a *cli.App, cmd *cobra.Command) {
	f := cmd.Flags()
	o.defineConsent(f)
	f.BoolVar(&o.exact, "exact", false, "pin one release of a catalog server, instead of following the catalog")
	f.BoolVar(&o.follow, "follow", true, "use new releases of a catalog server as the registry approves them")
	cli.PinnedByFlag(f, &o.by)
	a.LockFlags(f)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if o.exact && o.follow && f.Changed("follow") {
			return cli.UsageError(cmd, "give --exact or --follow, not both")
		}
		return nil
	}
}

func newPlan(a *cli.App, o editFlags) (plan *editors.Plan, err error) {
	v, err := a.Verifier()
	if err != nil {
		return nil, err
	}
	plan = editors.NewPlan(v)
	plan.Exact = o.exact || !o.follow
	plan.Pin = verify.PinOptions{By: cmp.Or(o.by, cli.UserName()), KeepBlock: true}
	if plan.Pin.Capture, err = a.CaptureOptions(nil); err != nil {
		return nil, err
	}
	// The global lockfile is recognised by its folder, so that folder must exist.
	return plan, os.MkdirAll(plan.Verifier.Home(), 0o700)
}

type (
	editReport struct {
		Written bool          `json:"written"`
		Entries []editedEntry `json:"entries"`
		Pins    []show.Pinned `json:"pins"`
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

// applyPlan shows a plan, asks, and writes it. It returns the exit status for the entries that it could not guard.
func applyPlan(
	ctx context.Context, out *cli.Output, plan *editors.Plan, files []*editors.File, o editFlags,
) (status int, err error) {
	plan.Propose(ctx, !o.dryRun)
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	plan.Edit()
	var done editReport
	for _, pin := range plan.Pins {
		if pin.Proposal != nil {
			show.Proposal(out, pin.Proposal)
			done.Pins = append(done.Pins, show.PinnedFrom(pin.Proposal))
		}
	}
	changes, unsaved := 0, 0
	for _, c := range plan.Changes {
		done.Entries = append(done.Entries, showChange(out, c))
		if c.Err != nil {
			status = cli.WorseStatus(status, cli.CodeStatus(verify.CodeOf(c.Err)))
		} else {
			changes++
		}
	}
	done.Written = changes > 0 && !o.dryRun
	if done.Written {
		if err := out.Confirm(ctx, o.yes, "Make these changes?"); err != nil {
			return 0, err
		}
		// The pins are written before the files, so a crash leaves no entry without its pin.
		if err := acceptPins(plan); err != nil {
			return 0, err
		}
		done.Files, unsaved = saveFiles(backupsOf(plan.Verifier), files)
	}
	if unsaved > 0 {
		status = cli.Misused
	}
	return status, cli.Print(out, done, func() {
		showWritten(out, done.Files)
		switch left := len(plan.Changes) - changes; {
		case unsaved > 0:
			out.Line("%s could not be written", cli.Plural(unsaved, "file"))
		case left > 0:
			out.Line("%s could not be guarded", cli.Plural(left, "server"))
		case changes == 0:
			out.Line("nothing to change")
		case o.dryRun:
			out.Line("nothing was changed")
		default:
			out.Line(`restart the editor; "assay config unwrap" undoes this`)
		}
	})
}

func showWritten(out *cli.Output, files []editedFile) {
	for _, f := range files {
		if f.Backup == "" {
			out.Line("wrote %s", f.File)
		} else {
			out.Line("wrote %s; its backup is %s", f.File, f.Backup)
		}
	}
}

func acceptPins(plan *editors.Plan) error {
	var proposals []*verify.Proposal
	for _, pin := range plan.Pins {
		if pin.Proposal != nil {
			proposals = append(proposals, pin.Proposal)
		}
	}
	if err := verify.AcceptAll(proposals); err != nil {
		return err
	}
	return editors.RememberPath(plan.Verifier.Home())
}

// saveFiles continues after a file that cannot be written, such as one that a running editor has just changed.
func saveFiles(backups editors.Backups, files []*editors.File) (written []editedFile, unsaved int) {
	for _, f := range files {
		if !f.Changed() {
			continue
		}
		if backup, err := backups.Save(f); err != nil {
			cli.Report(err)
			unsaved++
		} else {
			written = append(written, editedFile{f.Place.String(), backup})
		}
	}
	return written, unsaved
}

// showChange prints launches and names. It never prints the file's own text, which holds secrets.
func showChange(out *cli.Output, c *editors.Change) editedEntry {
	e := editedEntry{File: c.Server.Place.String(), Server: c.Server.Key}
	if c.Err != nil {
		e.Error = c.Err.Error()
		cli.Notice("assay: %s:%d: %s was left alone: %s", e.File, c.Server.Line, e.Server, e.Error)
		return e
	}
	e.Argv, e.Env, e.Notes = c.Argv, c.Gained, c.Notes
	out.Line("%s: %s", e.File, e.Server)
	if !c.Was.IsZero() {
		out.Line("  - %s", c.Was)
	}
	out.Line("  + %s", strings.Join(e.Argv, " "))
	if len(e.Env) > 0 {
		out.Line("  + env %s", strings.Join(e.Env, ", "))
	}
	for _, note := range e.Notes {
		out.Line("  note: %s", note)
	}
	return e
}
