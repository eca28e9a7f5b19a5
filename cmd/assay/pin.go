package main

import (
	"cmp"
	"os/user"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
)

const onChangeHelp = "what a guard does about a changed definition: block, withhold or serve-signed"

// localName gives an unsigned server's bare name the namespace that the grammar requires.
func localName(arg string) string {
	if name, _, _ := strings.Cut(arg, "@"); !strings.Contains(name, "/") {
		return "local/" + arg
	}
	return arg
}

func userName() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return ""
}

func (a *app) pin() *cobra.Command {
	var o verify.PinOptions
	var l launchFlags
	var yes, follow, dryRun bool
	cmd := &cobra.Command{
		Use:   "pin NAME[@VERSION] [--unsigned] [-- COMMAND… | --url URL]",
		Short: "Verify a release, and record it in the lockfile",
		Long: `Without a command or URL, an update keeps the pin's launch, and a new pin takes
one from the manifest's packages or remotes.`,
		Args: countBeforeCommand(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.completePin(cmd, args, l, &o); err != nil {
				return err
			}
			if cmd.Flags().Changed("follow") {
				o.Follow = &follow
			}
			o.RefuseUndeclared = cmd.Flags().Changed("allow-undeclared") && !o.Guard.AllowUndeclared
			v, err := a.verifier()
			if err != nil {
				return err
			}
			p, err := v.ProposePin(cmd.Context(), o)
			if err != nil {
				return err
			}
			if dryRun {
				return result(a.out, pinnedFrom(p), func() { a.showProposal(p) })
			}
			if err := a.accept(cmd.Context(), p, yes, "Pin it?"); err != nil {
				return err
			}
			return result(a.out, pinnedFrom(p), func() { a.out.line("pinned %s in %s", p.Pin.Ref, p.Pin.File) })
		},
	}
	f := cmd.Flags()
	f.BoolVar(&o.Unsigned, "unsigned", false, "pin what the live server says now, with no registry")
	f.BoolVar(&follow, "follow", false, "fix only the name and the publisher, and take releases as the registry approves them")
	f.BoolVar(&o.NewPublisher, "new-publisher", false, "accept another publisher or key than the present pin's")
	f.Var(textFlag("choice", &o.Guard.OnChange), "on-change", onChangeHelp)
	f.StringSliceVar(&o.Guard.Methods, "allow-method", nil, "`method` that a guard lets pass unchecked; an empty value removes them all")
	f.BoolVar(&o.Guard.AllowUndeclared, "allow-undeclared", false, "let calls have arguments that a tool's schema does not mention; =false takes that back")
	f.BoolVarP(&yes, "yes", "y", false, "do not ask")
	f.BoolVar(&dryRun, "dry-run", false, "show the pin, and write nothing; an unsigned server is still started")
	settings(f, func(f *pflag.FlagSet) {
		f.StringVar(&o.By, "pinned-by", "", "the `name` to record (default: your user name)")
	})
	l.add(f)
	a.lockFlag(f)
	a.listingFlags(f)
	return cmd
}

func (a *app) completePin(cmd *cobra.Command, args []string, l launchFlags, o *verify.PinOptions) (err error) {
	ref := args[0]
	if o.Unsigned {
		ref = localName(ref)
	} else if len(l.dynamic) > 0 {
		return usage(cmd, "--dynamic goes with --unsigned; in a signed release it is the publisher's word")
	}
	if o.Ref, err = manifest.ParseRef(ref); err != nil {
		return err
	}
	if o.File, err = a.lockPath(); err != nil {
		return err
	}
	if o.Launch, err = l.launch(cmd, args); err != nil {
		return err
	}
	if o.Launch.Dir, err = workingDir(o.Launch.Command, o.File); err != nil {
		return err
	}
	o.By = cmp.Or(o.By, userName())
	dynamic, err := l.dynamicKinds()
	if err != nil {
		return err
	}
	o.Capture, err = a.captureOptions(dynamic)
	return err
}
