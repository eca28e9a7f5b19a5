package publisher

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/curate"
	"github.com/assay-mcp/assay/cmd/internal/source"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/codelock"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// codeFlags say how a package is declared and locked. The commands import and capture share them.
type codeFlags struct {
	declared curate.Declaration
	choices  codelock.Choices
	noLock   bool
}

func (c *codeFlags) defineCode(f *pflag.FlagSet) {
	f.StringArrayVar(&c.declared.Arguments, "arg", nil, "`argument` that a package gets on every machine")
	f.StringArrayVar(&c.declared.UserArguments, "user-arg", nil,
		"argument that each user gives a package, as `NAME[=EXAMPLE]`; with an example for the capture, it is required")
	f.StringVar(&c.choices.Command, "entry", "", "`command` to start, if the package has several")
	f.StringSliceVar(&c.choices.Scripts, "allow-scripts", nil, "npm `packages` whose install scripts may run")
	cli.DefineSettings(f, func(f *pflag.FlagSet) {
		f.BoolVar(&c.noLock, "no-lock", false, "do not lock the code, and start the package with npx, uvx or docker")
	})
}

// lockChoices returns how to lock a package, or nil if it is to stay unlocked.
func (c codeFlags) lockChoices(cmd *cobra.Command) (*codelock.Choices, error) {
	switch {
	case c.noLock && !c.choices.Equal(codelock.Choices{}):
		return nil, cli.UsageError(cmd, "--entry and --allow-scripts cannot go with --no-lock")
	case c.noLock:
		return nil, nil
	}
	c.choices.Scripts = slices.Compact(slices.Sorted(slices.Values(c.choices.Scripts)))
	return &c.choices, nil
}

func newLocker(a *cli.App) (curate.Locker, error) {
	v, err := a.Verifier()
	if err != nil {
		return curate.Locker{}, err
	}
	store := codelock.NewStore(v.Home(), lock.Environment{}, cli.Progress)
	return curate.Locker{Store: store, Prune: v.Installs().Prune}, nil
}

// lockPackage completes a capture of a package. It writes the server.json for a package's name, derives the launch if
// none was given, and locks the code if the launch is that of the document's package.
func (c captureFlags) lockPackage(
	a *cli.App, cmd *cobra.Command, names []string, l *lock.Launch, contents *manifest.Contents,
) error {
	choices, err := c.lockChoices(cmd)
	if err != nil {
		return err
	}
	if len(names) > 0 {
		if *l, contents.Server, err = c.describePackage(cmd.Context(), a, names[0], l.Env); err != nil {
			return err
		}
	}
	d, err := launch.Parse(contents.Server)
	if err == nil && l.IsZero() {
		if *l, err = verify.DeriveLaunch(d, *l); err != nil {
			return fmt.Errorf("the server.json cannot be started as it is: %w", err)
		}
	}
	earlier := contents.Code
	// With --add, the definitions that are there already must have come from the same code.
	if err == nil && choices != nil && curate.CanLock(d, *l) && (!c.add || earlier != nil) {
		var locker curate.Locker
		if locker, err = newLocker(a); err == nil {
			contents.Code, err = locker.Lock(cmd.Context(), d, *l, *choices, earlier)
		}
		if err != nil || earlier == nil || contents.Code == earlier {
			return err
		}
	}
	if earlier != nil {
		return fmt.Errorf("%s locks %s, so --add takes definitions only from that package", c.output, earlier)
	}
	return nil
}

func (c captureFlags) describePackage(
	ctx context.Context, a *cli.App, name string, env []string,
) (l lock.Launch, server []byte, err error) {
	locker, err := newLocker(a)
	if err != nil {
		return l, nil, err
	}
	c.declared.Name, c.declared.Variables = c.ref.Name, env
	e := locker.Entry(ctx, name, c.declared)
	if e.Err != nil {
		return l, nil, e.Err
	}
	if server, err = manifest.ServerJSON(e.Document, c.ref); err != nil {
		return l, nil, cli.WithHint(err, "give --name and --version")
	}
	l, err = e.Launch(env)
	return l, server, err
}

// observe needs ASSAY_HOME only for locked code, so that any other capture works without one.
func observe(
	ctx context.Context, a *cli.App, code *manifest.Code, t capture.Target, o capture.Options,
) (manifest.Listing, error) {
	locker, err := newLocker(a)
	if err != nil && code != nil {
		return manifest.Listing{}, err
	}
	return locker.Observe(ctx, code, t, o)
}

// attachArchive also needs ASSAY_HOME only for locked code.
func attachArchive(ctx context.Context, a *cli.App, push *model.Push, code *manifest.Code) error {
	locker, err := newLocker(a)
	if err != nil && code != nil {
		return err
	}
	return source.Attach(ctx, locker.Store, push, code, cli.Warn)
}
