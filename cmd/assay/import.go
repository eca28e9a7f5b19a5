package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/curate"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

type importFlags struct {
	launchFlags
	curatorFlags
	upstream, search            string
	yes, dryRun, allowWithdrawn bool
}

func (a *app) importServers() *cobra.Command {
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
	o.launchFlags.add(f)
	o.curatorFlags.add(a, f)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sources := beforeCommand(cmd, args)
		choice, err := a.importChoice(cmd, o, args, sources)
		if err != nil {
			return err
		}
		book, err := o.read(a)
		if err != nil {
			return err
		}
		entries, err := a.entries(cmd.Context(), o, sources)
		if err != nil {
			return err
		}
		return a.importPlan(cmd, o, book.Plan(entries, choice))
	}
	return cmd
}

func (a *app) importChoice(cmd *cobra.Command, o importFlags, args, sources []string) (c curate.Choice, err error) {
	c.Bulk = len(sources) != 1 || o.search != ""
	c.Launch, err = o.launch(cmd, args)
	switch {
	case err != nil:
		return c, err
	case o.upstream == "" && o.search != "":
		return c, usage(cmd, "--search goes with --upstream URL")
	case o.upstream == "" && len(sources) == 0:
		return c, usage(cmd, "give server.json files, or --upstream URL")
	case c.Bulk && o.allowWithdrawn:
		return c, usage(cmd, "--allow-withdrawn goes with exactly one file or name")
	case c.Bulk && !c.Launch.IsZero():
		return c, usage(cmd, "-- COMMAND and --url URL go with exactly one file or name")
	case len(c.Launch.Command) > 0:
		// A schedule runs the command from elsewhere.
		if c.Launch.Dir, err = os.Getwd(); err != nil {
			return c, err
		}
	}
	if !c.Launch.IsZero() {
		err = c.Launch.Check()
	}
	dynamic, dynamicErr := o.dynamicKinds()
	_, optionsErr := a.captureOptions(dynamic)
	c.Listing = curate.Listing{Protocol: a.protocol, Capabilities: a.capabilities, Dynamic: dynamic}
	return c, cmp.Or(err, dynamicErr, optionsErr)
}

func (a *app) entries(ctx context.Context, o importFlags, sources []string) (entries []curate.Entry, err error) {
	if o.upstream == "" {
		for _, path := range sources {
			data, err := parseFile(path, curate.MaxDocumentBytes, func(data []byte) ([]byte, error) {
				data = strictjson.Text(data)
				return data, strictjson.Check(data, a.limits.Depth)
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
	upstream := curate.Upstream{URL: base, Timeout: time.Duration(a.timeout), Notice: progress}
	if len(names) == 0 || o.search != "" {
		if entries, err = upstream.List(ctx, o.search); err != nil {
			return nil, exitError{undecided, err}
		}
	}
	for _, name := range names {
		if !slices.ContainsFunc(entries, func(e curate.Entry) bool { return manifest.Name(e.Label).Lower() == name.Lower() }) {
			entries = append(entries, upstream.Latest(ctx, name))
		}
	}
	if len(entries) == 0 {
		return nil, exitError{failed, errors.New("the upstream lists no such server")}
	}
	return entries, nil
}

func (a *app) importPlan(cmd *cobra.Command, o importFlags, plan []curate.Result) error {
	planned := curate.Count(plan, curate.Planned)
	if o.dryRun || planned+curate.Count(plan, curate.Unchanged) == 0 {
		return a.curated(plan)
	}
	if planned > 0 && !o.yes && !interactive() {
		// The failures in the plan matter less than that nothing was done.
		_ = a.curated(plan)
		return confirm(cmd.Context(), false, "")
	}
	curator, err := a.curator(cmd)
	if err != nil {
		return err
	}
	if planned > 0 {
		for _, r := range plan {
			if r.Outcome == curate.Planned {
				showCurated(notice, r)
			}
		}
		if err := confirm(cmd.Context(), o.yes, "Start or contact "+plural(planned, "server")+` as shown, now and at each "assay refresh"?`); err != nil {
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
	return a.curated(results)
}
