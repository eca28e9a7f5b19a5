// Package capture asks an MCP server for everything that it says at discovery.
//
// [List] connects to a server and [Read] takes a saved answer. Definitions are returned as the
// server spelled them. A listing shows what the server told this client at this moment: it may
// tell another client something else. docs/capture.md describes the exchange.
package capture

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/oauth"
)

// A Target is a server: a command to start, or the URL of a Streamable HTTP endpoint.
type Target struct {
	Command []string
	Dir     string
	// Env is the child's whole environment; nil inherits.
	Env []string

	URL    string
	Header http.Header

	// Label is how errors name the target. The other fields may hold secrets, and appear in none.
	Label string

	// Defaults are set in the target of a verified release.
	Defaults Defaults
}

// Defaults hold what is known of a server in advance. Each field is used where the one of the same
// name in [Options] is zero, except that the lists in both Expected fields are expected.
type Defaults struct {
	Dynamic, Expected []manifest.Kind
	Timeout           time.Duration
	Limits            manifest.Limits
	Logins            *oauth.Store
}

// Options say how to list. A zero field takes its default.
type Options struct {
	// Protocol is a revision, such as "2025-11-25", to speak only that. Empty means every era
	// that the server speaks.
	Protocol string
	// Capabilities are those that the client declares: "roots", "sampling", "elicitation".
	Capabilities []string
	// Dynamic has the lists that are user data. They are not asked for.
	Dynamic []manifest.Kind
	// Expected has the lists that must be answered though the greeting does not declare them,
	// so that a server cannot pass a check by being slow. "Method not found" is an error for
	// one that the server declares, and if it says so of them all.
	Expected []manifest.Kind
	// Timeout bounds one connection, from its start to the last page; 30 seconds.
	Timeout time.Duration
	Limits  manifest.Limits
	// MaxPages bounds each list; 1,000.
	MaxPages int
	// MaxMessageBytes bounds one JSON-RPC message; 32 MiB.
	MaxMessageBytes int
	// Logins has the OAuth tokens for servers' URLs. It may be nil.
	Logins *oauth.Store
	// Transport carries the requests to a server's URL. It may be nil.
	Transport http.RoundTripper
	// Warn is told, once each, of faults that do not stop the listing. It may be nil.
	Warn func(string)
}

// A DuplicateError reports one name that stands twice in a list. Which of the two a client would
// use is anyone's guess.
type DuplicateError struct {
	Kind manifest.Kind
	Name string
}

func (e *DuplicateError) Error() string {
	return fmt.Sprintf("duplicate %s %.80q: the name stands twice in one list", e.Kind, e.Name)
}

// List returns one listing, with one greeting, for each era that the server speaks; the era of
// initialize comes first. A server that it starts has ended when it returns. That server does not
// get the terminal's interrupt, so the caller should cancel ctx on one.
func List(ctx context.Context, target Target, options Options) ([]manifest.Listing, error) {
	l, err := newLister(target, options)
	if err != nil {
		return nil, err
	}
	eras, err := l.listEras(ctx)
	if err != nil {
		return nil, l.explain(err)
	}
	var listings []manifest.Listing
	for _, e := range eras {
		listings = append(listings, e.listing)
	}
	return listings, nil
}

// ListTwice is [List] and a repeat: again[i] differs from first[i] if the server's answer changes
// from call to call, or from one process or session to the next.
func ListTwice(ctx context.Context, target Target, options Options) (first, again []manifest.Listing, err error) {
	l, err := newLister(target, options)
	if err != nil {
		return nil, nil, err
	}
	eras, err := l.listEras(ctx)
	if err != nil {
		return nil, nil, l.explain(err)
	}
	for _, e := range eras {
		repeat, err := l.repeat(ctx, e)
		if err := cmp.Or(err, l.refuseToken(e.listing)); err != nil {
			return nil, nil, l.explain(err)
		}
		first, again = append(first, e.listing), append(again, repeat)
	}
	return first, again, nil
}

// repeat lists on a new connection, which shows a process id or a start time, and then once more
// there, which shows a counter that begins anew with each process.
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
	if c.modern {
		return c.greetAndList(e.version)
	}
	// A session has only one initialize.
	return c.list(listing.Greetings[0])
}

func same(a, b manifest.Listing) bool {
	return a.Greetings[0].Instructions == b.Greetings[0].Instructions && maps.Equal(digests(a), digests(b))
}

func digests(l manifest.Listing) map[listedName]manifest.Digest {
	all := map[listedName]manifest.Digest{}
	for _, d := range l.Definitions {
		all[listedName{d.Kind, d.Name}] = d.Digest
	}
	return all
}
