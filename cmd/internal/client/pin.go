package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
)

func pinCommand(a *cli.App) *cobra.Command {
	var o verify.PinOptions
	var l cli.LaunchFlags
	var yes, follow, dryRun bool
	cmd := &cobra.Command{
		Use:   "pin NAME[@VERSION] [--unsigned] [-- COMMAND… | --url URL]",
		Short: "Verify a release, and record it in the lockfile",
		Long: `Without a command or URL, an update keeps the pin's launch, and a new pin takes
one from the manifest's packages or remotes.`,
		Args: cli.ArgsBeforeCommand(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := completePin(a, cmd, args, l, &o); err != nil {
				return err
			}
			if cmd.Flags().Changed("follow") {
				o.Follow = &follow
			}
			o.RefuseUndeclared = cmd.Flags().Changed("allow-undeclared") && !o.Guard.AllowUndeclared
			v, err := a.Verifier()
			if err != nil {
				return err
			}
			p, err := v.ProposePin(cmd.Context(), o)
			if err != nil {
				return err
			}
			if dryRun {
				return cli.Print(a.Out, show.PinnedFrom(p), func() { show.Proposal(a.Out, p) })
			}
			if err := show.Accept(cmd.Context(), a.Out, p, yes, "Pin it?"); err != nil {
				return err
			}
			return cli.Print(a.Out, show.PinnedFrom(p), func() { a.Out.Line("pinned %s in %s", p.Pin.Ref, p.Pin.File) })
		},
	}
	f := cmd.Flags()
	f.BoolVar(&o.Unsigned, "unsigned", false, "pin what the live server says now, with no registry")
	f.BoolVar(&follow, "follow", false, "fix only the name and the publisher, and take releases as the registry approves them")
	f.BoolVar(&o.NewPublisher, "new-publisher", false, "accept another publisher or key than the present pin's")
	f.Var(cli.TextFlag("choice", &o.Guard.OnChange), "on-change", cli.OnChangeHelp)
	f.StringSliceVar(&o.Guard.Methods, "allow-method", nil, "`method` that a guard lets pass unchecked; an empty value removes them all")
	f.BoolVar(&o.Guard.AllowUndeclared, "allow-undeclared", false, "let calls have arguments that a tool's schema does not mention; =false takes that back")
	f.BoolVarP(&yes, "yes", "y", false, "do not ask")
	f.BoolVar(&dryRun, "dry-run", false, "show the pin, and write nothing; an unsigned server is still started")
	cli.DefineSettings(f, func(f *pflag.FlagSet) {
		f.StringVar(&o.By, "pinned-by", "", "the `name` to record (default: your user name)")
	})
	l.Define(f)
	a.LockFlag(f)
	a.ListingFlags(f)
	return cmd
}

func completePin(a *cli.App, cmd *cobra.Command, args []string, l cli.LaunchFlags, o *verify.PinOptions) (err error) {
	ref := args[0]
	if o.Unsigned {
		ref = cli.LocalName(ref)
	} else if len(l.Dynamic) > 0 {
		return cli.UsageError(cmd, "--dynamic goes with --unsigned; in a signed release it is the publisher's word")
	}
	if o.Ref, err = manifest.ParseRef(ref); err != nil {
		return err
	}
	if o.File, err = a.LockPath(); err != nil {
		return err
	}
	if o.Launch, err = l.Launch(cmd, args); err != nil {
		return err
	}
	if o.Launch.Dir, err = cli.WorkingDir(o.Launch.Command, o.File); err != nil {
		return err
	}
	o.By = cmp.Or(o.By, cli.UserName())
	dynamic, err := l.DynamicKinds()
	if err != nil {
		return err
	}
	o.Capture, err = a.CaptureOptions(dynamic)
	return err
}

func allowCommand(a *cli.App) *cobra.Command {
	type allowed struct {
		Allowed []show.Pinned `json:"allowed"`
	}
	var yes bool
	cmd := &cobra.Command{
		Use:   "allow [NAME…]",
		Short: "Show the pins that you have not allowed, and allow them",
		Long:  "Anyone can edit a lockfile, so nothing is started or contacted on its word until you allow it.",
		RunE: func(cmd *cobra.Command, names []string) error {
			v, pins, err := a.Pins(names)
			if err != nil {
				return err
			}
			// Every pin is checked before any is allowed.
			var proposals []*verify.Proposal
			for _, pin := range pins {
				p, err := v.ProposeAllow(pin)
				if err != nil {
					return fmt.Errorf("%s: %w", pin.Name, err)
				}
				if p != nil {
					proposals = append(proposals, p)
				}
			}
			var done allowed
			for _, p := range proposals {
				if err := show.Accept(cmd.Context(), a.Out, showFollowedRelease(cmd.Context(), a.Out, v, p), yes, "Allow it?"); err != nil {
					return err
				}
				done.Allowed = append(done.Allowed, show.PinnedFrom(p))
			}
			if err := editors.RememberPath(v.Home()); err != nil {
				return err
			}
			return cli.Print(a.Out, done, func() {
				a.Out.Line("allowed %s; %d had been allowed before", cli.Plural(len(proposals), "pin"), len(pins)-len(proposals))
			})
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	a.LockFlag(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
}

// followWait bounds the question to the registry. Without an answer, the last status is used.
const followWait = 3 * time.Second

// showFollowedRelease shows a following pin as the release that a guard would start now. Accepting the
// result allows the pin as it is written.
func showFollowedRelease(ctx context.Context, out *cli.Output, v *verify.Verifier, p *verify.Proposal) *verify.Proposal {
	if !p.Pin.Follow {
		return p
	}
	watch, err := v.Watch(p.Pin)
	if err != nil {
		return p
	}
	if _, refusal := watch.Check(ctx, followWait); refusal != nil {
		cli.Warn(fmt.Sprintf("it is not known which release %s has followed to: %s", p.Pin.Name, refusal.Message))
		return p
	}
	now := watch.Release()
	if now.Manifest().Digest() == p.Pin.Digest {
		return p
	}
	out.Line("The lockfile has %s, and the pin has followed the catalog to:", p.Pin.Ref)
	shown := *p
	shown.Release, shown.Pin.Launch = now, now.Launch()
	shown.Changes = slices.Concat(p.Changes, diff.Manifests(p.Release.Manifest(), now.Manifest()))
	return &shown
}

func unpinCommand(a *cli.App) *cobra.Command {
	type unpinned struct {
		Unpinned []ledger.Release `json:"unpinned"`
		Lockfile string           `json:"lockfile"`
		Written  bool             `json:"written"`
	}
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "unpin NAME…",
		Short: "Remove a server from the lockfile",
		Args:  cli.Args(1, -1),
		RunE: func(_ *cobra.Command, names []string) error {
			v, pins, err := a.PinsToEdit(names)
			if err != nil {
				return err
			}
			done, verb := unpinned{Lockfile: pins[0].File, Written: !dryRun}, "would remove"
			for _, pin := range pins {
				if !dryRun {
					if verb, err = "removed", v.Unpin(pin); err != nil {
						return err
					}
				}
				done.Unpinned = append(done.Unpinned, pin.Release)
			}
			return cli.Print(a.Out, done, func() {
				for _, pin := range pins {
					a.Out.Line("%s %s from %s", verb, pin.Ref, pin.File)
				}
			})
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what would be removed, and write nothing")
	cli.NeverAsks(cmd)
	a.LockFlag(cmd.Flags())
	return cmd
}
