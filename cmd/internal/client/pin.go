package client

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
)

const onChangeHelp = "what the guard does when a definition changes: block, withhold or serve-signed"

// pinFlags has the options of a pin, and the flags from which [pinFlags.complete] fills in the rest of them.
type pinFlags struct {
	verify.PinOptions
	launch           cli.LaunchFlags
	grants           cli.GrantFlags
	follow, unlocked bool
}

func pinCommand(a *cli.App) *cobra.Command {
	var o pinFlags
	var yes, dryRun bool
	cmd := cli.Command("pin NAME[@VERSION] [--unsigned] [-- COMMAND… | --url URL]", cli.ArgsBeforeDash(1, 1),
		`Verify a release and record it in the lockfile

If you give no command or URL, an existing pin keeps the one that it has. A new
pin takes one from the packages or remotes in the manifest.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := o.complete(a, cmd, args); err != nil {
			return err
		}
		v, err := a.Verifier()
		if err != nil {
			return err
		}
		p, err := v.Pinner().ProposePin(cmd.Context(), o.PinOptions)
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
	f.BoolVar(&o.follow, "follow", false, "pin only the name and publisher, and use new releases as they are approved")
	cli.ArgumentsFlag(f, &o.Arguments)
	f.BoolVar(&o.unlocked, "unlocked", false, "use the command or URL as it is, instead of the release's locked code")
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
	o.grants.DefineGrants(f)
	o.launch.Define(f)
	o.launch.DefineDynamic(f)
	a.LockFlags(f)
	a.ListingFlags(f)
	return cmd
}

func (o *pinFlags) complete(a *cli.App, cmd *cobra.Command, args []string) error {
	dynamic, err := o.launch.DynamicKinds()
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
	if o.Launch, err = o.launch.Launch(cmd, args); err != nil {
		return err
	}
	if o.Launch.Dir, err = cli.WorkingDir(slices.Concat(o.Launch.Command, o.Arguments), o.File); err != nil {
		return err
	}
	o.By = cmp.Or(o.By, cli.UserName())
	if o.Capture, err = a.CaptureOptions(dynamic); err != nil {
		return err
	}
	project, err := filepath.Abs(filepath.Dir(o.File))
	if err != nil {
		return err
	}
	if o.Grants, err = o.grants.Grants(project); err != nil {
		return err
	}
	o.DropGrants = cmd.Flags().Changed("sandbox") && !o.grants.Sandbox
	o.Follow = cli.IfChanged(cmd, "follow", &o.follow)
	o.Unlocked = cli.IfChanged(cmd, "unlocked", &o.unlocked)
	o.RefuseUndeclared = cmd.Flags().Changed("allow-undeclared") && !o.Guard.AllowUndeclared
	o.StopCoercing = cmd.Flags().Changed("coerce-arguments") && !o.Guard.CoerceArguments
	return nil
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
