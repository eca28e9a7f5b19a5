package api

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/registry/catalog"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

const catalogPrefix = "/v0.1"

// catalogRoutes returns the routes of the MCP Registry API, both at the plain address and below [guardedPrefix].
func (s *server) catalogRoutes() (routes []route) {
	for base, send := range map[string]answerSender{"": sendAnswer, guardedPrefix: sendGuarded} {
		routes = append(routes,
			route{http.MethodPost, base + catalogPrefix + "/publish", open, readOnly},
			route{http.MethodPut, base + catalogPrefix + "/servers/*", open, readOnly},
			route{http.MethodPatch, base + catalogPrefix + "/servers/*", open, readOnly},
			route{http.MethodDelete, base + catalogPrefix + "/servers/*", open, readOnly},
		)
		// Some versions of Copilot leave out catalogPrefix.
		for _, prefix := range []string{base + catalogPrefix, base} {
			routes = append(routes,
				route{http.MethodGet, prefix + "/servers", open, catalogHandler(s.listServers, send)},
				route{http.MethodGet, prefix + "/servers/*", open, catalogHandler(s.getServer, send)},
				// A browser sends no token with a preflight request.
				route{http.MethodOptions, prefix + "/servers", anyone, preflight},
				route{http.MethodOptions, prefix + "/servers/*", anyone, preflight},
			)
		}
	}
	return routes
}

type answerSender func(echo.Context, *catalog.Answer) error

func catalogHandler(find func(echo.Context) (*catalog.Answer, error), send answerSender) echo.HandlerFunc {
	return func(c echo.Context) error {
		answer, err := find(c)
		if err != nil {
			return err
		}
		return send(c, answer)
	}
}

// anyOrigin allows requests from any web page. That is safe because these routes accept no cookies. Errors get the
// headers too, or a page could not read them.
func anyOrigin() echo.MiddlewareFunc {
	return withHeaders(http.Header{
		echo.HeaderAccessControlAllowOrigin:  {"*"},
		echo.HeaderAccessControlAllowMethods: {"GET, OPTIONS"},
		echo.HeaderAccessControlAllowHeaders: {"Authorization, Content-Type"},
	})
}

func preflight(c echo.Context) error { return c.NoContent(http.StatusNoContent) }

func readOnly(echo.Context) error {
	return model.Errorf(unsupported,
		`this API is read-only here, since a release must be signed: use "assay publish" or "assay revoke"`)
}

func (s *server) listServers(c echo.Context) (*catalog.Answer, error) {
	q, err := catalogQuery(c)
	if err != nil {
		return nil, err
	}
	return s.catalog.Servers(c.Request().Context(), q)
}

// getServer serves NAME/versions and NAME/versions/VERSION. A name has exactly one slash, so getServer can read the
// decoded path, and works whether or not a proxy has decoded that slash.
func (s *server) getServer(c echo.Context) (*catalog.Answer, error) {
	_, rest, _ := strings.Cut(c.Request().URL.Path, "/servers/")
	parts := strings.SplitN(rest, "/", 4)
	if len(parts) < 3 || parts[2] != "versions" {
		return nil, model.Errorf(model.NotFound, "there is no such route; want %s, or a version below that",
			"/v0.1/servers/NAMESPACE%2FNAME/versions")
	}
	name, err := manifest.ParseName(parts[0] + "/" + parts[1])
	if err != nil {
		return nil, model.Errorf(model.NotFound, "%v", err)
	}
	q, err := catalogQuery(c)
	if err != nil {
		return nil, err
	}
	ctx := c.Request().Context()
	if len(parts) == 3 || parts[3] == "" {
		return s.catalog.Versions(ctx, name, q)
	}
	return s.catalog.Record(ctx, name, catalog.Filter{Version: parts[3], Withdrawn: q.Withdrawn})
}

func catalogQuery(c echo.Context) (q catalog.Query, err error) {
	params := c.QueryParams()
	q.Cursor, q.Search, q.Version = params.Get("cursor"), params.Get("search"), withPlus(params, "version")
	if value := params.Get("include_deleted"); value != "" {
		if q.Withdrawn, err = strconv.ParseBool(value); err != nil {
			return q, model.Errorf(model.Invalid, "include_deleted: want true or false")
		}
	}
	if value := withPlus(params, "updated_since"); value != "" {
		var since time.Time
		if since.UnmarshalText([]byte(strings.ToUpper(value))) != nil {
			return q, model.Errorf(model.Invalid, "updated_since: want an RFC 3339 time, such as 2026-03-02T15:04:05Z")
		}
		// A mirror that asks for updates must always learn of withdrawals.
		q.Since, q.Withdrawn = since.Unix(), true
	}
	err = query{c}.number("limit", &q.Limit)
	return q, err
}

// withPlus reads a parameter that cannot contain a space. A space in it is therefore a plus sign that the client did
// not encode.
func withPlus(params url.Values, name string) string {
	return strings.ReplaceAll(params.Get(name), " ", "+")
}

const maxPooledPage = 1 << 20

// pageBuffers avoids allocating each page, which would cost more than all the other work of serving it.
var pageBuffers = sync.Pool{New: func() any { return new([]byte) }}

func sendAnswer(c echo.Context, a *catalog.Answer) error {
	buffer := pageBuffers.Get().(*[]byte)
	defer pageBuffers.Put(buffer)
	return sendCacheable(c, echo.MIMEApplicationJSON, a.Tag(), a.Size(), func(gzipped bool) (data []byte, err error) {
		if gzipped {
			data, err = a.Compressed(*buffer, compress)
		} else {
			data, err = a.Append((*buffer)[:0])
		}
		if cap(data) > cap(*buffer) && cap(data) <= maxPooledPage {
			*buffer = data
		}
		return data, err
	})
}
