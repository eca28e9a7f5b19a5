package publisher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/moby/sys/atomicwriter"
	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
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
	ref                  manifest.Ref
	server, from, output string
	add, unstable        bool
}

func captureCommand(a *cli.App) *cobra.Command {
	var c captureFlags
	cmd := &cobra.Command{
		Use:   "capture --name NAME --version V -o FILE (-- COMMAND… | --url URL | --from FILE)",
		Short: "Write the manifest of what a server says at discovery",
		Args:  cli.ArgsBeforeCommand(0),
	}
	f := cmd.Flags()
	f.Var(cli.TextFlag("name", &c.ref.Name), "name", "the server's name, such as com.acme/notes")
	f.Var(cli.TextFlag("version", &c.ref.Version), "version", "the release's version")
	f.StringVar(&c.server, "server", "", "a server.json `file`, with the packages and remotes that the signature should bind")
	f.StringVar(&c.from, "from", "", "read a saved answer from this `file` instead of asking a server")
	f.StringVarP(&c.output, "output", "o", "", "the manifest `file` to write, or - for standard output")
	f.BoolVar(&c.add, "add", false, "add to the manifest in the output file, as variants")
	f.BoolVar(&c.unstable, "allow-unstable", false, "write the manifest though two listings differ")
	c.LaunchFlags.Define(f)
	a.ListingFlags(f)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		launch, err := c.Launch(cmd, args)
		switch {
		case err != nil:
			return err
		case c.output == "":
			return cli.UsageError(cmd, "-o FILE is required")
		case launch.IsZero() == (c.from == ""):
			return cli.UsageError(cmd, "give one of -- COMMAND, --url URL and --from FILE")
		case c.server == "" && !c.add && (c.ref.Name == "" || c.ref.Version == ""):
			return cli.UsageError(cmd, "--name and --version are required, unless --server has them")
		}
		contents, err := startingContents(a, c)
		if err != nil {
			return err
		}
		listing, err := captureListing(cmd.Context(), a, c, launch, contents)
		if err != nil {
			return err
		}
		contents.Greetings = slices.Concat(contents.Greetings, listing.Greetings)
		contents.Definitions = slices.Concat(contents.Definitions, listing.Definitions)
		m, err := manifest.Build(contents, a.Limits)
		if err != nil {
			return err
		}
		if err := launch.RefuseSecretsIn(m, lock.Environment{}); err != nil {
			return cli.Exit(cli.Failed, err)
		}
		return writeManifest(a.Out, c.output, m)
	}
	return cmd
}

// startingContents reads the files first, so that a mistake in one starts no server.
func startingContents(a *cli.App, c captureFlags) (contents manifest.Contents, err error) {
	if c.add {
		old, err := cli.ParseDefinitions(c.output, a.Limits, manifest.Parse)
		if err != nil {
			return contents, cli.WithHint(err, "--add adds to a manifest that exists; capture without it first")
		}
		if want := (manifest.Ref{Name: cmp.Or(c.ref.Name, old.Ref().Name), Version: cmp.Or(c.ref.Version, old.Ref().Version)}); want != old.Ref() {
			return contents, fmt.Errorf("%s is the manifest of %s, and --add cannot make it one of %s", c.output, old.Ref(), want)
		}
		contents, c.ref = old.Contents(), old.Ref()
	}
	dynamic, err := c.DynamicKinds()
	if err != nil {
		return contents, err
	}
	contents.Dynamic = append(dynamic, contents.Dynamic...)
	if c.server != "" {
		contents.Server, err = cli.ParseFile(c.server, cli.MaxSmallFile, func(data []byte) ([]byte, error) { return manifest.ServerJSON(strictjson.Text(data), c.ref) })
	} else if !c.add {
		contents.Server, err = manifest.ServerJSON(nil, c.ref)
	}
	return contents, err
}

func captureListing(ctx context.Context, a *cli.App, c captureFlags, launch lock.Launch, contents manifest.Contents) (manifest.Listing, error) {
	options, err := a.CaptureOptions(contents.Dynamic)
	if err := cmp.Or(err, launch.Check()); err != nil {
		return manifest.Listing{}, err
	}
	if c.from != "" {
		return cli.ParseDefinitions(c.from, a.Limits, capture.Read)
	}
	target, err := launch.TargetIn(lock.Environment{}, "")
	if err != nil {
		return manifest.Listing{}, err
	}
	target.Env = lock.Inherited()
	if target, err = verify.WithFixedValues(contents.Server, launch, target); err != nil {
		return manifest.Listing{}, err
	}
	listing, err := verify.Observe(ctx, target, options)
	var unstable *verify.Problem
	if !errors.As(err, &unstable) || unstable.Code != verify.Changed {
		return listing, err
	}
	if !c.unstable {
		return listing, cli.WithHint(err, `make those fields constant; for resources that are user data, use "--dynamic resources"; --allow-unstable writes the manifest anyway`)
	}
	cli.Warn(unstable.Message)
	return listing, nil
}

func writeManifest(out *cli.Output, path string, m *manifest.Manifest) error {
	if path == "-" {
		_, err := os.Stdout.Write(m.Bytes())
		return err
	}
	if err := atomicwriter.WriteFile(path, m.Bytes(), 0o644); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	type captured struct {
		ledger.Release
		File        string                `json:"file"`
		Definitions map[manifest.Kind]int `json:"definitions"`
	}
	return cli.Print(out, captured{ledger.Release{Ref: m.Ref(), Digest: m.Digest()}, path, show.CountKinds(m)}, func() {
		out.Line("captured %s in %s: %s", m.Ref(), path, show.Summary(m))
	})
}
