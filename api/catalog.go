package api

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

const catalogPrefix = "/v0.1"

// catalogRoutes are the MCP Registry API, which has a specification of its own.
func (s *server) catalogRoutes() []route {
	routes := []route{
		{http.MethodPost, catalogPrefix + "/publish", open, readOnly},
		{http.MethodPut, catalogPrefix + "/servers/*", open, readOnly},
		{http.MethodPatch, catalogPrefix + "/servers/*", open, readOnly},
		{http.MethodDelete, catalogPrefix + "/servers/*", open, readOnly},
	}
	// Some versions of Copilot leave the prefix out.
	for _, prefix := range []string{catalogPrefix, ""} {
		routes = append(routes,
			route{http.MethodGet, prefix + "/servers", open, s.listServers},
			route{http.MethodGet, prefix + "/servers/*", open, s.getServer},
			// A browser sends no token with a preflight.
			route{http.MethodOptions, prefix + "/servers", anyone, preflight},
			route{http.MethodOptions, prefix + "/servers/*", anyone, preflight},
		)
	}
	for _, plain := range routes {
		routes = append(routes, route{plain.method, guardedPrefix + plain.path, plain.access, offerGuard(plain.handle)})
	}
	return routes
}

// anyOrigin is safe because no cookie opens these routes. It covers refusals too, or a page could not read them.
func anyOrigin() echo.MiddlewareFunc {
	return withHeaders(http.Header{
		echo.HeaderAccessControlAllowOrigin:  {"*"},
		echo.HeaderAccessControlAllowMethods: {"GET, OPTIONS"},
		echo.HeaderAccessControlAllowHeaders: {"Authorization, Content-Type"},
	})
}

func preflight(c echo.Context) error { return c.NoContent(http.StatusNoContent) }

func readOnly(echo.Context) error {
	return &model.Error{Code: unsupported, Message: `this API is read-only here, since a release must be signed: use "assay publish" or "assay revoke"`}
}

func (s *server) listServers(c echo.Context) error {
	q, err := catalogQuery(c)
	if err != nil {
		return err
	}
	page, err := s.catalog.Servers(c.Request().Context(), q)
	if err != nil {
		return err
	}
	return sendAnswer(c, page)
}

// getServer answers NAME/versions and NAME/versions/VERSION. It reads the decoded path, so it does not
// matter whether a proxy has decoded the slash in the name: a name has exactly one.
func (s *server) getServer(c echo.Context) error {
	_, rest, _ := strings.Cut(c.Request().URL.Path, "/servers/")
	parts := strings.SplitN(rest, "/", 4)
	if len(parts) < 3 || parts[2] != "versions" {
		return &model.Error{Code: model.NotFound, Message: "there is no such route; want /v0.1/servers/NAMESPACE%2FNAME/versions, or a version below that"}
	}
	name, err := manifest.ParseName(parts[0] + "/" + parts[1])
	if err != nil {
		return &model.Error{Code: model.NotFound, Message: err.Error()}
	}
	q, err := catalogQuery(c)
	if err != nil {
		return err
	}
	if len(parts) == 3 || parts[3] == "" {
		page, err := s.catalog.Versions(c.Request().Context(), name, q)
		if err != nil {
			return err
		}
		return sendAnswer(c, page)
	}
	record, err := s.catalog.Record(c.Request().Context(), name, registry.CatalogFilter{Version: parts[3], Withdrawn: q.Withdrawn})
	if err != nil {
		return err
	}
	return sendAnswer(c, record)
}

func catalogQuery(c echo.Context) (q registry.CatalogQuery, err error) {
	params := c.QueryParams()
	q.Cursor, q.Search, q.Version = params.Get("cursor"), params.Get("search"), withPlus(params, "version")
	if value := params.Get("include_deleted"); value != "" {
		if q.Withdrawn, err = strconv.ParseBool(value); err != nil {
			return q, &model.Error{Code: model.Invalid, Message: "include_deleted: want true or false"}
		}
	}
	if value := withPlus(params, "updated_since"); value != "" {
		var since time.Time
		if since.UnmarshalText([]byte(strings.ToUpper(value))) != nil {
			return q, &model.Error{Code: model.Invalid, Message: "updated_since: want an RFC 3339 time, such as 2026-03-02T15:04:05Z"}
		}
		// A mirror must hear of withdrawals, whatever else it asks for.
		q.Since, q.Withdrawn = since.Unix(), true
	}
	err = query{c}.number("limit", &q.Limit)
	return q, err
}

// withPlus reads a parameter that cannot hold a space, so that one in it is a plus sign that was not encoded.
func withPlus(params url.Values, name string) string {
	return strings.ReplaceAll(params.Get(name), " ", "+")
}

const maxPooledPage = 1 << 20

// Allocating each page anew would cost more than all else in answering it.
var pageBuffers = sync.Pool{New: func() any { return new([]byte) }}

func sendAnswer(c echo.Context, a *registry.Answer) error {
	buffer := pageBuffers.Get().(*[]byte)
	defer pageBuffers.Put(buffer)
	return sendRead(c, echo.MIMEApplicationJSON, a.Tag(), a.Size(), func(packed bool) (data []byte, err error) {
		if packed {
			data, err = a.Packed(*buffer, pack)
		} else {
			data, err = a.Append((*buffer)[:0])
		}
		if cap(data) > cap(*buffer) && cap(data) <= maxPooledPage {
			*buffer = data
		}
		return data, err
	})
}
