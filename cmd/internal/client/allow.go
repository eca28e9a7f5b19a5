package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
)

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
