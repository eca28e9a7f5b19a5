package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
)

func (a *app) allow() *cobra.Command {
	type allowed struct {
		Allowed []pinned `json:"allowed"`
	}
	var yes bool
	cmd := &cobra.Command{
		Use:   "allow [NAME…]",
		Short: "Show the pins that you have not allowed, and allow them",
		Long:  "Anyone can edit a lockfile, so nothing is started or contacted on its word until you allow it.",
		RunE: func(cmd *cobra.Command, names []string) error {
			v, pins, err := a.pins(names)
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
				if err := a.accept(cmd.Context(), a.asFollowed(cmd.Context(), v, p), yes, "Allow it?"); err != nil {
					return err
				}
				done.Allowed = append(done.Allowed, pinnedFrom(p))
			}
			if err := editors.RememberPath(v.Home()); err != nil {
				return err
			}
			return result(a.out, done, func() {
				a.out.line("allowed %s; %d had been allowed before", plural(len(proposals), "pin"), len(pins)-len(proposals))
			})
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	a.lockFlag(cmd.Flags())
	a.limitFlags(cmd.Flags())
	return cmd
}

// followWait bounds the question to the registry. Without an answer, the last status is used.
const followWait = 3 * time.Second

// asFollowed shows a following pin as the release that a guard would start now. Accepting the
// result allows the pin as it is written.
func (a *app) asFollowed(ctx context.Context, v *verify.Verifier, p *verify.Proposal) *verify.Proposal {
	if !p.Pin.Follow {
		return p
	}
	watch, err := v.Watch(p.Pin)
	if err != nil {
		return p
	}
	if _, refusal := watch.Check(ctx, followWait); refusal != nil {
		warn(fmt.Sprintf("it is not known which release %s has followed to: %s", p.Pin.Name, refusal.Message))
		return p
	}
	now := watch.Release()
	if now.Manifest().Digest() == p.Pin.Digest {
		return p
	}
	a.out.line("The lockfile has %s, and the pin has followed the catalog to:", p.Pin.Ref)
	shown := *p
	shown.Release, shown.Pin.Launch = now, now.Launch()
	shown.Changes = slices.Concat(p.Changes, diff.Manifests(p.Release.Manifest(), now.Manifest()))
	return &shown
}
