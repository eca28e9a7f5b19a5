package capture

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
)

var errTimeout = errors.New("timed out")

// ownResults answers the requests that a server may make while it is listed.
var ownResults = map[string]jsontext.Value{
	"ping":       jsontext.Value(`{}`),
	"roots/list": jsontext.Value(`{"roots":[]}`),
}

// clientCapabilities are declared with all their parts, since each part may bring out a tool.
var clientCapabilities = map[string]jsontext.Value{
	"roots":       jsontext.Value(`{}`),
	"sampling":    jsontext.Value(`{"tools":{}}`),
	"elicitation": jsontext.Value(`{"form":{},"url":{}}`),
}

// A conn is one process or session, with its time-out.
type conn struct {
	*lister
	ctx    context.Context
	cancel context.CancelFunc
	client *mcp.Client
	stderr func() string

	modern bool // the era of its greeting
	exited bool // a fragile server has exited on a list that it never declared
}

func (l *lister) connect(ctx context.Context) (*conn, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	c := &conn{lister: l, stderr: func() string { return "" }}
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
		transport, err := mcp.Start(mcp.Command{Args: t.Command, Dir: t.Dir, Env: t.Env, MaxMessageBytes: limit, OnLog: l.warnOfLog})
		if err != nil {
			return nil, &hintedError{err, "check the command, and that its program is installed and executable"}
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

type clientInfo struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// self never changes, so that a server that echoes it does not drift with each release of Assay.
var self = clientInfo{Name: "assay", Version: "1"}

// A hello is how a client introduces itself: once in initialize, or in each modern request.
type hello struct {
	Version      string                    `json:"protocolVersion"`
	Capabilities map[string]jsontext.Value `json:"capabilities"`
	Client       clientInfo                `json:"clientInfo"`
}

type requestMeta struct {
	Version      string                    `json:"io.modelcontextprotocol/protocolVersion"`
	Capabilities map[string]jsontext.Value `json:"io.modelcontextprotocol/clientCapabilities"`
	Client       clientInfo                `json:"io.modelcontextprotocol/clientInfo"`
}

type requestParams struct {
	Meta   *requestMeta `json:"_meta,omitzero"`
	Cursor *string      `json:"cursor,omitzero"`
}

func (c *conn) hello(version string) hello {
	h := hello{Version: version, Capabilities: map[string]jsontext.Value{}, Client: self}
	for _, name := range c.options.Capabilities {
		h.Capabilities[name] = clientCapabilities[name]
	}
	return h
}

func (c *conn) params(modern bool, cursor *string) requestParams {
	p := requestParams{Cursor: cursor}
	if modern {
		p.Meta = new(requestMeta(c.hello(modernVersion)))
	}
	return p
}

func call[P hello | requestParams](ctx context.Context, c *conn, method string, params P) (jsontext.Value, error) {
	raw, err := json.Marshal(params, json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	result, err := c.client.Call(ctx, method, raw)
	return result, c.during(method, err)
}

// during adds to err what the connection was doing.
func (c *conn) during(method string, err error) error {
	if err == nil {
		return nil
	}
	return &callError{method: method, err: err, stderr: c.stderr()}
}
