package setup

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
)

func wrapCommand(a *cli.App) *cobra.Command {
	var o editFlags
	var as []string
	cmd := cli.Command("wrap [FILE…]", nil, "Pin the servers in editors' files, and put the guard in front of each"+
		filesHelp+`

A server whose package or URL is in the catalog gets a pin that follows the
catalog. Any other server is started and pinned as it is now, provided that
unsigned pins are allowed.`)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		places, err := findPlaces(a, cmd, paths, o.editors)
		if err != nil {
			return err
		}
		if len(places) == 0 {
			return errors.New(noFilesMessage(a))
		}
		return wrapPlaces(a, cmd, places, o, as)
	}
	o.editors.define(cmd, "wrap only the files of this `editor`")
	cmd.Flags().StringArrayVar(&as, "as", nil, "`KEY=NAME` gives the catalog name of an entry that is not recognised")
	o.define(a, cmd)
	a.ListingFlags(cmd.Flags())
	return cmd
}

// wrapPlaces pins and guards the servers in the files. as has the values of --as.
func wrapPlaces(a *cli.App, cmd *cobra.Command, places []editors.Place, o editFlags, as []string) error {
	plan, err := newPlan(a, o)
	if err != nil {
		return err
	}
	if err := prepareMatching(a, cmd, plan, as); err != nil {
		return err
	}
	var files []*editors.File
	status := 0
	for _, place := range places {
		f, err := editors.Read(place)
		if err == nil {
			err = f.CheckFormat()
		}
		if err == nil && len(f.Servers) > 0 {
			err = f.Writable()
		}
		if err != nil {
			status = cli.WorseStatus(status, cli.Report(cli.WithHint(err, "that file was left alone")))
			continue
		}
		setup, err := setupOf(a, plan.Verifier, place)
		if err != nil {
			return err
		}
		if err := plan.Wrap(cmd.Context(), f, setup); err != nil {
			return err
		}
		files = append(files, f)
	}
	for key := range plan.Names {
		if !slices.ContainsFunc(plan.Changes, func(c *editors.Change) bool { return c.Server.Key == key }) {
			return cli.UsageError(cmd, "--as names %q, and no file has such a server", key)
		}
	}
	if err := askToStart(cmd.Context(), a.Out, plan, o); err != nil {
		return err
	}
	skipped, err := applyPlan(cmd.Context(), a.Out, plan, files, o)
	return cmp.Or(err, cli.ExitWith(cli.WorseStatus(status, skipped)))
}

// prepareMatching gives the plan what it needs to match entries with the catalog.
func prepareMatching(a *cli.App, cmd *cobra.Command, plan *editors.Plan, as []string) error {
	plan.Names = map[string]manifest.Name{}
	for _, pair := range as {
		at := strings.LastIndex(pair, "=")
		name, err := manifest.ParseName(pair[at+1:])
		if at < 1 || err != nil {
			return cli.UsageError(cmd, "--as takes an entry's key and a server's name, such as notes=com.acme/notes")
		}
		plan.Names[pair[:at]] = name
	}
	t, err := plan.Verifier.Trust()
	if err != nil || len(t.Registries) == 0 {
		return err
	}
	plan.Registry, err = a.Client()
	return err
}

// askToStart gets consent before a command from a file is run, because anyone may have written that file.
func askToStart(ctx context.Context, out *cli.Output, plan *editors.Plan, o editFlags) error {
	var rows show.Fields
	for _, pin := range plan.Pins {
		if pin.Starts() {
			rows.Add(string(pin.Ref.Name), "%s", pin.Launch)
		}
	}
	if len(rows) == 0 {
		return nil
	}
	out.Line("These servers are in no catalog, so each is started or contacted to pin its definitions:")
	out.Table(rows...)
	return out.Confirm(ctx, o.yes || o.dryRun, "Start them?")
}

func setupCommand(a *cli.App) *cobra.Command {
	var o editFlags
	cmd := cli.Command("setup", cli.Args(0, 0), `Guard the servers in all of your own editors

It gets your organisation's policy, and then does what "assay config wrap
--global" does. It is safe to run again, also if you have no editor yet.`)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		a.Global = true
		v, err := a.Verifier()
		if err != nil {
			return err
		}
		if err := v.RefreshPolicies(cmd.Context()); err != nil {
			return err
		}
		policies, err := v.OrgPolicies()
		if err != nil {
			return err
		}
		for _, p := range policies {
			a.Out.Line("the policy of %s applies here (%s)", p.Origin, p.Digest)
		}
		namesGroups := slices.ContainsFunc(policies, func(p *verify.OrgPolicy) bool { return p.Access != nil })
		if namesGroups && v.SignIns().Person(cmd.Context()) == nil {
			defer cli.Notice(`hint: some servers are only for certain groups; run "assay signin" to use them`)
		}
		places, err := findPlaces(a, cmd, nil, o.editors)
		if err != nil {
			return err
		}
		if len(places) == 0 {
			return cli.PrintLine(a.Out, editReport{}, "%s, so there is nothing to guard yet", noFilesMessage(a))
		}
		return wrapPlaces(a, cmd, places, o, nil)
	}
	o.editors.define(cmd, "guard only the servers of this `editor`")
	o.define(a, cmd)
	a.ListingFlags(cmd.Flags())
	return cmd
}
