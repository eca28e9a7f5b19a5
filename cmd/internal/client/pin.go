package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
)

const onChangeHelp = "what the guard does when a definition changes: block, withhold or serve-signed"

func pinCommand(a *cli.App) *cobra.Command {
	var o verify.PinOptions
	var l cli.LaunchFlags
	var grants cli.GrantFlags
	var yes, follow, unlocked, dryRun bool
	cmd := cli.Command("pin NAME[@VERSION] [--unsigned] [-- COMMAND… | --url URL]", cli.ArgsBeforeDash(1, 1),
		`Verify a release and record it in the lockfile

If you give no command or URL, an existing pin keeps the one that it has. A new
pin takes one from the packages or remotes in the manifest.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := completePinOptions(a, cmd, args, l, &o); err != nil {
			return err
		}
		project, err := filepath.Abs(filepath.Dir(o.File))
		if err != nil {
			return err
		}
		if o.Grants, err = grants.Grants(project); err != nil {
			return err
		}
		o.DropGrants = cmd.Flags().Changed("sandbox") && !grants.Sandbox
		o.Follow = cli.IfChanged(cmd, "follow", &follow)
		o.Unlocked = cli.IfChanged(cmd, "unlocked", &unlocked)
		o.RefuseUndeclared = cmd.Flags().Changed("allow-undeclared") && !o.Guard.AllowUndeclared
		o.StopCoercing = cmd.Flags().Changed("coerce-arguments") && !o.Guard.CoerceArguments
		v, err := a.Verifier()
		if err != nil {
			return err
		}
		p, err := v.Pinner().ProposePin(cmd.Context(), o)
		if err != nil {
			return err
		}
		if dryRun {
			return cli.Print(a.Out, show.PinnedFrom(p), func() { show.Proposal(a.Out, p) })
		}
		if err := accept(cmd.Context(), a.Out, p, yes, "Pin it?"); err != nil {
			return err
		}
		return cli.PrintLine(a.Out, show.PinnedFrom(p), "pinned %s in %s", p.Pin.Ref, p.Pin.File)
	}
	f := cmd.Flags()
	f.BoolVar(&o.Unsigned, "unsigned", false, "pin the definitions that the server lists now, without a registry")
	f.BoolVar(&o.SignedLaunch, "signed-launch", false, "take the launch from the manifest, not from the existing pin")
	f.BoolVar(&follow, "follow", false, "pin only the name and publisher, and use new releases as they are approved")
	cli.ArgumentsFlag(f, &o.Arguments)
	f.BoolVar(&unlocked, "unlocked", false, "use the command or URL as it is, instead of the release's locked code")
	f.BoolVar(&o.NewPublisher, "new-publisher", false, "accept a publisher or key that differs from the existing pin's")
	f.Var(cli.TextFlag("choice", &o.Guard.OnChange), "on-change", onChangeHelp)
	f.StringSliceVar(&o.Guard.Methods, "allow-method", nil,
		"`method` that the guard passes on unchecked; an empty value removes all such methods")
	f.BoolVar(&o.Guard.AllowUndeclared, "allow-undeclared", false,
		"allow arguments that a tool's schema does not mention; =false refuses them again")
	f.BoolVar(&o.Guard.CoerceArguments, "coerce-arguments", false,
		`convert an argument such as "2" to the type that the tool's schema wants; =false refuses it again`)
	f.BoolVarP(&yes, "yes", "y", false, "do not ask for confirmation")
	f.BoolVar(&dryRun, "dry-run", false, "show the pin without writing it; an unsigned server is still started")
	cli.PinnedByFlag(f, &o.By)
	grants.DefineGrants(f)
	l.Define(f)
	l.DefineDynamic(f)
	a.LockFlags(f)
	a.ListingFlags(f)
	return cmd
}

func completePinOptions(a *cli.App, cmd *cobra.Command, args []string, l cli.LaunchFlags, o *verify.PinOptions) error {
	dynamic, err := l.DynamicKinds()
	if err != nil {
		return err
	}
	if o.SignedLaunch && (o.Unsigned || cmd.Flags().Changed("url") || cmd.ArgsLenAtDash() >= 0) {
		return cli.UsageError(cmd, "--signed-launch goes with none of --unsigned, --url and -- COMMAND")
	}
	ref := args[0]
	if o.Unsigned {
		ref = cli.LocalName(ref)
	} else if len(dynamic) > 0 {
		return cli.UsageError(cmd, "--dynamic needs --unsigned; the publisher decides this for a signed release")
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
	if o.Launch.Dir, err = cli.WorkingDir(slices.Concat(o.Launch.Command, o.Arguments), o.File); err != nil {
		return err
	}
	o.By = cmp.Or(o.By, cli.UserName())
	o.Capture, err = a.CaptureOptions(dynamic)
	return err
}

// accept shows a proposal, and writes it if the user agrees.
func accept(ctx context.Context, out *cli.Output, p *verify.Proposal, yes bool, question string) error {
	if !yes || !out.JSON {
		show.Proposal(out, p)
	}
	if err := out.Confirm(ctx, yes, question); err != nil {
		return err
	}
	return p.Accept()
}

func allowCommand(a *cli.App) *cobra.Command {
	var done struct {
		Allowed []show.Pinned `json:"allowed"`
	}
	var yes bool
	cmd := cli.Command("allow [NAME…]", nil, `Show the pins that you have not allowed yet, and allow them

Anyone can edit a lockfile, so Assay does not start or contact a pinned server
until you have allowed its pin on this machine.`)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		v, pins, err := a.Pins(names)
		if err != nil {
			return err
		}
		// A pin that is broken or declined holds up no other.
		status, before := 0, 0
		for _, pin := range pins {
			p, err := v.Pinner().ProposeAllow(pin)
			if err != nil {
				status = cli.WorseStatus(status, reportUnallowable(v, pin, err))
				continue
			}
			if p == nil {
				before++
				continue
			}
			err = accept(cmd.Context(), a.Out, withFollowedRelease(cmd.Context(), a.Out, v, p), yes, "Allow it?")
			switch {
			case errors.Is(err, cli.ErrDeclined):
				status = cli.WorseStatus(status, cli.Failed)
				cli.Notice("%s was not allowed", pin.Name)
			case err != nil:
				return err
			default:
				done.Allowed = append(done.Allowed, show.PinnedFrom(p))
				installAhead(cmd.Context(), v, p.Pin, p.Release)
			}
		}
		if err := editors.RememberPath(v.Home()); err != nil {
			return err
		}
		summary := fmt.Sprintf("allowed %s; %d had been allowed before", cli.Plural(len(done.Allowed), "pin"), before)
		if left := len(pins) - before - len(done.Allowed); left > 0 {
			summary += fmt.Sprintf("; %d not allowed", left)
		}
		return cmp.Or(cli.PrintLine(a.Out, done, "%s", summary), cli.ExitWith(status))
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask for confirmation")
	a.LockFlags(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
}

// installAhead installs the locked code of a pin that has just been allowed, so that its first start is quick. A
// failure is only a warning, because the guard installs what is missing.
func installAhead(ctx context.Context, v *verify.Verifier, pin lock.Pin, pinned *verify.Release) {
	if pinned.Code() == nil {
		return
	}
	r, err := v.Check(ctx, pin)
	if err == nil {
		err = v.Installs().Repair(ctx, r)
	}
	if err != nil {
		cli.Warn(fmt.Sprintf("the code of %s is not installed yet: %v", pin.Name, err))
	}
}

// reportUnallowable prints why a pin cannot be allowed and what to run about it, and returns the exit status.
func reportUnallowable(v *verify.Verifier, pin lock.Pin, cause error) int {
	err := fmt.Errorf("%s: %w", pin.Name, cause)
	if next := cli.NextCommand(v, pin, verify.CodeOf(err)); next != "" {
		err = cli.WithHint(err, "run: "+next)
	}
	return cli.Report(err)
}

// followWait limits the wait for a fresh status. After it, the last stored status is used.
const followWait = 3 * time.Second

// withFollowedRelease returns a proposal that shows the release which a guard would start now for a following pin.
// Accepting the result still allows the pin as it is written.
func withFollowedRelease(
	ctx context.Context, out *cli.Output, v *verify.Verifier, p *verify.Proposal,
) *verify.Proposal {
	if !p.Pin.Follow {
		return p
	}
	watch, err := v.Watch(p.Pin)
	if err != nil {
		return p
	}
	if _, refusal := watch.Check(ctx, followWait); refusal != nil {
		cli.Warn(fmt.Sprintf("it is not known which release %s would use now: %s", p.Pin.Name, refusal.Message))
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
	cmd := cli.Command("unpin NAME…", cli.Args(1, cli.Many), "Remove servers from the lockfile")
	cmd.RunE = func(_ *cobra.Command, names []string) error {
		v, pins, err := a.PinsToEdit(names)
		if err != nil {
			return err
		}
		done, verb := unpinned{Lockfile: pins[0].File, Written: !dryRun}, "would remove"
		for _, pin := range pins {
			if !dryRun {
				verb = "removed"
				if err := v.Pinner().Unpin(pin); err != nil {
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
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show what would be removed, without writing anything")
	a.LockFlags(cmd.Flags())
	return cmd
}
