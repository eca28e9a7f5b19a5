package capture

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

const (
	methodDiscover    = "server/discover"
	methodInitialize  = "initialize"
	methodInitialized = "notifications/initialized"
)

var errNotModern = errors.New("the server does not offer revision " + modernVersion)

// A discovery is the outcome of server/discover.
type discovery struct {
	greeting manifest.Greeting
	versions []string
	err      error
}

func (c *conn) greetAndList(version string) (manifest.Listing, error) {
	if c.modern = version == modernVersion; c.modern {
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
	return c.list(greeting)
}

func (c *conn) initialize(version string) (manifest.Greeting, error) {
	result, err := call(c.ctx, c, methodInitialize, c.hello(version))
	if err != nil {
		return manifest.Greeting{}, err
	}
	greeting, err := parseInitialize(result, c.options.Protocol)
	if err != nil {
		return manifest.Greeting{}, c.during(methodInitialize, err)
	}
	return greeting, c.during(methodInitialized, c.client.Notify(c.ctx, methodInitialized))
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

// discover changes nothing in c, so it may run beside another call.
func (c *conn) discover() discovery {
	result, err := call(c.ctx, c, methodDiscover, c.params(true, nil))
	if err != nil {
		return discovery{err: err}
	}
	d := parseDiscover(result)
	d.err = c.during(methodDiscover, d.err)
	return d
}

func parseDiscover(result jsontext.Value) (d discovery) {
	if !mcp.IsSet(result) {
		return discovery{err: errNotModern}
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
		if !slices.Contains(d.versions, modernVersion) {
			return discovery{err: errNotModern}
		}
	} else if !mcp.IsSet(f["capabilities"]) {
		// Some servers answer every method that they do not know with an empty result.
		return discovery{err: errNotModern}
	}
	if d.greeting, d.err = manifest.ParseGreeting(result); d.err != nil || !mcp.IsSet(f["_meta"]) {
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
