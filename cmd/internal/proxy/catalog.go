package proxy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/policy"
)

const (
	// maxCatalogServers bounds the servers that a gateway takes from the catalog, since every list asks all of them.
	maxCatalogServers = 200
	catalogInterval   = 15 * time.Second
	// The pause between two readings of a large catalog is catalogRest times as long as one reading.
	catalogRest = 20
	// pinRetryPause is the time between two attempts to pin the same release.
	pinRetryPause = time.Minute
)

// A catalog keeps a following pin for each approved server, in a lockfile of the gateway's own. The registry's list is
// not signed, so it only suggests names. Each release is verified like any other.
type catalog struct {
	app      *cli.App
	verifier *verify.Verifier
	notice   func(string)
	// lockfile is the catalog's own, and overrides is the operator's, whose pins come first.
	lockfile, overrides string
	offered             atomic.Pointer[[]lock.Pin]

	// Only the goroutine that refreshes uses the rest.
	failed      map[manifest.Ref]time.Time
	leftOut     int
	readingTime time.Duration
}

// openCatalog goes on from the pins of an earlier run if the registry does not answer.
func openCatalog(ctx context.Context, a *cli.App, overrides string, notice func(string)) (*catalog, error) {
	v, err := a.Verifier()
	if err != nil {
		return nil, err
	}
	if t, err := v.Trust(); err != nil {
		return nil, err
	} else if len(t.Registries) == 0 {
		return nil, errors.New(`--catalog needs a trusted registry; run "assay trust add trust.json"`)
	}
	c := &catalog{app: a, verifier: v, notice: notice, overrides: overrides, failed: map[manifest.Ref]time.Time{}}
	c.lockfile = filepath.Join(v.Home(), "catalog", lock.FileName)
	if err := os.MkdirAll(filepath.Dir(c.lockfile), 0o700); err != nil {
		return nil, err
	}
	stored, err := cli.ReadPins(c.lockfile)
	if err != nil {
		return nil, err
	}
	c.offered.Store(&stored)
	if err = c.refresh(ctx, true); err != nil && len(stored) > 0 {
		c.report(err)
		return c, nil
	}
	return c, err
}

func (c *catalog) report(err error) {
	c.notice("the catalog cannot be read, so the gateway keeps the servers that it has: " + err.Error())
}

// addTo returns the pins with those of the catalog's other servers.
func (c *catalog) addTo(pins []lock.Pin) []lock.Pin {
	all := slices.Clone(pins)
	for _, pin := range *c.offered.Load() {
		if _, overridden := lock.Lookup(pins, pin.Name); !overridden {
			all = append(all, pin)
		}
	}
	return all
}

func (c *catalog) watch(ctx context.Context, interval time.Duration) {
	pause := func() time.Duration { return max(interval, catalogRest*c.readingTime) }
	repeat(ctx, pause, c.report, func() error { return c.refresh(ctx, false) })
}

// refresh pins the servers that are new. Guards follow new releases by themselves. At the start, refresh pins those
// too, which takes the launch of a release that a guard could not follow to.
func (c *catalog) refresh(ctx context.Context, atStart bool) error {
	records, err := c.choose(ctx)
	if err != nil {
		return err
	}
	stored, err := cli.ReadPins(c.lockfile)
	if err != nil {
		return err
	}
	var offered []lock.Pin
	for _, r := range records {
		pin, pinned := lock.Lookup(stored, r.Name)
		if !r.Withdrawn && (!pinned || atStart && pin.Version != r.Version) {
			if fresh, ok := c.pin(ctx, r.Ref); ok {
				pin, pinned = fresh, true
			}
		}
		if pinned {
			offered = append(offered, pin)
		}
	}
	c.offered.Store(&offered)
	return ctx.Err()
}

// choose returns the servers to offer. If there are too many, those that the policy gives to a group come first.
func (c *catalog) choose(ctx context.Context) ([]editors.Record, error) {
	began := time.Now()
	registry, err := c.app.Client()
	if err != nil {
		return nil, err
	}
	records, err := editors.Catalog(ctx, registry.Endpoint)
	if err != nil {
		return nil, err
	}
	c.readingTime = time.Since(began)
	overrides, err := cli.ReadPins(c.overrides)
	if err != nil {
		return nil, err
	}
	records = slices.DeleteFunc(records, func(r editors.Record) bool {
		_, overridden := lock.Lookup(overrides, r.Name)
		// A withdrawn server that is in use stays, so that its guard can tell clients the reason.
		_, inUse := lock.Lookup(*c.offered.Load(), r.Name)
		return overridden || r.Withdrawn && !inUse
	})
	if len(records) <= maxCatalogServers {
		return records, nil
	}
	rules, err := c.orgRules(ctx)
	if err != nil {
		return nil, err
	}
	var granted, inUse, others []editors.Record
	for _, r := range records {
		if _, offered := lock.Lookup(*c.offered.Load(), r.Name); rules.Grants(r.Name) {
			granted = append(granted, r)
		} else if offered {
			inUse = append(inUse, r)
		} else {
			others = append(others, r)
		}
	}
	if leftOut := len(records) - maxCatalogServers; leftOut != c.leftOut {
		const text = "the catalog has more than the limit of %d servers, and %d are left out; " +
			`those that "access" in the organisation's policy names come first`
		c.notice(fmt.Sprintf(text, maxCatalogServers, leftOut))
		c.leftOut = leftOut
	}
	return slices.Concat(granted, inUse, others)[:maxCatalogServers], nil
}

func (c *catalog) orgRules(ctx context.Context) (rules policy.Set, err error) {
	// A stored policy is good enough to choose by. Each guard decides for itself whether it may still be used.
	_ = c.verifier.RefreshPolicies(ctx)
	policies, err := c.verifier.OrgPolicies()
	if err != nil {
		return nil, err
	}
	for _, org := range policies {
		compiled, err := policy.CompileOrg(org)
		if err != nil {
			return nil, err
		}
		rules = append(rules, compiled...)
	}
	return rules, nil
}

// pin takes the launch from the signed manifest, and lifts no block. It reports a release's first failure.
func (c *catalog) pin(ctx context.Context, listed manifest.Ref) (lock.Pin, bool) {
	last, hasFailed := c.failed[listed]
	if time.Since(last) < pinRetryPause || ctx.Err() != nil {
		return lock.Pin{}, false
	}
	p, err := c.verifier.Pinner().ProposePin(ctx, verify.PinOptions{
		File: c.lockfile, Ref: manifest.Ref{Name: listed.Name}, Follow: new(true), SignedLaunch: true, KeepBlock: true,
	})
	if err == nil {
		err = p.Accept()
	}
	if err == nil {
		delete(c.failed, listed)
		return p.Pin, true
	}
	if c.failed[listed] = time.Now(); !hasFailed {
		c.notice(fmt.Sprintf("%s cannot be taken from the catalog: %v", listed, err))
	}
	return lock.Pin{}, false
}
