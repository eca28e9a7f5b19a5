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

// CuratorCommands returns the commands for people who publish other people's servers.
func CuratorCommands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{importCommand(a), refreshCommand(a), resignCommand(a)}
}

const allowWithdrawnHelp = "run a server this once, although its release is rejected, quarantined or revoked"

// curatorFlags are those that import and refresh share.
type curatorFlags struct{ file string }

func (c *curatorFlags) define(a *cli.App, flags *pflag.FlagSet) {
	signer.SigningFlags(a, flags)
	a.ListingFlags(flags)
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&c.file, "curated", "", "the `file` of what you have confirmed (default: curated.json in the home folder)")
	})
}

func (c *curatorFlags) path(a *cli.App) (string, error) {
	if c.file == "" && a.Home == "" {
		return "", cli.WithHint(errors.New("there is no folder to record confirmations in"), "set ASSAY_HOME")
	}
	return filepath.Abs(cmp.Or(c.file, filepath.Join(a.Home, "curated.json")))
}

func (c *curatorFlags) read(a *cli.App) (*curate.Book, error) {
	path, err := c.path(a)
	if err != nil {
		return nil, err
	}
	return curate.ReadBook(path)
}

func (c *curatorFlags) open(ctx context.Context, a *cli.App) (*curate.Book, error) {
	path, err := c.path(a)
	if err != nil {
		return nil, err
	}
	book, err := curate.OpenBook(ctx, path, time.Duration(a.Timeout))
	if errors.Is(err, curate.ErrBusy) {
		err = cli.Exit(cli.Undecided, err)
	}
	return book, err
}

// newCurator returns one that lacks only its book.
func newCurator(a *cli.App, cmd *cobra.Command) (c *curate.Curator, err error) {
	if a.KeyFile == "" {
		return nil, cli.UsageError(cmd, "--key KEY is required")
	}
	c = &curate.Curator{Notice: cli.Progress}
	if c.Registry, err = a.Client(); err != nil {
		return nil, err
	}
	if c.Capture, err = a.CaptureOptions(nil); err != nil {
		return nil, err
	}
	c.Key, err = signer.SigningKey(cmd.Context(), a)
	return c, err
}

func serverNames(args []string) (names []manifest.Name, err error) {
	for _, arg := range args {
		name, err := manifest.ParseName(arg)
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, nil
}

// reportResults prints a report, and fails if a server did.
func reportResults(out *cli.Output, results []curate.Result) error {
	type report struct {
		OK      bool            `json:"ok"`
		Servers []curate.Result `json:"servers"`
	}
	ok := curate.Count(results, curate.Failed) == 0
	err := cli.Print(out, report{ok, results}, func() {
		for _, r := range results {
			showResult(out.Line, r)
		}
		counts := []string{cli.Plural(len(results), "server")}
		for _, outcome := range []curate.Outcome{curate.Planned, curate.Submitted, curate.Unchanged, curate.Skipped, curate.Forgotten, curate.Failed} {
			if n := curate.Count(results, outcome); n > 0 {
				counts = append(counts, fmt.Sprintf("%d %s", n, outcome))
			}
		}
		out.Line("%s", strings.Join(counts, ", "))
	})
	return cli.FailIf(!ok, err)
}

func showResult(line func(string, ...any), r curate.Result) {
	text := r.Ref()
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
	if r.Outcome == curate.Planned || r.Outcome == curate.Failed {
		for _, note := range r.Notes {
			line("  note    %s", note)
		}
	}
}

func refreshCommand(a *cli.App) *cobra.Command {
	var o curatorFlags
	var forget, allowWithdrawn bool
	cmd := &cobra.Command{
		Use:   "refresh [NAME…]",
		Short: "Capture the imported servers again, and submit what changed",
		Long:  `Runs only the launches that you confirmed in "assay import", and asks nothing, so a schedule can run it.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			names, err := serverNames(args)
			if err != nil {
				return err
			}
			if forget && len(names) == 0 {
				return cli.UsageError(cmd, "--forget needs the names of servers")
			}
			if allowWithdrawn && len(names) == 0 {
				return cli.UsageError(cmd, "--allow-withdrawn needs the names of servers")
			}
			book, err := o.open(cmd.Context(), a)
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
				cli.Warn("nothing has been imported; a schedule needs the ASSAY_HOME that the import had")
			default:
				results, err = refreshAll(a, cmd, book, names, allowWithdrawn)
			}
			if err != nil {
				return err
			}
			return reportResults(a.Out, results)
		},
	}
	cmd.Flags().BoolVar(&forget, "forget", false, "stop refreshing these servers; their releases stay")
	cmd.Flags().BoolVar(&allowWithdrawn, "allow-withdrawn", false, allowWithdrawnHelp)
	o.define(a, cmd.Flags())
	// These are recorded with each server at its import.
	_ = cmd.Flags().MarkHidden("protocol")
	_ = cmd.Flags().MarkHidden("client-capabilities")
	return cmd
}

func refreshAll(
	a *cli.App, cmd *cobra.Command, book *curate.Book, names []manifest.Name, allowWithdrawn bool,
) ([]curate.Result, error) {
	curator, err := newCurator(a, cmd)
	if err != nil {
		return nil, err
	}
	curator.Book, curator.AllowWithdrawn = book, allowWithdrawn
	return curator.Refresh(cmd.Context(), names)
}

func resignCommand(a *cli.App) *cobra.Command {
	var flags curatorFlags
	var o curate.ResignOptions
	var before string
	cmd := &cobra.Command{
		Use:   "resign --key NEW",
		Short: "Sign your catalog again under a new key, after the old one has leaked",
		Long: `Submits the newest approved release of each name that the leak has withdrawn, under a dated version.
It takes only what your own record shows that you signed, and starts no server.`,
		Args: cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.Before, err = parseBefore(before); err != nil {
				return cli.UsageError(cmd, "--before %v", err)
			}
			curator, err := newCurator(a, cmd)
			if err != nil {
				return err
			}
			if curator.Book, err = flags.open(cmd.Context(), a); err != nil {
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
				cli.Notice("next: a reviewer approves these with \"assay review resigned PUBLISHER\"")
			}
			return err
		},
	}
	cmd.Flags().StringVar(&before, "before", "", "also vouch for all that was submitted before this `time`, when the key was still safe: 2026-03-02 (UTC) or 2026-03-02T09:00:00+01:00")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "show what would be signed, and change nothing")
	flags.define(a, cmd.Flags())
	cli.NeverAsks(cmd)
	for _, unused := range []string{"protocol", "client-capabilities", "max-pages", "max-message-bytes"} {
		_ = cmd.Flags().MarkHidden(unused)
	}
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
		return t, errors.New("is in the future, so it would vouch for all that the thief has signed")
	}
	return t, nil
}

// ReplayLedger replays the ledger under this user's trust, so that a row in the database decides nothing.
func ReplayLedger(ctx context.Context, a *cli.App) (*curate.History, error) {
	v, err := a.Verifier()
	if err != nil {
		return nil, err
	}
	h := curate.NewHistory()
	return h, v.Entries(ctx, h.Add)
}
