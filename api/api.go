// Package api serves a registry over HTTP. openapi.yaml describes every route of its own, and a test
// holds the two together. docs/editors.md describes the MCP Registry API.
package api

import (
	"cmp"
	"log/slog"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/assay-mcp/assay/api/internal/issuer"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/model"
)

// Options configure the handler.
type Options struct {
	// Private makes reading and pushing need a token too.
	Private bool
	SignIn  SignIn
	Rate    Rate
	Log     *slog.Logger

	// now is for tests to replace.
	now func() time.Time
}

type server struct {
	registry *registry.Registry
	catalog  *registry.Catalog
	// issuer is nil without sign-in.
	issuer  *issuer.Issuer
	options Options
}

// New returns the handler for all of a registry's routes.
func New(r *registry.Registry, o Options) http.Handler {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	if o.now == nil {
		o.now = time.Now
	}
	s := &server{registry: r, catalog: r.Catalog(), options: o}
	if err := o.SignIn.Check(); err != nil {
		o.Log.Error("sign-in is off", "error", err)
	} else if o.SignIn.Issuer != "" {
		s.issuer = issuer.New(o.SignIn.Issuer, o.SignIn.Audience, o.now)
	}
	e := echo.New()
	e.HTTPErrorHandler = s.fail
	e.Use(
		middleware.RecoverWithConfig(middleware.RecoverConfig{LogErrorFunc: func(_ echo.Context, err error, stack []byte) error {
			o.Log.Error("panic", "error", err, "stack", string(stack))
			return err
		}}),
		withHeaders(http.Header{echo.HeaderXContentTypeOptions: {"nosniff"}, echo.HeaderContentSecurityPolicy: {"default-src 'none'; frame-ancestors 'none'"}}),
	)
	limit := o.Rate.WithDefaults().limiter(o.now)
	for _, route := range s.routes() {
		handle := s.require(route.access)(route.handle)
		if route.method == http.MethodPost && (route.access == open || route.access == anyone) {
			// Outermost, so that a refusal costs neither a token's check nor a read of the body.
			handle = limit(handle)
		}
		e.Add(route.method, route.path, handle)
	}
	for _, route := range s.catalogRoutes() {
		e.Add(route.method, route.path, route.handle, anyOrigin(), s.require(route.access))
	}
	e.Any("/v2", s.distribution)
	e.Any("/v2/*", s.distribution)
	return e
}

// withHeaders gives every answer those headers. The answers share their values, which nothing changes in place.
func withHeaders(fixed http.Header) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			maps.Copy(c.Response().Header(), fixed)
			return next(c)
		}
	}
}

// An access says who may call a route: a role, or one of the two values below.
type access string

const (
	// anyone needs no token, even on a private registry.
	anyone access = "anyone"
	// open needs a reader's token on a private registry, and none elsewhere.
	open     access = "open"
	reader          = access(model.Reader)
	reviewer        = access(model.Reviewer)
	admin           = access(model.Admin)
)

const callerKey = "caller"

// callerOf returns who has sent the request, or the zero value on a route that needs no token.
func callerOf(c echo.Context) caller {
	who, _ := c.Get(callerKey).(caller)
	return who
}

func (s *server) require(need access) echo.MiddlewareFunc {
	if need == open && s.options.Private {
		need = reader
	}
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		if need == anyone || need == open {
			return next
		}
		return func(c echo.Context) error {
			scheme, secret, _ := strings.Cut(c.Request().Header.Get(echo.HeaderAuthorization), " ")
			if !strings.EqualFold(scheme, "Bearer") {
				return &model.Error{Code: model.Unauthenticated, Message: "this needs a token with the role " + string(need)}
			}
			who, err := s.authenticate(c.Request().Context(), secret)
			if err != nil {
				return err
			}
			if !who.role.Includes(model.Role(need)) {
				message := "this needs the role " + string(need) + ", and the token's is " + string(who.role)
				return &model.Error{Code: forbidden, Message: message}
			}
			c.Set(callerKey, who)
			return next(c)
		}
	}
}
