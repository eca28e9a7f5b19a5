package capture

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

var errIgnored = errors.New("the server ignores " + methodDiscover)

// An era is a listing, and the revision to ask for to get it again.
type era struct {
	version string
	listing manifest.Listing
}

func (l *lister) listEras(ctx context.Context) ([]era, error) {
	eras, err := l.findEras(ctx)
	if err != nil {
		return nil, err
	}
	return eras, l.outcomes.check(l.options.Expected)
}

func (l *lister) findEras(ctx context.Context) ([]era, error) {
	if version := l.options.Protocol; version != "" {
		e, err := l.listAfresh(ctx, version)
		return []era{e}, err
	}
	c, err := l.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer c.close()
	p := c.probe()
	switch {
	case p.discovery.err == nil:
		return l.listBoth(ctx, c, p)
	case !refusesModern(p.discovery.err):
		return nil, p.discovery.err
	}
	if errors.Is(p.discovery.err, errIgnored) {
		l.warn("the server does not answer " + methodDiscover + ", so revision " + modernVersion + " is not listed")
	}
	if !p.triedLegacy {
		p.legacy, p.legacyErr = c.greetAndList(legacyVersion)
	}
	// Some servers exit, or will not be initialized, once they have seen a method that they do not know.
	if l.target.URL == "" && (hasExited(p.legacyErr) || isRejected(p.legacyErr)) && failedIn(p.legacyErr, methodInitialize) {
		l.fragile = hasExited(p.legacyErr)
		c.close()
		e, err := l.listAfresh(ctx, legacyVersion)
		return []era{e}, err
	}
	return []era{{legacyVersion, p.legacy}}, p.legacyErr
}

// A probe is what the first connection shows of a server.
type probe struct {
	discovery   discovery
	triedLegacy bool
	legacy      manifest.Listing
	legacyErr   error
}

// probe sends server/discover. Silence may come from a server that ignores it or from one that is
// still starting, and no clock can tell which. So initialize follows, and silence counts only
// once that has been answered.
func (c *conn) probe() (p probe) {
	discovered := make(chan discovery, 1)
	go func() { discovered <- c.discover() }()
	select {
	case p.discovery = <-discovered:
		return p
	case <-time.After(c.grace()):
	}
	p.triedLegacy = true
	p.legacy, p.legacyErr = c.greetAndList(legacyVersion)
	select {
	case p.discovery = <-discovered:
	case <-time.After(c.grace()):
		p.discovery.err = errIgnored
	}
	return p
}

// listBoth lists a modern server. A connection keeps to the era that it began in, so each era
// gets one that has seen nothing of the other.
func (l *lister) listBoth(ctx context.Context, c *conn, p probe) ([]era, error) {
	modern := era{version: modernVersion}
	var err error
	if p.triedLegacy {
		c.close()
		modern, err = l.listAfresh(ctx, modernVersion)
	} else {
		c.modern = true
		modern.listing, err = c.list(p.discovery.greeting)
		c.close()
	}
	if err != nil {
		return nil, err
	}
	legacy, err := l.listAfresh(ctx, legacyVersion)
	offered := slices.ContainsFunc(p.discovery.versions, func(v string) bool { return v < modernVersion })
	if refusesLegacy(err, offered) {
		return []era{modern}, nil
	}
	return []era{legacy, modern}, err
}

func (l *lister) listAfresh(ctx context.Context, version string) (era, error) {
	c, err := l.connect(ctx)
	if err != nil {
		return era{}, err
	}
	defer c.close()
	listing, err := c.greetAndList(version)
	return era{version, listing}, err
}

func hasExited(err error) bool {
	_, ok := errors.AsType[*mcp.ExitError](err)
	return ok
}
