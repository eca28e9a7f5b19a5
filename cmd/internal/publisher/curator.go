package publisher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/curate"
	"github.com/assay-mcp/assay/cmd/internal/signer"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

const allowWithdrawnHelp = "run a server this one time although its release is rejected, quarantined or revoked"

// CuratorCommands returns the commands for people who publish other people's servers.
func CuratorCommands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{importCommand(a), refreshCommand(a), resignCommand(a)}
}

// curatorFlags are the flags that a curator's commands share.
type curatorFlags struct {
	key            signer.KeyFlags
	file           string
	allowWithdrawn bool
}

func (c *curatorFlags) defineCurator(flags *pflag.FlagSet) {
	c.key.Define(flags)
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&c.file, "curated", "", "`file` that records your imports (default: curated.json in ASSAY_HOME)")
	})
}

// recordPath returns the path of the file that records what the curator has confirmed and signed.
func (c *curatorFlags) recordPath(a *cli.App) (string, error) {
	if c.file == "" && a.Home == "" {
		return "", cli.WithHint(errors.New("there is no folder to record confirmations in"), "set ASSAY_HOME")
	}
	return filepath.Abs(cmp.Or(c.file, filepath.Join(a.Home, "curated.json")))
}

// openRecord locks and reads that file. The caller must close it.
func (c *curatorFlags) openRecord(ctx context.Context, a *cli.App) (*curate.Book, error) {
	path, err := c.recordPath(a)
	if err != nil {
		return nil, err
	}
	book, err := curate.OpenBook(ctx, path, time.Duration(a.Timeout))
	if errors.Is(err, curate.ErrBusy) {
		err = cli.Exit(cli.Undecided, err)
	}
	return book, err
}

// newCurator returns a curator with its key. The caller must still give it the result of openRecord.
func (c *curatorFlags) newCurator(a *cli.App, cmd *cobra.Command) (curator *curate.Curator, err error) {
	if c.key.File == "" {
		return nil, cli.UsageError(cmd, "--key KEY is required")
	}
	curator = &curate.Curator{Notice: cli.Progress, AllowWithdrawn: c.allowWithdrawn}
	curator.Private = []string{a.Home, c.key.File}
	if curator.Registry, err = a.Client(); err != nil {
		return nil, err
	}
	if curator.Locker, err = newLocker(a); err != nil {
		return nil, err
	}
	if curator.Capture, err = a.CaptureOptions(nil); err != nil {
		return nil, err
	}
	curator.Key, err = c.key.Load(cmd.Context())
	return curator, err
}

// reportResults prints what happened to each server, and fails if any of them failed.
func reportResults(out *cli.Output, results []curate.Result) error {
	type report struct {
		OK      bool            `json:"ok"`
		Servers []curate.Result `json:"servers"`
	}
	ok := curate.Count(results, curate.Failed) == 0
	status := 0
	for _, r := range results {
		if r.Outcome == curate.Failed && r.Unconfined {
			status = cli.WorseStatus(status, cli.Undecided)
		} else if r.Outcome == curate.Failed {
			status = cli.Failed
		}
	}
	err := cli.Print(out, report{ok, results}, func() {
		for _, r := range results {
			showResult(out.Line, r)
		}
		counts := []string{cli.Plural(len(results), "server")}
		for _, outcome := range []curate.Outcome{
			curate.Planned, curate.Submitted, curate.Unchanged, curate.Outdated, curate.Skipped, curate.Forgotten,
			curate.Failed,
		} {
			if n := curate.Count(results, outcome); n > 0 {
				counts = append(counts, fmt.Sprintf("%d %s", n, outcome))
			}
		}
		out.Line("%s", strings.Join(counts, ", "))
	})
	return cmp.Or(err, cli.ExitWith(status))
}

func showResult(line func(string, ...any), r curate.Result) {
	text := r.Ref()
	if r.Package != "" {
		text += fmt.Sprintf(" (%s)", r.Package)
	}
	if r.State != "" {
		text += fmt.Sprintf(" (%s)", r.State)
	}
	if r.Reason != "" {
		text += ": " + r.Reason
	}
	line("%-9s %s", r.Outcome, text)
	if r.Outcome == curate.Planned && !r.Launch.IsZero() {
		line("  launch  %s", r.Launch)
		line("  gets    %s", cmp.Or(strings.Join(r.Launch.Variables(), ", "), "no variable by name"))
	}
	if r.Code != "" && (r.Outcome == curate.Planned || r.Outcome == curate.Submitted) {
		line("  code    %s", r.Code)
	}
	if r.Outcome == curate.Planned && r.Captured != "" {
		line("  runs    %s", r.Captured)
	}
	if r.Permissions != "" && (r.Outcome == curate.Planned || r.Outcome == curate.Submitted) {
		line("  release %s", r.Permissions)
		if r.Advice != "" {
			line("          %s", r.Advice)
		}
	}
	if r.Outcome == curate.Planned || r.Outcome == curate.Failed {
		for _, note := range r.Notes {
			line("  note    %s", note)
		}
	}
}

func refreshCommand(a *cli.App) *cobra.Command {
	var o curatorFlags
	var forget, dryRun, relock, noSandbox bool
	cmd := cli.Command("refresh [NAME…]", nil, `Capture the imported servers again, and submit what has changed

It runs only the commands and URLs that you confirmed in "assay import". A
package that was imported by name moves to its newest version. It asks no
questions, so you can run it on a schedule.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		names, err := cli.ParseEach(args, manifest.ParseName)
		switch {
		case err != nil:
			return err
		case forget && len(names) == 0:
			return cli.UsageError(cmd, "--forget needs the names of servers")
		case dryRun && (forget || relock):
			return cli.UsageError(cmd, "--dry-run cannot go with --forget or --relock")
		case o.allowWithdrawn && len(names) == 0:
			return cli.UsageError(cmd, "--allow-withdrawn needs the names of servers")
		}
		book, err := o.openRecord(cmd.Context(), a)
		if err != nil {
			return err
		}
		defer book.Close()
		if names, err = book.Select(names); err != nil {
			return cli.Exit(cli.Failed, err)
		}
		var results []curate.Result
		switch {
		case forget:
			results, err = book.Forget(names)
		case len(names) == 0:
			cli.Warn("nothing has been imported; a scheduled run needs the same ASSAY_HOME as the import")
		case dryRun:
			curator := curate.Curator{Book: book, Notice: cli.Progress}
			curator.Capture.Timeout = time.Duration(a.Timeout)
			if curator.Locker, err = newLocker(a); err == nil {
				results = curator.Outdated(cmd.Context(), names)
			}
		default:
			var curator *curate.Curator
			if curator, err = o.newCurator(a, cmd); err != nil {
				return err
			}
			curator.Book, curator.Relock, curator.NoSandbox = book, relock, noSandbox
			results, err = curator.Refresh(cmd.Context(), names)
		}
		if err != nil {
			return err
		}
		return reportResults(a.Out, results)
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say which servers have a newer version, without starting any")
	cmd.Flags().BoolVar(&relock, "relock", false, "also take newer dependencies of packages that have not changed")
	defineNoSandbox(cmd.Flags(), &noSandbox)
	cmd.Flags().BoolVar(&forget, "forget", false, "stop refreshing these servers; their releases stay")
	cmd.Flags().BoolVar(&o.allowWithdrawn, "allow-withdrawn", false, allowWithdrawnHelp)
	o.defineCurator(cmd.Flags())
	a.MessageFlags(cmd.Flags())
	return cmd
}

func resignCommand(a *cli.App) *cobra.Command {
	var flags curatorFlags
	var o curate.ResignOptions
	var before string
	cmd := cli.Command("resign --key NEW", cli.Args(0, 0),
		`Sign your catalog again with a new key, after the old key has leaked

For each name that the leak has withdrawn, it submits the newest approved release
again, with a date added to the version. It signs only releases that your own
record shows you signed, and starts no server.`)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if o.Before, err = parseBefore(before); err != nil {
			return cli.UsageError(cmd, "--before %v", err)
		}
		curator, err := flags.newCurator(a, cmd)
		if err != nil {
			return err
		}
		if curator.Book, err = flags.openRecord(cmd.Context(), a); err != nil {
			return err
		}
		defer curator.Book.Close()
		history, err := ReplayLedger(cmd.Context(), a)
		if err != nil {
			return err
		}
		results, err := curator.Resign(cmd.Context(), history, o)
		if errors.Is(err, endpoint.ErrUnreachable) {
			return err
		} else if err != nil {
			return cli.Exit(cli.Failed, err)
		}
		err = reportResults(a.Out, results)
		if curate.Count(results, curate.Submitted) > 0 {
			cli.Notice(`next: a reviewer approves these with "assay review resigned PUBLISHER"`)
		}
		return err
	}
	cmd.Flags().StringVar(&before, "before", "", "also sign all releases submitted before this `time`, when the key "+
		"was still safe, such as 2026-03-02 (UTC) or 2026-03-02T09:00:00+01:00")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "show what would be signed, without changing anything")
	flags.defineCurator(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
}

func parseBefore(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t, err = time.Parse(time.DateOnly, text)
	}
	if err != nil {
		return t, fmt.Errorf("takes a time such as 2026-03-02 or 2026-03-02T09:00:00+01:00, not %.40q", text)
	}
	if t.After(time.Now()) {
		return t, errors.New("is in the future, so it would include everything that was signed with the leaked key")
	}
	return t, nil
}

// ReplayLedger verifies the ledger with this user's trust, so that a changed database row cannot affect the result.
func ReplayLedger(ctx context.Context, a *cli.App) (*curate.History, error) {
	v, err := a.Verifier()
	if err != nil {
		return nil, err
	}
	h := curate.NewHistory()
	return h, v.Entries(ctx, h.Add)
}
