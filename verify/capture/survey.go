package capture

import (
	"context"
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
)

// Apps is the name, in [Options], of the capability of a client that shows MCP Apps.
const Apps = "apps"

// coreCapabilities returns the names of the client capabilities that MCP itself defines.
func coreCapabilities() []string { return []string{"elicitation", "roots", "sampling"} }

// A Survey has the listings from which a manifest is made.
type Survey struct {
	// First is what [List] returns. Again[i] differs from First[i] if the server's answer changes from call to
	// call, or from one process or session to the next.
	First, Again []manifest.Listing
	// Capable has the listings for clients with capabilities, if they differ from First. It is empty if the
	// options name the capabilities, or if Again differs.
	Capable []manifest.Listing
}

// TakeSurvey calls the server as [List] does, and then lists each era again.
func TakeSurvey(ctx context.Context, target Target, options Options) (s Survey, err error) {
	l, err := newLister(target, options)
	if err != nil {
		return Survey{}, err
	}
	eras, err := l.listEras(ctx)
	if err != nil {
		return Survey{}, l.explain(err)
	}
	for _, e := range eras {
		again, err := l.repeat(ctx, e)
		if err != nil {
			return Survey{}, l.explain(err)
		}
		s.First, s.Again = append(s.First, e.listing), append(s.Again, again)
	}
	if len(options.Capabilities) > 0 || !slices.EqualFunc(s.First, s.Again, same) {
		return s, nil
	}
	if s.Capable, err = l.listAsCapable(ctx, eras); err != nil {
		if ctx.Err() != nil {
			return Survey{}, l.explain(err)
		}
		l.warn("what it lists only for clients with capabilities is left out, because that listing failed: " +
			l.explain(err).Error())
	}
	return s, nil
}

// repeat lists twice on a new connection. The first listing reveals text such as a process id or a start
// time. The second reveals a counter that starts again with each process.
func (l *lister) repeat(ctx context.Context, e era) (manifest.Listing, error) {
	c, err := l.connect(ctx)
	if err != nil {
		return manifest.Listing{}, err
	}
	defer c.close()
	listing, err := c.greetAndList(e.version)
	if err != nil || !same(e.listing, listing) || c.exited {
		return listing, err
	}
	if c.stateless {
		return c.greetAndList(e.version)
	}
	// A session has only one initialize.
	return c.list(listing.Greetings[0])
}

// listAsCapable lists each era as a client with every capability. Only if that shows a difference, it also lists
// without MCP Apps and with that alone, because the extension changes the tools that the other capabilities add.
func (l *lister) listAsCapable(ctx context.Context, eras []era) (all []manifest.Listing, err error) {
	for _, e := range eras {
		for i, names := range [][]string{append(coreCapabilities(), Apps), coreCapabilities(), {Apps}} {
			capable, err := l.listOnNewConn(ctx, e.version, names)
			if err != nil {
				return nil, err
			}
			if !same(e.listing, capable.listing) {
				all = append(all, capable.listing)
			} else if i == 0 {
				break
			}
		}
	}
	return all, nil
}

func same(a, b manifest.Listing) bool {
	if a.Greetings[0].Instructions != b.Greetings[0].Instructions || len(a.Definitions) != len(b.Definitions) {
		return false
	}
	byName := map[listedName]manifest.Definition{}
	for _, d := range a.Definitions {
		byName[listedName{d.Kind, d.Name}] = d
	}
	return !slices.ContainsFunc(b.Definitions, func(d manifest.Definition) bool {
		return !d.Equivalent(byName[listedName{d.Kind, d.Name}])
	})
}
