package setup

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/show"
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

func defineEditFlags(a *cli.App, cmd *cobra.Command, o *editFlags) {
	o.addConsent(cmd.Flags())
	cmd.Flags().BoolVar(&o.exact, "exact", false, "pin one release of a catalog server, instead of following the catalog")
	cmd.Flags().BoolVar(&o.follow, "follow", true, "take a catalog server's releases as the registry approves them")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if o.exact && o.follow && cmd.Flags().Changed("follow") {
			return cli.UsageError(cmd, "give --exact or --follow, not both")
		}
		return nil
	}
	cli.DefineSettings(cmd.Flags(), func(f *pflag.FlagSet) {
		f.StringVar(&o.by, "pinned-by", "", "the `name` to record (default: your user name)")
	})
	a.LockFlag(cmd.Flags())
}

func newPlan(a *cli.App, o editFlags) (plan *editors.Plan, err error) {
	plan = &editors.Plan{Exact: o.exact || !o.follow, Pin: verify.PinOptions{By: cmp.Or(o.by, cli.UserName())}}
	plan.Pin.KeepBlock = true
	if plan.Pin.Capture, err = a.CaptureOptions(nil); err != nil {
		return nil, err
	}
	if plan.Verifier, err = a.Verifier(); err != nil {
		return nil, err
	}
	// A lockfile counts as the global one by its folder, which must exist for that.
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

// applyPlan shows a plan, asks, and writes it. It returns the exit status for the entries that it had to leave.
func applyPlan(ctx context.Context, out *cli.Output, plan *editors.Plan, files []*editors.File, o editFlags) (status int, err error) {
	if plan.Propose(ctx, !o.dryRun); ctx.Err() != nil {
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
		if problem, ok := errors.AsType[*verify.Problem](c.Err); ok && problem.Code.Undecided() {
			status = cli.WorseStatus(status, cli.Undecided)
		} else if c.Err != nil {
			status = cli.WorseStatus(status, cli.Failed)
		} else {
			changes++
		}
	}
	if done.Written = changes > 0 && !o.dryRun; done.Written {
		if err := cmp.Or(out.Err, cli.Confirm(ctx, o.yes, "Make these changes?")); err != nil {
			return 0, err
		}
		if err := acceptPins(plan); err != nil {
			return 0, err
		}
		done.Files, unsaved = saveFiles(out, plan, files)
	}
	if unsaved > 0 {
		status = cli.WorseStatus(status, cli.Misused)
	}
	return status, cli.Print(out, done, func() {
		for _, f := range done.Files {
			out.Line("wrote %s%s", f.File, strings.TrimSuffix("; its backup is "+f.Backup, "; its backup is "))
		}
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
func saveFiles(out *cli.Output, plan *editors.Plan, files []*editors.File) (written []editedFile, unsaved int) {
	for _, f := range files {
		if !f.Changed() {
			continue
		}
		if backup, err := backupsOf(out, plan.Verifier).Save(f); cli.Report(err) != 0 {
			unsaved++
		} else {
			written = append(written, editedFile{f.Place.String(), backup})
		}
	}
	return written, unsaved
}

// showChange prints launches and names, never the file's own text, which holds secrets.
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
