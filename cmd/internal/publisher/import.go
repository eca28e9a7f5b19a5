package publisher

import (
	"cmp"
	"context"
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
	codeFlags
	sandboxFlags
	upstream, search string
	yes, dryRun      bool
}

func importCommand(a *cli.App) *cobra.Command {
	var o importFlags
	cmd := cli.Command("import (PACKAGE… | server.json… | --upstream URL [NAME…] [--search TEXT]) "+
		"[-- COMMAND… | --url URL]", nil, `Capture, sign and submit other people's servers, as their curator

A PACKAGE is npm:NAME[@VERSION], pypi:NAME[==VERSION] or oci:IMAGE. A package's
code is locked, with all its dependencies, and signed with its definitions.

It shows the command or URL of each server, and the variables that it would get.
After you confirm, it runs the servers on this machine. A package runs confined,
and so does a command with --sandbox. With that flag, or one that grants a host,
a folder or a secret, the release gets those permissions, and always runs
confined. If the import is interrupted, run the same command to resume it.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sources := cli.BeforeDash(cmd, args)
		choice, err := o.choice(a, cmd, args, sources)
		if err != nil {
			return err
		}
		path, err := o.recordPath(a)
		if err != nil {
			return err
		}
		book, err := curate.ReadBook(path)
		if err != nil {
			return err
		}
		var entries []curate.Entry
		if o.upstream == "" {
			entries, err = o.readEntries(cmd.Context(), a, sources, choice.Launch.Env)
		} else {
			entries, err = o.fetchEntries(cmd.Context(), a, sources)
		}
		if err != nil {
			return err
		}
		return o.run(a, cmd, book.Plan(entries, choice))
	}
	f := cmd.Flags()
	f.StringVar(&o.upstream, "upstream", "", "`URL` of a registry with the MCP Registry API to import from")
	f.StringVar(&o.search, "search", "", "import the upstream's servers whose names contain this `text`")
	f.BoolVarP(&o.yes, "yes", "y", false, "do not ask for confirmation")
	f.BoolVar(&o.dryRun, "dry-run", false, "show the plan without starting or contacting any server")
	f.BoolVar(&o.allowWithdrawn, "allow-withdrawn", false, allowWithdrawnHelp)
	f.Var(cli.TextFlag("name", &o.declared.Name), "name", "name for a package's server, such as com.acme/notes")
	o.defineCode(f)
	o.defineSandbox(f)
	o.Define(f)
	o.DefineDynamic(f)
	o.defineCurator(f)
	a.ListingFlags(f)
	return cmd
}

// choice checks the flags, and returns what they say about starting and listing the servers.
func (o importFlags) choice(a *cli.App, cmd *cobra.Command, args, sources []string) (c curate.Choice, err error) {
	c.Bulk = len(sources) != 1 || o.search != ""
	if c.Launch, err = o.Launch(cmd, args); err == nil {
		c.Sandbox, err = o.confinement(&c.Launch)
	}
	switch {
	case err != nil:
		return c, err
	case o.upstream == "" && o.search != "":
		return c, cli.UsageError(cmd, "--search needs --upstream URL")
	case o.upstream == "" && len(sources) == 0:
		return c, cli.UsageError(cmd, "give a package such as npm:NAME, server.json files, or --upstream URL")
	case !o.declared.IsZero() && (c.Bulk || !curate.IsPackageName(sources[0])):
		return c, cli.UsageError(cmd, "--name, --arg and --user-arg need exactly one package, such as npm:NAME")
	case c.Bulk && len(c.Launch.Env) > 0 && slices.ContainsFunc(sources, curate.IsPackageName):
		return c, cli.UsageError(cmd, "--env declares a variable of one package; import the packages one by one")
	case c.Bulk && o.allowWithdrawn:
		return c, cli.UsageError(cmd, "--allow-withdrawn needs exactly one file or name")
	case c.Bulk && !c.Launch.IsZero():
		return c, cli.UsageError(cmd, "-- COMMAND and --url URL need exactly one file or name")
	case len(c.Launch.Command) > 0:
		// The folder is recorded because a scheduled refresh runs from another one.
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
	var lockErr error
	c.Lock, lockErr = o.lockChoices(cmd)
	return c, cmp.Or(err, dynamicErr, optionsErr, lockErr)
}

// readEntries reads server.json files, and describes packages that are given by name. If there are several, one that
// cannot be read fails only its own entry.
func (o importFlags) readEntries(ctx context.Context, a *cli.App, sources, env []string) ([]curate.Entry, error) {
	locker, err := newLocker(a)
	if err != nil {
		return nil, err
	}
	o.declared.Variables = env
	var entries []curate.Entry
	for _, source := range sources {
		e := curate.Entry{Label: source}
		if curate.IsPackageName(source) {
			e = locker.Entry(ctx, source, o.declared)
		} else {
			e.Document, e.Err = cli.ParseFile(source, curate.MaxDocumentBytes, func(data []byte) ([]byte, error) {
				data = strictjson.Text(data)
				return data, strictjson.Check(data, a.Limits.Depth)
			})
		}
		if e.Err != nil && len(sources) == 1 {
			return nil, e.Err
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// fetchEntries gets the named servers from the upstream, and those that match --search.
func (o importFlags) fetchEntries(ctx context.Context, a *cli.App, args []string) (entries []curate.Entry, err error) {
	base, err := curate.UpstreamURL(o.upstream)
	names, namesErr := cli.ParseEach(args, manifest.ParseName)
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
		hasName := func(e curate.Entry) bool { return manifest.Name(e.Label).Lower() == name.Lower() }
		if !slices.ContainsFunc(entries, hasName) {
			entries = append(entries, upstream.Latest(ctx, name))
		}
	}
	if len(entries) == 0 {
		return nil, cli.Exitf(cli.Failed, "the upstream lists no such server")
	}
	return entries, nil
}

// run asks for confirmation, and then carries out the plan.
func (o importFlags) run(a *cli.App, cmd *cobra.Command, plan []curate.Result) error {
	ctx, planned := cmd.Context(), curate.Count(plan, curate.Planned)
	if o.dryRun || planned+curate.Count(plan, curate.Unchanged) == 0 {
		return reportResults(a.Out, plan)
	}
	question := "Start or contact " + cli.Plural(planned, "server") + ` as shown, now and at each "assay refresh"?`
	if planned > 0 && !o.yes && !cli.Interactive() {
		// The error to return is that nobody could confirm, even if the plan also has failures.
		_ = reportResults(a.Out, plan)
		return a.Out.Confirm(ctx, false, question)
	}
	curator, err := o.newCurator(a, cmd)
	if err != nil {
		return err
	}
	for _, r := range plan {
		if r.Outcome == curate.Planned {
			showResult(cli.Notice, r)
		}
	}
	if err := a.Out.Confirm(ctx, o.yes || planned == 0, question); err != nil {
		return err
	}
	if curator.Book, err = o.openRecord(ctx, a); err != nil {
		return err
	}
	defer curator.Book.Close()
	results, err := curator.Import(ctx, plan)
	if err != nil {
		return err
	}
	return reportResults(a.Out, results)
}
