package publisher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/curate"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/lock"
)

type captureFlags struct {
	cli.LaunchFlags
	codeFlags
	sandboxFlags
	ref                  manifest.Ref
	server, from, output string
	add, unstable        bool
}

func captureCommand(a *cli.App) *cobra.Command {
	var c captureFlags
	cmd := cli.Command("capture --name NAME --version V -o FILE "+
		"(PACKAGE | --server FILE | -- COMMAND… | --url URL | --from FILE)", cli.ArgsBeforeDash(0, 1),
		`Write a manifest of a server's tools, prompts, resources and instructions

A PACKAGE is npm:NAME[@VERSION], pypi:NAME[==VERSION] or oci:IMAGE. Its code is
locked, and so is that of a package in the --server file.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return c.run(a, cmd, args) }
	f := cmd.Flags()
	f.Var(cli.TextFlag("name", &c.ref.Name), "name", "name of the server, such as com.acme/notes")
	f.Var(cli.TextFlag("version", &c.ref.Version), "version", "version of the release")
	f.StringVar(&c.server, "server", "", "server.json `file` with the packages and remotes to sign as well")
	f.StringVar(&c.from, "from", "", "read a saved list from this `file` instead of asking a server")
	f.StringVarP(&c.output, "output", "o", "", "manifest `file` to write, or - for standard output")
	f.BoolVar(&c.add, "add", false, "add the definitions, as variants, to the manifest in the output file")
	f.BoolVar(&c.unstable, "allow-unstable", false,
		"write the manifest even if the server's list changes between reads")
	c.defineCode(f)
	c.defineSandbox(f)
	c.Define(f)
	c.DefineDynamic(f)
	a.ListingFlags(f)
	return cmd
}

func (c captureFlags) run(a *cli.App, cmd *cobra.Command, args []string) error {
	packages := cli.BeforeDash(cmd, args)
	launch, err := c.Launch(cmd, args)
	confinement, confineErr := c.confinement(&launch)
	if err := cmp.Or(err, confineErr, c.checkUsage(cmd, packages, launch)); err != nil {
		return err
	}
	// The files are read first, so that a mistake in one starts no server.
	byName, typed := len(packages) > 0, !launch.IsZero()
	contents, err := c.readFiles(a.Limits, byName)
	if err == nil && c.from == "" {
		err = c.lockPackage(a, cmd, packages, &launch, &contents)
	}
	if err != nil {
		return err
	}
	confinement = c.addPermissions(&contents, confinement, launch)
	confinement.Off = !confinement.Confines(launch, !typed || contents.Code != nil)
	listing, err := c.list(cmd.Context(), a, launch, contents, confinement)
	if err != nil {
		return err
	}
	contents.Greetings = slices.Concat(contents.Greetings, listing.Greetings)
	contents.Definitions = slices.Concat(contents.Definitions, listing.SpelledAs(contents.Definitions).Definitions)
	if c.server == "" && !c.add && !byName {
		if contents.Server, err = manifest.DescribedServerJSON(c.ref, contents.Greetings); err != nil {
			return err
		}
	}
	m, err := manifest.Build(contents, a.Limits)
	if err != nil {
		return err
	}
	if err := m.Ref().Version.CheckFilled(); err != nil {
		return err
	}
	if err := launch.RefuseSecretsIn(m, lock.Environment{}); err != nil {
		return cli.Exit(cli.Failed, err)
	}
	return writeManifest(a.Out, c.output, m)
}

func (c captureFlags) checkUsage(cmd *cobra.Command, packages []string, launch lock.Launch) error {
	byName, typed, saved := len(packages) > 0, !launch.IsZero(), c.from != ""
	switch {
	case byName && (!curate.IsPackageName(packages[0]) || typed || saved || c.server != ""):
		return cli.UsageError(cmd, "give a package such as npm:NAME alone, or put a command after --")
	case !byName && !c.declared.IsZero():
		return cli.UsageError(cmd, "--arg and --user-arg need a package, such as npm:NAME")
	case c.output == "":
		return cli.UsageError(cmd, "-o FILE is required")
	case typed && saved, !typed && !saved && !byName && c.server == "":
		return cli.UsageError(cmd, "give one of -- COMMAND, --url URL and --from FILE, or a package")
	case c.server == "" && !c.add && !byName && (c.ref.Name == "" || c.ref.Version == ""):
		return cli.UsageError(cmd, "--name and --version are required, unless --server has them")
	}
	return nil
}

// addPermissions adds what the flags grant to the manifest, which keeps the permissions that it has. It returns the
// confinement for the capture, which has both.
func (c captureFlags) addPermissions(
	contents *manifest.Contents, confinement curate.Confinement, launch lock.Launch,
) curate.Confinement {
	confinement.Grants = confinement.Grants.Union(contents.Permissions)
	if c.from == "" && launch.URL == "" {
		confinement = confinement.For(launch)
	}
	permissions, notes := confinement.Signed(launch)
	contents.Permissions = permissions.Union(contents.Permissions)
	for _, note := range notes {
		cli.Warn(note)
	}
	return confinement
}

// readFiles returns the part of the manifest that does not come from the server's lists.
func (c captureFlags) readFiles(limits manifest.Limits, byName bool) (contents manifest.Contents, err error) {
	if c.add {
		old, err := readDefinitions(c.output, limits, manifest.Parse)
		if err != nil {
			return contents, cli.WithHint(err, "--add needs an existing manifest; capture without it first")
		}
		has := old.Ref()
		want := manifest.Ref{Name: cmp.Or(c.ref.Name, has.Name), Version: cmp.Or(c.ref.Version, has.Version)}
		if want != has {
			return contents, fmt.Errorf("%s is the manifest of %s, and --add cannot change it to %s", c.output, has,
				want)
		}
		contents, c.ref = old.Contents(), has
	}
	dynamic, err := c.DynamicKinds()
	if err != nil {
		return contents, err
	}
	contents.Dynamic = append(dynamic, contents.Dynamic...)
	if c.server != "" {
		contents.Server, err = cli.ParseFile(c.server, cli.MaxSmallFile, func(data []byte) ([]byte, error) {
			return manifest.ServerJSON(strictjson.Text(data), c.ref)
		})
	} else if !c.add && !byName {
		contents.Server, err = manifest.ServerJSON(nil, c.ref)
	}
	return contents, err
}

// list returns the server's definitions, from the server itself or from a saved list.
func (c captureFlags) list(
	ctx context.Context, a *cli.App, launch lock.Launch, contents manifest.Contents, confinement curate.Confinement,
) (listing manifest.Listing, err error) {
	options, err := a.CaptureOptions(contents.Dynamic)
	if c.from != "" && confinement.Grants != nil {
		// The variables of secrets are only signed here, since nothing is started.
		launch.Env = nil
	}
	if err := cmp.Or(err, launch.Check()); err != nil {
		return listing, err
	}
	if c.from != "" && contents.Code != nil {
		return listing, errors.New("the manifest locks its code, so --add takes definitions only from that code")
	}
	if c.from != "" {
		return readDefinitions(c.from, a.Limits, capture.Read)
	}
	target, err := launch.TargetIn(lock.Environment{}, "")
	if err != nil {
		return listing, err
	}
	if confinement.Off {
		target.Env = lock.Environment{}.Inherited()
	} else {
		target = confinement.Confine(target, launch, a.Home, os.Getenv("ASSAY_KEY"))
	}
	if target, err = verify.WithFixedValues(contents.Server, launch, target); err != nil {
		return listing, err
	}
	listing, err = observe(ctx, a, contents.Code, target, options)
	unstable, ok := errors.AsType[*verify.Problem](err)
	if !ok || unstable.Code != verify.Changed {
		return listing, err
	}
	if !c.unstable {
		return listing, cli.WithHint(err, `make those fields constant; for resources that are user data, `+
			`use "--dynamic resources"; --allow-unstable writes the manifest anyway`)
	}
	cli.Warn(unstable.Message)
	return listing, nil
}

func writeManifest(out *cli.Output, path string, m *manifest.Manifest) error {
	type captured struct {
		ledger.Release
		File        string                `json:"file"`
		Definitions map[manifest.Kind]int `json:"definitions"`
		Code        string                `json:"code"`
		Permissions *manifest.Permissions `json:"permissions,omitzero"`
	}
	if path == "-" {
		_, err := os.Stdout.Write(m.Bytes())
		return err
	}
	if err := cli.WriteFile(path, m.Bytes(), 0o644); err != nil {
		return err
	}
	code, permissions := m.Contents().Code.Summary(), m.Contents().Permissions
	result := captured{ledger.Release{Ref: m.Ref(), Digest: m.Digest()}, path, show.CountKinds(m), code, permissions}
	return cli.Print(out, result, func() {
		out.Line("captured %s in %s: %s", m.Ref(), path, show.Summary(m))
		out.Line("  code  %s", code)
		out.Line("  permissions  %s", permissions)
	})
}
