// Package capture records what an MCP server offers: its instructions, tools, prompts and resources.
//
// [List] connects to a server, and [Read] takes a saved answer. Definitions are returned exactly as the
// server wrote them. A listing shows only what the server told this client at this moment. The server may
// tell another client something else. docs/capture.md describes the exchange.
package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/oauth"
	"github.com/assay-mcp/assay/verify/sandbox"
	"github.com/assay-mcp/assay/verify/secret"
)

// A Target is a server: a command to start, or the URL of a Streamable HTTP endpoint.
type Target struct {
	Command []string
	Dir     string
	// Env is the child's whole environment; nil inherits.
	Env []string
	// Sandbox, if set, confines the command. [Options.Warn] is told what the server was denied.
	Sandbox *sandbox.Spec

	URL    string
	Header http.Header

	// Label is how errors name the target. The other fields may hold secrets, so no error shows them.
	Label string

	// Defaults are set in the target of a verified release.
	Defaults Defaults
}

// Defaults hold what is known of a server in advance. Each field is used if the field of the same
// name in [Options] is zero. The two Expected fields are joined instead.
type Defaults struct {
	Dynamic, Expected []manifest.Kind
	Timeout           time.Duration
	Limits            manifest.Limits
	Logins            *oauth.Store

	// Signed has the definitions that [List] looks for. HasApps says that some of them are for MCP Apps.
	Signed  []manifest.Definition
	HasApps bool
}

// Options say how to list. A zero field takes its default.
type Options struct {
	// Protocol is a revision, such as "2025-11-25", to speak only that. Empty means every era
	// that the server speaks.
	Protocol string
	// Capabilities are those that the client declares: "roots", "sampling", "elicitation" and "apps", or "none".
	Capabilities []string
	// Dynamic has the lists that are user data. They are not asked for.
	Dynamic []manifest.Kind
	// Expected has the lists that the server must answer even if it does not declare them, so that it
	// cannot pass a check by being slow. "Method not found" is an error for an expected list that the
	// server declares, and also if it is the answer for all expected lists.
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

// A DuplicateError reports a name that has two different definitions in one list. Clients differ in which
// of the two they use.
type DuplicateError struct {
	Kind manifest.Kind
	Name string
}

func (e *DuplicateError) Error() string {
	return fmt.Sprintf("duplicate %s %.80q: the name appears twice in one list", e.Kind, e.Name)
}

// List returns one listing for each era of MCP that the server speaks. The legacy era comes first.
// A server that List starts has ended when it returns. That server does not get the terminal's
// interrupt signal, so the caller should cancel ctx on that signal.
//
// If a verified release has definitions that this leaves unseen, they may be meant for clients with capabilities.
// Unless the options name capabilities, List then adds the listings for such a client. Those have only the signed
// names, because a release need not cover every client.
func List(ctx context.Context, target Target, options Options) ([]manifest.Listing, error) {
	signed := target.Defaults.Signed
	listings, err := listOnce(ctx, target, options)
	if err != nil || len(options.Capabilities) > 0 || showsAll(listings, signed) {
		return listings, err
	}
	options.Capabilities, options.Warn = coreCapabilities(), nil
	if target.Defaults.HasApps {
		options.Capabilities = append(options.Capabilities, Apps)
	}
	capable, err := listOnce(ctx, target, options)
	named := byName(signed)
	isUnsigned := func(d manifest.Definition) bool { return named[definitionName{d.Kind, d.Name}] == nil }
	for _, listing := range capable {
		listing.Definitions = slices.DeleteFunc(listing.Definitions, isUnsigned)
		listings = append(listings, listing)
	}
	return listings, err
}

type definitionName struct {
	kind manifest.Kind
	name string
}

func byName(definitions []manifest.Definition) map[definitionName][]manifest.Definition {
	named := map[definitionName][]manifest.Definition{}
	for _, d := range definitions {
		named[definitionName{d.Kind, d.Name}] = append(named[definitionName{d.Kind, d.Name}], d)
	}
	return named
}

// showsAll reports whether each of the signed definitions is in one of the listings.
func showsAll(listings []manifest.Listing, signed []manifest.Definition) bool {
	var live []manifest.Definition
	for _, listing := range listings {
		live = append(live, listing.Definitions...)
	}
	shown := byName(live)
	return !slices.ContainsFunc(signed, func(d manifest.Definition) bool {
		return !slices.ContainsFunc(shown[definitionName{d.Kind, d.Name}], d.Equivalent)
	})
}

func listOnce(ctx context.Context, target Target, options Options) ([]manifest.Listing, error) {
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

// A lister holds what the connections of one call share.
type lister struct {
	target  Target
	options Options
	secrets secret.Set
	// exitsOnUnknown is set once the server has exited on a method that it does not know.
	exitsOnUnknown bool
	// outcomes needs no lock, since one connection lists at a time.
	outcomes listOutcomes

	logWarning sync.Once
	// denials has each [sandbox.Denial] that has been shown.
	denials sync.Map
	// warning is held while Options.Warn is called.
	warning sync.Mutex
}

// Check reports whether the options make sense, before any server is started.
func (o Options) Check() error {
	if versions := mcp.Versions(); o.Protocol != "" && !slices.Contains(versions, o.Protocol) {
		slices.Reverse(versions)
		return fmt.Errorf("unknown protocol revision %.40q: want one of %s", o.Protocol, strings.Join(versions, ", "))
	}
	for _, name := range o.Capabilities {
		if _, known := clientCapabilities[name]; !known {
			return fmt.Errorf("unknown client capability %.40q: want roots, sampling, elicitation, apps or none", name)
		}
	}
	if o.Timeout < 0 || o.MaxPages < 0 || o.MaxMessageBytes < 0 {
		return errors.New("timeout, max-pages and max-message-bytes cannot be negative")
	}
	return nil
}

func newLister(t Target, o Options) (*lister, error) {
	if (len(t.Command) == 0) == (t.URL == "") {
		return nil, errors.New("give either a command or a URL")
	}
	if err := o.Check(); err != nil {
		return nil, err
	}
	if o.Dynamic == nil {
		o.Dynamic = t.Defaults.Dynamic
	}
	o.Expected = slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.Expected, t.Defaults.Expected))))
	o.Logins = cmp.Or(o.Logins, t.Defaults.Logins)
	o.Timeout = cmp.Or(o.Timeout, t.Defaults.Timeout, 30*time.Second)
	o.MaxPages = cmp.Or(o.MaxPages, 1000)
	o.MaxMessageBytes = cmp.Or(o.MaxMessageBytes, mcp.DefaultMaxMessageBytes)
	o.Limits = cmp.Or(o.Limits, t.Defaults.Limits).WithDefaults()
	return &lister{target: t, options: o, secrets: givenSecrets(t)}, nil
}

// grace is how long a running server may take before it is assumed to ignore a request.
func (l *lister) grace() time.Duration {
	wait := time.Second
	if l.target.URL != "" {
		wait = 3 * time.Second
	}
	return min(wait, l.options.Timeout/8)
}

func (l *lister) prefix() string {
	if l.target.Label == "" {
		return ""
	}
	return l.target.Label + ": "
}

func (l *lister) warn(text string) {
	if l.options.Warn != nil {
		l.warning.Lock()
		defer l.warning.Unlock()
		l.options.Warn(l.prefix() + text)
	}
}

// sandbox returns the target's sandbox, or nil.
func (l *lister) sandbox() *sandbox.Spec {
	if l.target.Sandbox == nil {
		return nil
	}
	spec := *l.target.Sandbox
	spec.WatchReads = true
	spec.OnDenial = func(d sandbox.Denial) {
		if _, shown := l.denials.LoadOrStore(d, true); !shown {
			l.warn(d.String())
		}
	}
	return &spec
}

func (l *lister) warnOfLog(line []byte) {
	l.logWarning.Do(func() {
		l.warn("skipped text on stdout that is not JSON-RPC (" + l.quote(string(line)) + "); " +
			"it breaks some clients, so the server should log to stderr")
	})
}
