package curate

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
)

// A Curator captures servers on this machine, and submits them under one key.
type Curator struct {
	// Book comes from [OpenBook].
	Book     *Book
	Registry client.Client
	Key      *signing.Key
	// Capture has the limits. What is asked of a server comes from its [confirmation].
	Capture capture.Options
	// Notice is told of progress and of waits.
	Notice func(string)
	// AllowWithdrawn captures a server although a reviewer has rejected, quarantined or revoked its release.
	AllowWithdrawn bool

	// history has the ledger's entries that this run has read.
	history *History
	// halted is a failure that every later server would meet too, so that none is started in vain.
	halted error
	// silences counts the pushes in a row that got no answer.
	silences int
}

// Import takes the results that are [Planned], which the curator has confirmed, and returns the
// others as they are. With an error, nothing was started.
func (c *Curator) Import(ctx context.Context, plan []Result) ([]Result, error) {
	return c.run(ctx, plan, func(r *Result) error {
		name := manifest.Name(r.Name)
		if err := c.mend(ctx, name, r); err != nil || c.Book.holds(name, *r.confirmation) {
			return err
		}
		return c.take(ctx, *r.confirmation, r)
	})
}

// Refresh captures servers of [Book.Select] again, and submits those that changed.
func (c *Curator) Refresh(ctx context.Context, names []manifest.Name) ([]Result, error) {
	var plan []Result
	for _, name := range names {
		plan = append(plan, Result{Name: string(name), Outcome: Planned})
	}
	return c.run(ctx, plan, func(r *Result) error { return c.refresh(ctx, manifest.Name(r.Name), r) })
}

func (c *Curator) refresh(ctx context.Context, name manifest.Name, r *Result) error {
	if err := c.mend(ctx, name, r); err != nil {
		return err
	}
	confirmed := c.Book.Servers[name.Lower()].Confirmed
	var behind error
	if confirmed.Upstream != "" {
		// An upstream deletes malware, so a server is not started while it is unknown whether that has happened.
		upstream := Upstream{URL: confirmed.Upstream, Timeout: c.Capture.Timeout, Notice: c.Notice}
		latest := upstream.Latest(ctx, name)
		if latest.Err != nil {
			return latest.Err
		}
		// Clients still use the confirmed launch where the new one cannot be followed.
		var next confirmation
		next, behind = confirmed.follow(latest.Document)
		if !sameJSON(confirmed.Document, latest.Document) {
			if err := c.refuseDeleted(ctx, upstream, confirmed, next, r); err != nil && behind != nil {
				return fmt.Errorf("%w; also, %w", err, behind)
			} else if err != nil {
				return err
			}
		}
		confirmed = next
	}
	err := c.take(ctx, confirmed, r)
	if err != nil && behind != nil {
		return fmt.Errorf("%w; and the confirmed launch failed: %w", behind, err)
	}
	return cmp.Or(err, behind)
}

// refuseDeleted asks the upstream for the version that was confirmed, which is not its latest one. An upstream that
// deletes its latest version calls the one before it the latest, so only this question shows the deletion.
func (c *Curator) refuseDeleted(ctx context.Context, u Upstream, confirmed, next confirmation, r *Result) error {
	old, now := confirmed.candidate(), next.candidate()
	if old.Version == "" {
		return nil
	}
	unmoved := sameJSON(confirmed.Document, next.Document)
	switch err := u.version(ctx, old.Ref).Err; {
	case errors.Is(err, errDeleted) && (unmoved || now.runsAnyOf(old.packages)):
		return fmt.Errorf("not started, because the upstream has deleted %s", old.Ref)
	case errors.Is(err, errDeleted):
		note := fmt.Sprintf("the upstream has deleted %s; its release stays until a reviewer withdraws it", old.Ref)
		r.Notes = append(r.Notes, note)
		c.Notice(note)
	case errors.Is(err, errAbsent) && unmoved:
		return fmt.Errorf("not started, because the upstream has deleted %s, or does not list it", old.Ref)
	case err != nil && !errors.Is(err, errAbsent):
		return fmt.Errorf("not started, because the upstream could not say whether it has deleted %s: %w", old.Ref, err)
	}
	return nil
}

func (c *Curator) run(ctx context.Context, plan []Result, step func(*Result) error) ([]Result, error) {
	if err := c.checkOrigin(ctx); err != nil {
		return nil, err
	}
	var results []Result
	done, total := 0, Count(plan, Planned)
	for _, r := range plan {
		if r.Outcome == Planned {
			done++
			r = c.attempt(ctx, r, fmt.Sprintf("[%d/%d] %s", done, total, r.Name), step)
		}
		results = append(results, r)
	}
	return results, nil
}

func (c *Curator) attempt(ctx context.Context, r Result, place string, step func(*Result) error) Result {
	if err := cmp.Or(context.Cause(ctx), c.halted); err != nil {
		return r.failed(fmt.Errorf("not tried: %w", err))
	}
	c.Notice(place)
	r.Outcome = Unchanged
	err := step(&r)
	if last, ok := c.Book.Servers[manifest.Name(r.Name).Lower()]; ok && (err == nil || r.State != "") {
		r.Version, r.Digest, r.Launch = last.Release.Version, last.Release.Digest, last.Confirmed.Launch
	}
	if err == nil && r.Outcome == Submitted && r.State != ledger.Pending && r.State != ledger.Approved {
		err = fmt.Errorf("the registry has this very release as %s: %s", r.State, r.Reason)
	}
	if err != nil {
		r = r.failed(err)
	}
	c.Notice(place + ": " + string(r.Outcome))
	return r
}

// checkOrigin keeps one registry's releases from counting as done in another.
func (c *Curator) checkOrigin(ctx context.Context) error {
	anchor, err := patiently(ctx, c.Notice, "the registry", func() (ledger.Anchor, error) { return c.Registry.Anchor(ctx) })
	if err != nil {
		return err
	}
	if b := c.Book; b.Origin != anchor.Origin && len(b.Servers)+len(b.Unanswered) > 0 {
		return fmt.Errorf("%s lists what was submitted to the registry %.200q, and this one is %.200q; give each a file of its own with --curated", b.path, b.Origin, anchor.Origin)
	}
	c.Book.Origin = anchor.Origin
	return nil
}
