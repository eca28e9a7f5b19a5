package capture

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/sandbox"
)

var errTimeout, errSilent = errors.New("timed out"), errors.New("the server is silent")

// ownResults answers the requests that a server may make while it is listed.
var ownResults = map[string]jsontext.Value{
	"ping":       jsontext.Value(`{}`),
	"roots/list": jsontext.Value(`{"roots":[]}`),
}

// clientCapabilities are declared with all their parts, because a server may list more tools for each part.
var clientCapabilities = map[string]mcp.Member{
	"roots":       {Key: "roots", Value: []byte(`{}`)},
	"sampling":    {Key: "sampling", Value: []byte(`{"tools":{}}`)},
	"elicitation": {Key: "elicitation", Value: []byte(`{"form":{},"url":{}}`)},
	Apps: {
		Key: "extensions", Value: []byte(`{"` + mcp.ExtensionApps + `":{"mimeTypes":["text/html;profile=mcp-app"]}}`),
	},
	"none": {},
}

// A conn is one process or session, with its time-out.
type conn struct {
	*lister
	ctx    context.Context
	cancel context.CancelFunc
	client *mcp.Client
	stderr func() string
	// declared has the names of the client's capabilities.
	declared []string
	// renew begins the legacy session again. It is nil before the handshake, and once it has been used.
	renew func() error

	stateless bool // the era of its greeting
	exited    bool // the server has exited when asked for a list that it did not declare
}

func (l *lister) connect(ctx context.Context) (*conn, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	c := &conn{lister: l, stderr: func() string { return "" }, declared: l.options.Capabilities}
	t, limit := l.target, l.options.MaxMessageBytes
	if t.URL != "" {
		transport, err := mcp.Dial(mcp.Endpoint{
			URL: t.URL, Header: t.Header, MaxMessageBytes: limit,
			Logins: l.options.Logins, Transport: l.options.Transport,
		})
		if err != nil {
			return nil, err
		}
		c.client = mcp.NewClient(transport, ownResults)
	} else {
		command := mcp.Command{Args: t.Command, Dir: t.Dir, Env: t.Env, MaxMessageBytes: limit, OnLog: l.warnOfLog}
		command.Sandbox = l.sandbox()
		transport, err := mcp.Start(command)
		if sandbox.IsUnavailable(err) {
			return nil, err
		}
		if err != nil {
			return nil, fmt.Errorf("%w; check the command, and that its program is installed and executable", err)
		}
		c.client, c.stderr = mcp.NewClient(transport, ownResults), transport.Stderr
	}
	c.ctx, c.cancel = context.WithTimeoutCause(ctx, l.options.Timeout, errTimeout)
	return c, nil
}

// close may be called more than once.
func (c *conn) close() {
	c.cancel()
	c.client.Close()
}

// clientInfo never changes, so that a server that repeats it does not differ with each release of Assay.
const clientInfo = `{"name":"assay","version":"1"}`

// capabilities returns those that the client declares.
func (c *conn) capabilities() jsontext.Value {
	var declared mcp.Members
	for _, name := range slices.Sorted(slices.Values(c.declared)) {
		declared = declared.With(clientCapabilities[name].Key, clientCapabilities[name].Value)
	}
	return declared.JSON()
}

// params returns what every request of an era carries.
func (c *conn) params(stateless bool) mcp.Members {
	if !stateless {
		return nil
	}
	meta := mcp.Members{}.WithText(mcp.MetaVersion, mcp.StatelessVersion).With(mcp.MetaCapabilities, c.capabilities())
	return mcp.Members{}.With("_meta", meta.With(mcp.MetaClientInfo, []byte(clientInfo)).JSON())
}

func (c *conn) call(ctx context.Context, method string, params mcp.Members) (jsontext.Value, error) {
	result, err := c.client.Call(ctx, method, params.JSON())
	return result, c.during(method, err)
}

// page asks for one page of a list. If the server has forgotten the session, it asks again in a new one.
func (c *conn) page(ctx context.Context, kind manifest.Kind, params mcp.Members) (jsontext.Value, error) {
	result, err := c.call(ctx, mcp.ListMethod(kind), params)
	renew := c.renew
	if mcp.LostSession(err) == "" || renew == nil {
		return result, err
	}
	c.renew = nil
	if err := renew(); err != nil {
		return nil, err
	}
	return c.call(ctx, mcp.ListMethod(kind), params)
}

// during adds to err what the connection was doing.
func (c *conn) during(method string, err error) error {
	if err == nil {
		return nil
	}
	return &callError{method: method, err: err, stderr: c.stderr()}
}

// list also asks for the lists that the greeting does not declare, since some clients do.
// They come last, so that a server that fails on one of them has already given the others.
func (c *conn) list(greeting manifest.Greeting) (manifest.Listing, error) {
	all, err := newCollection(greeting, c.options.Limits)
	if err != nil {
		return manifest.Listing{}, err
	}
	var capabilities map[string]jsontext.Value
	if greeting.Capabilities != nil {
		if capabilities, err = mcp.Fields(greeting.Capabilities, "tools", "prompts", "resources"); err != nil {
			return manifest.Listing{}, fmt.Errorf("the server's capabilities: %w", err)
		}
	}
	for _, declared := range []bool{true, false} {
		for _, kind := range manifest.ListKinds() {
			// An expected list is asked for even if a caller says that it is user data.
			skip := slices.Contains(c.options.Dynamic, kind) && !slices.Contains(c.options.Expected, kind)
			if skip || mcp.IsSet(capabilities[mcp.Capability(kind)]) != declared {
				continue
			}
			if err := c.listKind(all, kind, declared); err != nil {
				return manifest.Listing{}, err
			}
		}
	}
	return all.listing, c.refuseToken(all.listing)
}

func (c *conn) listKind(all *collection, kind manifest.Kind, declared bool) error {
	method := mcp.ListMethod(kind)
	if declared {
		c.outcomes.declared = append(c.outcomes.declared, kind)
	}
	result, err := c.firstPage(kind, declared)
	if result == nil {
		return err
	}
	c.outcomes.answered = append(c.outcomes.answered, kind)
	// Only digests are kept, because a cursor may be as long as a message.
	seen := map[manifest.Digest]bool{}
	for pages := 1; ; pages++ {
		items, cursor, err := mcp.ParsePage(kind, result, c.stateless, c.options.Limits)
		if err != nil {
			return c.during(method, err)
		}
		// A repeated page also has duplicate items. The cursor is checked first, since it is the cause.
		if cursor != nil {
			digest := manifest.Sum([]byte(*cursor))
			if seen[digest] {
				const text = "the server repeats the cursor %s, so its pages never end (max-pages)"
				return c.during(method, fmt.Errorf(text, c.quote(*cursor)))
			}
			seen[digest] = true
		}
		if err := all.add(kind, items); err != nil || cursor == nil {
			return c.during(method, err)
		}
		if pages >= c.options.MaxPages {
			return c.during(method, fmt.Errorf("the list has more than the limit of %d pages (max-pages)", pages))
		}
		if result, err = c.page(c.ctx, kind, c.params(c.stateless).WithText("cursor", *cursor)); err != nil {
			return err
		}
	}
}

// firstPage returns neither a result nor an error if the server has no such list.
func (c *conn) firstPage(kind manifest.Kind, declared bool) (jsontext.Value, error) {
	ctx := c.ctx
	expected := slices.Contains(c.options.Expected, kind)
	required := declared || expected
	if !required {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.grace(), errSilent)
		defer cancel()
	}
	result, err := c.page(ctx, kind, c.params(c.stateless))
	switch {
	case hasCode(err, mcp.CodeMethodNotFound):
		return nil, nil
	case kind == manifest.KindResourceTemplate && !expected &&
		(isRefusal(err) || err == nil && lacksList(kind, result)):
		// Templates have no capability of their own, so a server with resources cannot say that it has none.
		return nil, nil
	case required:
		return result, err
	case c.exitsOnUnknown && hasExited(err):
		c.exited = true
		return nil, nil
	case errors.Is(err, errSilent) && kind == manifest.KindTool:
		c.warn("the server declares no tools and does not answer " + mcp.ListMethod(kind) + ", so none are listed")
		return nil, nil
	case isRejected(err), errors.Is(err, errSilent), err == nil && lacksList(kind, result):
		return nil, nil
	}
	return result, err
}

func lacksList(kind manifest.Kind, result jsontext.Value) bool {
	f, err := mcp.ResultFields(result, kind.List(), "nextCursor")
	return result.Kind() != '{' || err == nil && f[kind.List()] == nil
}

type listedName struct {
	kind manifest.Kind
	name string
}

// A collection gathers one listing, and stops as soon as that could not become a manifest.
type collection struct {
	listing manifest.Listing
	limits  manifest.Limits
	names   map[listedName]manifest.Definition
	bytes   int
}

func newCollection(g manifest.Greeting, limits manifest.Limits) (*collection, error) {
	c := &collection{limits: limits, names: map[listedName]manifest.Definition{}}
	c.listing.Greetings = []manifest.Greeting{g}
	return c, c.grow(len(g.ServerInfo) + len(g.Capabilities) + len(g.Instructions))
}

// add takes a checked array. Null counts as empty, because Go servers write a nil slice that way.
func (c *collection) add(kind manifest.Kind, items jsontext.Value) error {
	if items.Kind() == 'n' {
		return nil
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(items))
	if tok, err := dec.ReadToken(); err != nil || tok.Kind() != '[' {
		return fmt.Errorf("%q must be an array", kind.List())
	}
	for dec.PeekKind() != ']' {
		item, err := dec.ReadValue()
		if err != nil {
			return err
		}
		d, err := manifest.ParseDefinition(kind, item)
		if err != nil {
			return err
		}
		name := listedName{kind, d.Name}
		if first, twice := c.names[name]; twice && first.Equivalent(d) {
			continue
		} else if twice {
			return &DuplicateError{Kind: kind, Name: d.Name}
		}
		if len(c.names) >= c.limits.Definitions {
			return fmt.Errorf("there are more than the limit of %d definitions (max-definitions)", c.limits.Definitions)
		}
		if err := c.grow(len(d.Raw)); err != nil {
			return err
		}
		c.names[name] = d
		c.listing.Definitions = append(c.listing.Definitions, d)
	}
	return nil
}

func (c *collection) grow(n int) error {
	c.bytes += n
	if c.bytes > c.limits.Bytes {
		return fmt.Errorf("the listing is larger than the limit of %d bytes (max-manifest-bytes)", c.limits.Bytes)
	}
	return nil
}

// listOutcomes records which lists a server has declared and answered, on all connections of one call.
type listOutcomes struct {
	answered, declared []manifest.Kind
}

// check refuses "method not found" as an answer to the expected lists. A server may drop a list
// that it does not declare. But it is an error if it declares one and never gives it, or gives none
// of them. One era's answer is enough, since a server's eras may have different lists.
func (o listOutcomes) check(expected []manifest.Kind) error {
	gaveAny := slices.ContainsFunc(expected, func(k manifest.Kind) bool { return slices.Contains(o.answered, k) })
	var missing []string
	for _, kind := range expected {
		if !slices.Contains(o.answered, kind) && (!gaveAny || slices.Contains(o.declared, kind)) {
			missing = append(missing, mcp.ListMethod(kind))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf(`the server answers %s with "method not found" (%d), so what is pinned could not be checked`,
		strings.Join(missing, " and "), mcp.CodeMethodNotFound)
}
