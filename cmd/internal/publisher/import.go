package publisher

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/curate"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

type importFlags struct {
	cli.LaunchFlags
	curatorFlags
	upstream, search            string
	yes, dryRun, allowWithdrawn bool
}

func importCommand(a *cli.App) *cobra.Command {
	var o importFlags
	cmd := &cobra.Command{
		Use:   "import (server.json… | --upstream URL [NAME…] [--search TEXT]) [-- COMMAND… | --url URL]",
		Short: "Capture, sign and submit other people's servers, as their curator",
		Long: `Shows the command or URL of each server, and the variables that it would get.
Once you confirm, it runs them on this machine, with your rights. Repeat the command to resume.`,
	}
	f := cmd.Flags()
	f.StringVar(&o.upstream, "upstream", "", "`URL` of a registry with the MCP Registry API, to take the documents from")
	f.StringVar(&o.search, "search", "", "take the upstream's servers whose names hold this `text`")
	f.BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	f.BoolVar(&o.dryRun, "dry-run", false, "show the plan, and start and contact no server")
	f.BoolVar(&o.allowWithdrawn, "allow-withdrawn", false, allowWithdrawnHelp)
	o.LaunchFlags.Define(f)
	o.curatorFlags.define(a, f)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sources := cli.BeforeCommand(cmd, args)
		choice, err := importChoice(a, cmd, o, args, sources)
		if err != nil {
			return err
		}
		book, err := o.read(a)
		if err != nil {
			return err
		}
		entries, err := readEntries(cmd.Context(), a, o, sources)
		if err != nil {
			return err
		}
		return importPlan(a, cmd, o, book.Plan(entries, choice))
	}
	return cmd
}

func importChoice(a *cli.App, cmd *cobra.Command, o importFlags, args, sources []string) (c curate.Choice, err error) {
	c.Bulk = len(sources) != 1 || o.search != ""
	c.Launch, err = o.Launch(cmd, args)
	switch {
	case err != nil:
		return c, err
	case o.upstream == "" && o.search != "":
		return c, cli.UsageError(cmd, "--search goes with --upstream URL")
	case o.upstream == "" && len(sources) == 0:
		return c, cli.UsageError(cmd, "give server.json files, or --upstream URL")
	case c.Bulk && o.allowWithdrawn:
		return c, cli.UsageError(cmd, "--allow-withdrawn goes with exactly one file or name")
	case c.Bulk && !c.Launch.IsZero():
		return c, cli.UsageError(cmd, "-- COMMAND and --url URL go with exactly one file or name")
	case len(c.Launch.Command) > 0:
		// A schedule runs the command from elsewhere.
		if c.Launch.Dir, err = os.Getwd(); err != nil {
			return c, err
		}
	}
	if !c.Launch.IsZero() {
		err = c.Launch.Check()
	}
	dynamic, dynamicErr := o.DynamicKinds()
	_, optionsErr := a.CaptureOptions(dynamic)
	c.Listing = curate.Listing{Protocol: a.Protocol, Capabilities: a.Capabilities, Dynamic: dynamic}
	return c, cmp.Or(err, dynamicErr, optionsErr)
}

func readEntries(ctx context.Context, a *cli.App, o importFlags, sources []string) (entries []curate.Entry, err error) {
	if o.upstream == "" {
		for _, path := range sources {
			data, err := cli.ParseFile(path, curate.MaxDocumentBytes, func(data []byte) ([]byte, error) {
				data = strictjson.Text(data)
				return data, strictjson.Check(data, a.Limits.Depth)
			})
			if err != nil && len(sources) == 1 {
				return nil, err
			}
			entries = append(entries, curate.Entry{Label: path, Document: data, Err: err})
		}
		return entries, nil
	}
	base, err := curate.UpstreamURL(o.upstream)
	names, namesErr := serverNames(sources)
	if err := cmp.Or(err, namesErr); err != nil {
		return nil, err
	}
	upstream := curate.Upstream{URL: base, Timeout: time.Duration(a.Timeout), Notice: cli.Progress}
	if len(names) == 0 || o.search != "" {
		if entries, err = upstream.List(ctx, o.search); err != nil {
			return nil, cli.Exit(cli.Undecided, err)
		}
	}
	for _, name := range names {
		if !slices.ContainsFunc(entries, func(e curate.Entry) bool { return manifest.Name(e.Label).Lower() == name.Lower() }) {
			entries = append(entries, upstream.Latest(ctx, name))
		}
	}
	if len(entries) == 0 {
		return nil, cli.Exit(cli.Failed, errors.New("the upstream lists no such server"))
	}
	return entries, nil
}

func importPlan(a *cli.App, cmd *cobra.Command, o importFlags, plan []curate.Result) error {
	planned := curate.Count(plan, curate.Planned)
	if o.dryRun || planned+curate.Count(plan, curate.Unchanged) == 0 {
		return reportResults(a.Out, plan)
	}
	if planned > 0 && !o.yes && !cli.Interactive() {
		// The failures in the plan matter less than that nothing was done.
		_ = reportResults(a.Out, plan)
		return cli.Confirm(cmd.Context(), false, "")
	}
	curator, err := newCurator(a, cmd)
	if err != nil {
		return err
	}
	if planned > 0 {
		for _, r := range plan {
			if r.Outcome == curate.Planned {
				showResult(cli.Notice, r)
			}
		}
		if err := cli.Confirm(cmd.Context(), o.yes, "Start or contact "+cli.Plural(planned, "server")+` as shown, now and at each "assay refresh"?`); err != nil {
			return err
		}
	}
	if curator.Book, err = o.open(cmd.Context(), a); err != nil {
		return err
	}
	defer curator.Book.Close()
	curator.AllowWithdrawn = o.allowWithdrawn
	results, err := curator.Import(cmd.Context(), plan)
	if err != nil {
		return err
	}
	return reportResults(a.Out, results)
}
