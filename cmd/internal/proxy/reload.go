package proxy

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/assay-mcp/assay/api/gateway"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/lock"
)

// reloadInterval is the time between two readings of the gateway's lockfile and policy.
const reloadInterval = time.Second

// repeat calls work until ctx ends, with a pause before each call. It reports an error when that first appears.
func repeat(ctx context.Context, pause func() time.Duration, report func(error), work func() error) {
	var last string
	for await.Sleep(ctx, pause()) {
		if err := work(); err == nil {
			last = ""
		} else if err.Error() != last && ctx.Err() == nil {
			last = err.Error()
			report(err)
		}
	}
}

func reloadPause() time.Duration { return reloadInterval }

// watchPolicy takes a changed policy once two readings agree, because the first half of a file that is being
// written may be a valid policy that allows more.
func (o *gatewayFlags) watchPolicy(ctx context.Context, a *cli.App, g *gateway.Gateway) {
	if o.Policy == nil {
		return
	}
	inUse, seen := o.Policy.Digest(), o.Policy.Digest()
	report := func(err error) { o.Guard.Notice("the previous policy stays in use: " + err.Error()) }
	repeat(ctx, reloadPause, report, func() error {
		p, err := o.shared.loadPolicy(a)
		if err != nil {
			seen = inUse
			return err
		}
		if p.Digest() == seen && seen != inUse {
			g.SetPolicy(p)
			inUse = seen
			o.Guard.Notice(fmt.Sprintf("the policy has changed, and is now %s", inUse))
		}
		seen = p.Digest()
		return nil
	})
}

// A pinSource has a gateway's pins: those in the lockfile, and with --catalog those of the catalog's other servers.
type pinSource struct {
	app      *cli.App
	notice   func(string)
	interval time.Duration
	lockfile string
	// maxCatalog is 0 for the default.
	maxCatalog int
	// catalog is nil without --catalog.
	catalog *catalog
}

// first returns the pins with which the gateway starts.
func (s *pinSource) first(ctx context.Context, withCatalog bool) (v *verify.Verifier, pins []lock.Pin, err error) {
	if s.lockfile, err = s.app.LockPath(); err != nil {
		return nil, nil, err
	}
	if !withCatalog {
		return s.app.Pins(nil)
	}
	if pins, err = cli.ReadPins(s.lockfile); err != nil {
		return nil, nil, err
	}
	if s.catalog, err = openCatalog(ctx, s); err != nil {
		return nil, nil, err
	}
	return s.catalog.verifier, s.catalog.addTo(pins), nil
}

// watch gives the gateway its pins until ctx ends. A changed lockfile counts once two readings agree, so a checkout
// that replaces it ends no session.
func (s *pinSource) watch(ctx context.Context, g *gateway.Gateway) {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	if s.catalog != nil {
		watchers.Go(func() { s.catalog.watch(ctx, s.interval) })
	}
	// No reading can equal this one, so even an empty lockfile must be read twice.
	seen, isInUse := []lock.Pin{{}}, false
	var clash error
	report := func(err error) { s.notice("the changed pins are not all in use: " + err.Error()) }
	repeat(ctx, reloadPause, report, func() error {
		pins, err := cli.ReadPins(s.lockfile)
		switch {
		case err != nil:
			return err
		case !slices.EqualFunc(pins, seen, lock.Pin.Equal):
			seen, isInUse = pins, false
		case s.catalog != nil && (s.catalog.changed.Swap(false) || !isInUse):
			clash, isInUse = g.SetPins(s.catalog.addTo(pins)), true
		case !isInUse:
			clash, isInUse = g.SetPins(pins), true
		}
		return clash
	})
}
