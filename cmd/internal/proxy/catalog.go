package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/policy"
)

const (
	defaultCatalogServers = 200
	catalogInterval       = 15 * time.Second
	// The pause between two readings of a large catalog is catalogRest times as long as one reading.
	catalogRest = 20
	// maxPinning bounds the releases that are pinned at once, since that may install code.
	maxPinning = 4
	// catalogStartWait is how long the gateway's start waits for new pins. Slower ones are offered once they are made.
	catalogStartWait = 20 * time.Second
	// pinRetryPause is the time between two attempts to pin the same release.
	pinRetryPause  = time.Minute
	lockfileSuffix = ".pin"
)

// A catalog keeps a following pin for each approved server, each in a lockfile of its own, so that making one
// takes no longer as they grow in number. The registry's list is not signed, so it only suggests names. Each release is
// verified like any other.
type catalog struct {
	app      *cli.App
	verifier *verify.Verifier
	notice   func(string)
	// folder has the catalog's lockfiles. overrides is the operator's lockfile, whose pins come first.
	folder, overrides string
	// limit bounds the servers, since every list asks all of them.
	limit int
	// changed says that addTo may now give other pins.
	changed atomic.Bool
	// slots has an entry for each release that is being pinned, and pinning counts those and the ones that wait.
	slots   chan struct{}
	pinning sync.WaitGroup
	// Only the goroutine that refreshes uses these two.
	leftOut     int
	readingTime time.Duration

	// mu guards servers and their fields. Its keys are names in lower case.
	mu      sync.Mutex
	servers map[string]*catalogServer
}

// A catalogServer is one of the servers that the gateway has chosen from the catalog.
type catalogServer struct {
	// pin is nil until the server has been pinned.
	pin *lock.Pin
	// reached is the listed release that the pin was last found to stand for. failed is the last one that it could not
	// reach, at failedAt.
	reached, failed manifest.Ref
	failedAt        time.Time
	isPinning       bool
}

// openCatalog goes on from the pins of an earlier run if the registry does not answer. Pins are made until ctx ends.
func openCatalog(ctx context.Context, source *pinSource) (*catalog, error) {
	v, err := source.app.Verifier()
	if err != nil {
		return nil, err
	}
	if t, err := v.Trust(); err != nil {
		return nil, err
	} else if len(t.Registries) == 0 {
		return nil, errors.New(`--catalog needs a trusted registry; run "assay trust add trust.json"`)
	}
	c := &catalog{
		app: source.app, verifier: v, notice: source.notice, limit: cmp.Or(source.maxCatalog, defaultCatalogServers),
		folder: filepath.Join(v.Home(), "catalog"), overrides: source.lockfile,
		slots: make(chan struct{}, maxPinning), servers: map[string]*catalogServer{},
	}
	if err := os.MkdirAll(c.folder, 0o700); err != nil {
		return nil, err
	}
	c.loadStored()
	if err = c.refresh(ctx); err != nil && len(c.servers) == 0 {
		return nil, err
	} else if err != nil {
		c.report(err)
	}
	waiting, stop := context.WithTimeout(ctx, catalogStartWait)
	defer stop()
	for c.isPinning() && waiting.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	return c, nil
}

func (c *catalog) lockfile(name manifest.Name) string {
	return filepath.Join(c.folder, url.QueryEscape(name.Lower())+lockfileSuffix)
}

// storedPin returns nil if a lockfile has no pin, or cannot be read. Pinning the server then reports what is wrong.
func storedPin(lockfile string) *lock.Pin {
	if pins, _ := lock.Read(lockfile); len(pins) == 1 {
		return &pins[0]
	}
	return nil
}

// loadStored takes the pins of an earlier run.
func (c *catalog) loadStored() {
	files, _ := os.ReadDir(c.folder)
	for _, file := range files {
		if !strings.HasSuffix(file.Name(), lockfileSuffix) || len(c.servers) == c.limit {
			continue
		}
		if pin := storedPin(filepath.Join(c.folder, file.Name())); pin != nil {
			c.servers[pin.Name.Lower()] = &catalogServer{pin: pin, reached: pin.Ref}
		}
	}
}

func (c *catalog) isPinning() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.servers {
		if s.isPinning {
			return true
		}
	}
	return false
}

func (c *catalog) report(err error) {
	c.notice("the catalog cannot be read, so the gateway keeps the servers that it has: " + err.Error())
}

// addTo returns the pins with those of the catalog's other servers.
func (c *catalog) addTo(pins []lock.Pin) []lock.Pin {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := slices.Clone(pins)
	for _, name := range slices.Sorted(maps.Keys(c.servers)) {
		_, overridden := lock.Lookup(pins, manifest.Name(name))
		if pin := c.servers[name].pin; pin != nil && !overridden {
			all = append(all, *pin)
		}
	}
	return all
}

func (c *catalog) isOffered(name manifest.Name) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.servers[name.Lower()]
	return s != nil && s.pin != nil
}

func (c *catalog) watch(ctx context.Context, interval time.Duration) {
	pause := func() time.Duration { return max(interval, catalogRest*c.readingTime) }
	repeat(ctx, pause, c.report, func() error { return c.refresh(ctx) })
	c.pinning.Wait()
}

// refresh chooses the servers, and brings their pins up to date in the background.
func (c *catalog) refresh(ctx context.Context) error {
	records, err := c.choose(ctx)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	chosen := map[string]*catalogServer{}
	for _, r := range records {
		s := cmp.Or(c.servers[r.Name.Lower()], &catalogServer{})
		chosen[r.Name.Lower()] = s
		// An operator may have pinned the server again in this file, to lift its block.
		s.pin = cmp.Or(storedPin(c.lockfile(r.Name)), s.pin)
		hasJustFailed := s.failed == r.Ref && time.Since(s.failedAt) < pinRetryPause
		if !r.Withdrawn && s.reached != r.Ref && !s.isPinning && !hasJustFailed {
			s.isPinning = true
			old := s.pin
			c.pinning.Go(func() { c.update(ctx, s, old, r.Ref) })
		}
	}
	c.servers = chosen
	c.changed.Store(true)
	return nil
}

// choose returns the servers to offer. If there are too many, those that the policy gives to a group come first.
func (c *catalog) choose(ctx context.Context) ([]client.Record, error) {
	began := time.Now()
	registry, err := c.app.Client()
	if err != nil {
		return nil, err
	}
	records, err := registry.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	c.readingTime = time.Since(began)
	overrides, err := cli.ReadPins(c.overrides)
	if err != nil {
		return nil, err
	}
	records = slices.DeleteFunc(records, func(r client.Record) bool {
		_, overridden := lock.Lookup(overrides, r.Name)
		// A withdrawn server that is in use stays, so that its guard can tell clients the reason.
		return overridden || r.Withdrawn && !c.isOffered(r.Name)
	})
	if len(records) <= c.limit {
		return records, nil
	}
	rules, err := c.orgRules(ctx)
	if err != nil {
		return nil, err
	}
	var granted, inUse, others, withdrawn []client.Record
	for _, r := range records {
		switch {
		case r.Withdrawn:
			withdrawn = append(withdrawn, r)
		case rules.Grants(r.Name):
			granted = append(granted, r)
		case c.isOffered(r.Name):
			inUse = append(inUse, r)
		default:
			others = append(others, r)
		}
	}
	if leftOut := len(records) - c.limit; leftOut != c.leftOut {
		const text = "the catalog has more than the limit of %d servers (max-catalog-servers), and %d are left out; " +
			`those that "access" in the organisation's policy names come first`
		c.notice(fmt.Sprintf(text, c.limit, leftOut))
		c.leftOut = leftOut
	}
	return slices.Concat(granted, inUse, others, withdrawn)[:c.limit], nil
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

// update gives a server the pin for a listed release. It reports a release's first failure.
func (c *catalog) update(ctx context.Context, s *catalogServer, old *lock.Pin, listed manifest.Ref) {
	c.slots <- struct{}{}
	pin, err := c.pinFor(ctx, old, listed)
	<-c.slots
	c.mu.Lock()
	defer c.mu.Unlock()
	s.isPinning = false
	if err == nil {
		s.pin, s.reached = pin, listed
		c.changed.Store(true)
		return
	}
	if s.failed != listed && ctx.Err() == nil {
		c.notice(fmt.Sprintf("%s cannot be taken from the catalog: %v", listed, err))
	}
	s.failed, s.failedAt = listed, time.Now()
}

// pinFor keeps the old pin if that follows to the listed release, because a new pin ends the server's sessions.
// A new pin takes the launch from the signed manifest, and lifts no block.
func (c *catalog) pinFor(ctx context.Context, old *lock.Pin, listed manifest.Ref) (*lock.Pin, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if old != nil {
		r, err := c.verifier.Check(ctx, *old)
		if err == nil && cmp.Or(r.Pending(), r).Manifest().Ref().Version == listed.Version {
			return old, nil
		}
	}
	p, err := c.verifier.Pinner().ProposePin(ctx, verify.PinOptions{
		File: c.lockfile(listed.Name), Ref: manifest.Ref{Name: listed.Name},
		Follow: new(true), SignedLaunch: true, KeepBlock: true,
	})
	if err != nil {
		return nil, err
	}
	return &p.Pin, p.Accept()
}
