package capture

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

var (
	errIgnored      = errors.New("the server ignores " + mcp.MethodDiscover)
	errNotStateless = errors.New("the server does not offer revision " + mcp.StatelessVersion)
)

// An era is one listing, and the protocol revision that it was made with.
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
		e, err := l.listOnNewConn(ctx, version, l.options.Capabilities)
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
	case refusesStateless(p.discovery.err):
	case l.target.URL != "" && mayRefuseStateless(p.discovery.err):
		return l.listAfterFailure(ctx, c, p)
	default:
		return nil, p.discovery.err
	}
	if errors.Is(p.discovery.err, errIgnored) {
		l.warn("the server does not answer server/discover, so revision " + mcp.StatelessVersion + " is not listed")
	}
	if !p.triedLegacy {
		p.legacy, p.legacyErr = c.greetAndList(mcp.LegacyVersion)
	}
	// Some servers exit, or will not be initialized, once they have seen a method that they do not know.
	refused := hasExited(p.legacyErr) || isRejected(p.legacyErr)
	if l.target.URL == "" && refused && failedIn(p.legacyErr, mcp.MethodInitialize) {
		l.exitsOnUnknown = hasExited(p.legacyErr)
		c.close()
		e, err := l.listOnNewConn(ctx, mcp.LegacyVersion, l.options.Capabilities)
		return []era{e}, err
	}
	return []era{{mcp.LegacyVersion, p.legacy}}, p.legacyErr
}

// listAfterFailure lists a remote server on which server/discover has failed. The failure counts as a refusal
// only if the legacy era works and server/discover then fails again.
func (l *lister) listAfterFailure(ctx context.Context, c *conn, p probe) ([]era, error) {
	if !p.triedLegacy {
		p.triedLegacy = true
		p.legacy, p.legacyErr = c.greetAndList(mcp.LegacyVersion)
	}
	if failedIn(p.legacyErr, mcp.MethodInitialize) {
		return nil, p.discovery.err
	} else if p.legacyErr != nil {
		return nil, p.legacyErr
	}
	switch p.discovery = c.discover(); {
	case p.discovery.err == nil:
		return l.listBoth(ctx, c, p)
	case !refusesStateless(p.discovery.err) && !mayRefuseStateless(p.discovery.err):
		return nil, p.discovery.err
	}
	l.warn("revision " + mcp.StatelessVersion + " is not listed, because of a failure in " + p.discovery.err.Error())
	return []era{{mcp.LegacyVersion, p.legacy}}, nil
}

// A probe is what the first connection shows of a server.
type probe struct {
	discovery   discovery
	triedLegacy bool
	legacy      manifest.Listing
	legacyErr   error
}

// probe sends server/discover. A server that does not answer may ignore the method, or may still be
// starting. So probe then sends initialize, and concludes the former only once that has been answered.
func (c *conn) probe() (p probe) {
	discovered := make(chan discovery, 1)
	go func() { discovered <- c.discover() }()
	select {
	case p.discovery = <-discovered:
		return p
	case <-time.After(c.grace()):
	}
	p.triedLegacy = true
	p.legacy, p.legacyErr = c.greetAndList(mcp.LegacyVersion)
	select {
	case p.discovery = <-discovered:
	case <-time.After(c.grace()):
		p.discovery.err = errIgnored
	}
	return p
}

// listBoth lists a stateless server. A connection keeps to the era that it began in, so each era
// gets one that has seen nothing of the other.
func (l *lister) listBoth(ctx context.Context, c *conn, p probe) ([]era, error) {
	stateless := era{version: mcp.StatelessVersion}
	var err error
	if p.triedLegacy {
		c.close()
		stateless, err = l.listOnNewConn(ctx, mcp.StatelessVersion, l.options.Capabilities)
	} else {
		c.stateless = true
		stateless.listing, err = c.list(p.discovery.greeting)
		c.close()
	}
	if err != nil {
		return nil, err
	}
	legacy, err := l.listOnNewConn(ctx, mcp.LegacyVersion, l.options.Capabilities)
	offered := slices.ContainsFunc(p.discovery.versions, func(v string) bool { return v < mcp.StatelessVersion })
	if refusesLegacy(err, offered) {
		return []era{stateless}, nil
	}
	return []era{legacy, stateless}, err
}

func (l *lister) listOnNewConn(ctx context.Context, version string, capabilities []string) (era, error) {
	c, err := l.connect(ctx)
	if err != nil {
		return era{}, err
	}
	defer c.close()
	c.declared = capabilities
	listing, err := c.greetAndList(version)
	return era{version, listing}, err
}

func hasExited(err error) bool {
	_, ok := errors.AsType[*mcp.ExitError](err)
	return ok
}

// A discovery is the outcome of server/discover.
type discovery struct {
	greeting manifest.Greeting
	versions []string
	err      error
}

func (c *conn) greetAndList(version string) (manifest.Listing, error) {
	c.stateless = version == mcp.StatelessVersion
	if c.stateless {
		d := c.discover()
		if d.err != nil {
			return manifest.Listing{}, d.err
		}
		return c.list(d.greeting)
	}
	greeting, err := c.initialize(version)
	if err != nil {
		return manifest.Listing{}, err
	}
	c.renew = func() error {
		again, err := c.initialize(version)
		if err == nil && again.Instructions != greeting.Instructions {
			return errors.New("the server forgot the session, and gave other instructions in the next one")
		}
		return err
	}
	return c.list(greeting)
}

func (c *conn) initialize(version string) (manifest.Greeting, error) {
	params := mcp.Members{}.WithText("protocolVersion", version).With("capabilities", c.capabilities())
	result, err := c.call(c.ctx, mcp.MethodInitialize, params.With("clientInfo", []byte(clientInfo)))
	if err != nil {
		return manifest.Greeting{}, err
	}
	greeting, err := parseInitialize(result, c.options.Protocol)
	if err != nil {
		return manifest.Greeting{}, c.during(mcp.MethodInitialize, err)
	}
	return greeting, c.during(mcp.MethodInitialized, c.client.Notify(c.ctx, mcp.MethodInitialized))
}

func parseInitialize(result jsontext.Value, want string) (manifest.Greeting, error) {
	f, err := mcp.ResultFields(result, "protocolVersion")
	if err != nil {
		return manifest.Greeting{}, err
	}
	switch version := mcp.String(f["protocolVersion"]); {
	case version == "":
		return manifest.Greeting{}, errors.New("the result has no protocolVersion")
	case want != "" && version != want:
		return manifest.Greeting{}, fmt.Errorf("the server offers revision %.40q, not %s", version, want)
	}
	return manifest.ParseGreeting(result)
}

// discover changes nothing in c, so it may run at the same time as another call.
func (c *conn) discover() discovery {
	result, err := c.call(c.ctx, mcp.MethodDiscover, c.params(true))
	if err != nil {
		return discovery{err: err}
	}
	d := parseDiscover(result)
	d.err = c.during(mcp.MethodDiscover, d.err)
	return d
}

func parseDiscover(result jsontext.Value) (d discovery) {
	if !mcp.IsSet(result) {
		return discovery{err: errNotStateless}
	}
	f, err := mcp.ResultFields(result, "supportedVersions", "capabilities", "_meta")
	if err != nil {
		return discovery{err: err}
	}
	if offered := f["supportedVersions"]; mcp.IsSet(offered) {
		if json.Unmarshal(offered, &d.versions) != nil {
			return discovery{err: errors.New("supportedVersions must be an array of strings")}
		}
		// A server may know the method and yet serve only older revisions on this transport.
		if !slices.Contains(d.versions, mcp.StatelessVersion) {
			return discovery{err: errNotStateless}
		}
	} else if !mcp.IsSet(f["capabilities"]) {
		// Some servers answer every method that they do not know with an empty result.
		return discovery{err: errNotStateless}
	}
	d.greeting, d.err = manifest.ParseGreeting(result)
	if d.err != nil || !mcp.IsSet(f["_meta"]) {
		return d
	}
	meta, err := mcp.Fields(f["_meta"], mcp.MetaServerInfo)
	switch info := meta[mcp.MetaServerInfo]; {
	case err != nil:
		d.err = fmt.Errorf("_meta: %w", err)
	case info.Kind() == '{':
		d.greeting.ServerInfo = []byte(info)
	case mcp.IsSet(info):
		d.err = errors.New("serverInfo must be an object")
	}
	return d
}

// An era that is skipped is not checked. So it is skipped only if the server refuses it, which means that
// no client gets definitions in that era. Any other failure is an error.

// refusalStatuses say that the server does not take such a request at all, unlike 401, 429 or 503.
var refusalStatuses = []int{
	http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotAcceptable,
	http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity, http.StatusNotImplemented,
}

// refusesStateless reports whether an error of server/discover is a refusal. Older servers use any code.
func refusesStateless(err error) bool {
	if hasCode(err, mcp.CodeHeaderMismatch, mcp.CodeMissingCapability) {
		return false // only a stateless server says this
	}
	if status, ok := errors.AsType[*mcp.StatusError](err); ok {
		return slices.Contains(refusalStatuses, status.Code) || hasCode(err, mcp.CodeMethodNotFound)
	}
	return isRejected(err) || hasExited(err) || errors.Is(err, errNotStateless) || errors.Is(err, errIgnored)
}

// mayRefuseStateless reports whether an error of server/discover could be a remote server's way to refuse it.
// A firewall or a router that does not know the method may answer with any status or page, or hang up.
func mayRefuseStateless(err error) bool {
	return !hasCode(err, mcp.CodeHeaderMismatch, mcp.CodeMissingCapability) && mcp.IsFailedExchange(err)
}

// isRefusal reports whether the server has rejected a request in a way that does not depend on the moment or the login.
func isRefusal(err error) bool {
	if status, ok := errors.AsType[*mcp.StatusError](err); ok {
		return slices.Contains(refusalStatuses, status.Code) || status.Code == http.StatusInternalServerError
	}
	return isRejected(err)
}

// refusesLegacy reports whether a stateless server has refused the legacy era. If it has offered a
// legacy revision, only "method not found" counts, because it may accept another revision.
func refusesLegacy(err error, offered bool) bool {
	if failedIn(err, mcp.MethodInitialize) && hasCode(err, mcp.CodeMethodNotFound) {
		return true
	}
	// The SDK for Go answers every initialize, and over HTTP refuses the handshake's second step.
	if offered || !failedIn(err, mcp.MethodInitialize) && !failedIn(err, mcp.MethodInitialized) {
		return false
	}
	if status, ok := errors.AsType[*mcp.StatusError](err); ok {
		return slices.Contains(refusalStatuses, status.Code)
	}
	return hasCode(err, mcp.CodeUnsupportedVersion, mcp.CodeInvalidRequest, mcp.CodeInvalidParams)
}

// isRejected reports whether the server replied, with something other than a result.
func isRejected(err error) bool {
	_, rpc := errors.AsType[*mcp.Error](err)
	_, status := errors.AsType[*mcp.StatusError](err)
	return rpc || status || errors.Is(err, mcp.ErrNoAnswer)
}

func hasCode(err error, codes ...int) bool {
	rpc, ok := errors.AsType[*mcp.Error](err)
	return ok && slices.Contains(codes, rpc.Code)
}

func failedIn(err error, method string) bool {
	failed, ok := errors.AsType[*callError](err)
	return ok && failed.method == method
}
