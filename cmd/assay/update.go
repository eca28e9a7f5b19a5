package main

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
)

type updateReport struct {
	Updated []moved `json:"updated"`
	// Current pins are at the newest release. Skipped ones are unsigned, or follow the catalog by themselves.
	Current  []manifest.Name  `json:"current"`
	Skipped  []manifest.Name  `json:"skipped"`
	Problems []verify.Problem `json:"problems"`

	updates []*verify.Update
}

type moved struct {
	ledger.Release
	From    ledger.Release `json:"from"`
	Changes []diff.Change  `json:"changes"`
}

func (a *app) update() *cobra.Command {
	var yes, dryRun bool
	cmd := &cobra.Command{
		Use:   "update [NAME…]",
		Short: "Move exact pins to their newest approved releases, and print the changes as Markdown",
		Long: `It starts no server. Without a terminal or --yes it changes only the lockfile, for a
pull request, and the new pins still need "assay allow".`,
		RunE: func(cmd *cobra.Command, names []string) error {
			v, pins, err := a.pinsHere(names)
			if err != nil {
				return err
			}
			r, err := proposeUpdates(cmd.Context(), v, pins)
			if err != nil {
				return err
			}
			if !a.out.json {
				a.out.write(updateMarkdown(r))
			}
			if !dryRun {
				err = a.writeUpdates(cmd.Context(), r.updates, yes)
			}
			if err := cmp.Or(err, result(a.out, r, func() {})); err != nil || len(r.Problems) == 0 {
				return err
			}
			for _, p := range r.Problems {
				notice("assay: %s was not updated: %s", p.Name, p.Message)
			}
			return concludeReport(verify.Report{Servers: []verify.Result{{Problems: r.Problems}}})
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "also allow the new pins, without asking")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the changes, and write nothing")
	a.lockFlag(cmd.Flags())
	a.limitFlags(cmd.Flags())
	return cmd
}

// proposeUpdates lets one server's trouble hold up no other.
func proposeUpdates(ctx context.Context, v *verify.Verifier, pins []lock.Pin) (r updateReport, err error) {
	for _, pin := range pins {
		if pin.Signer == nil || pin.Follow {
			r.Skipped = append(r.Skipped, pin.Name)
			continue
		}
		u, err := v.ProposeUpdate(ctx, pin)
		switch problem, _ := errors.AsType[*verify.Problem](err); {
		case problem != nil:
			problem.Kind, problem.Name = manifest.KindServer, string(pin.Name)
			r.Problems = append(r.Problems, *problem)
		case err != nil:
			return r, err
		case u == nil:
			r.Current = append(r.Current, pin.Name)
		default:
			r.updates, r.Updated = append(r.updates, u), append(r.Updated, moved{u.Pin.Release, u.Previous.Release, u.Changes})
		}
	}
	return r, ctx.Err()
}

func (a *app) writeUpdates(ctx context.Context, updates []*verify.Update, allow bool) error {
	if a.out.err != nil || len(updates) == 0 {
		return a.out.err
	}
	if !allow && !a.out.json && interactive() {
		if err := confirm(ctx, false, "Move and allow these pins?"); err != nil {
			return err
		}
		allow = true
	}
	for _, u := range updates {
		u.Pin.PinnedBy = userName()
		if err := u.Write(allow); err != nil {
			return err
		}
		if u.KeepsBlock() {
			notice(`%s stays blocked: %s does not contain the changed definitions, and no person has approved it `+
				`since the block; "assay incident" shows the change, and "assay pin" lifts the block`,
				u.Pin.Name, u.Pin.Version)
		}
	}
	notice("moved %s in %s", plural(len(updates), "pin"), updates[0].Pin.File)
	if !allow || slices.ContainsFunc(updates, func(u *verify.Update) bool { return !u.Allowed }) {
		notice(`hint: "assay allow" lets the new pins run on this machine`)
	}
	return nil
}

func (a *app) unpin() *cobra.Command {
	type unpinned struct {
		Unpinned []ledger.Release `json:"unpinned"`
		Lockfile string           `json:"lockfile"`
		Written  bool             `json:"written"`
	}
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "unpin NAME…",
		Short: "Remove a server from the lockfile",
		Args:  count(1, -1),
		RunE: func(_ *cobra.Command, names []string) error {
			v, pins, err := a.pinsHere(names)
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
			return result(a.out, done, func() {
				for _, pin := range pins {
					a.out.line("%s %s from %s", verb, pin.Ref, pin.File)
				}
			})
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what would be removed, and write nothing")
	neverAsks(cmd)
	a.lockFlag(cmd.Flags())
	return cmd
}

// neverAsks lets a script give --yes to a command that has no question, as it does to its neighbours.
func neverAsks(cmd *cobra.Command) {
	cmd.Flags().BoolP("yes", "y", false, "")
	_ = cmd.Flags().MarkHidden("yes")
}
