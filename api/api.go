// Package api serves a registry over HTTP. It is not supported API.
//
// [New] returns the handler, and [Observer.Wrap] adds request ids, logging and metrics. The package authenticates
// callers and checks their roles, and leaves every other decision to the registry. openapi.yaml describes Assay's own
// routes, and a test keeps it accurate. docs/registry-api.md describes the MCP Registry API.
package api

import (
	"cmp"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/assay-mcp/assay/api/internal/issuer"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/catalog"
	"github.com/assay-mcp/assay/registry/model"
)

// Options configure the handler.
type Options struct {
	// Private makes reading and pushing require a token too.
	Private bool
	SignIn  SignIn
	Rate    Rate
	Log     *slog.Logger

	// now is the clock. Tests replace it.
	now func() time.Time
}

type server struct {
	registry *registry.Registry
	catalog  *catalog.Catalog
	// issuer is nil unless sign-in with OIDC is configured.
	issuer  *issuer.Issuer
	uploads *uploads
	options Options
}

// New returns the handler for all of a registry's routes.
func New(r *registry.Registry, o Options) http.Handler {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	if o.now == nil {
		o.now = time.Now
	}
	s := &server{registry: r, catalog: r.Catalog, uploads: newUploads(r), options: o}
	if err := o.SignIn.Check(); err != nil {
		o.Log.Error("sign-in is off", "error", err)
	} else if o.SignIn.Issuer != "" {
		s.issuer = issuer.New(o.SignIn.Issuer, o.SignIn.Audience, o.now)
	}
	e := echo.New()
	e.HTTPErrorHandler = s.fail
	logPanic := func(_ echo.Context, err error, stack []byte) error {
		o.Log.Error("panic", "error", err, "stack", string(stack))
		return err
	}
	e.Use(middleware.RecoverWithConfig(middleware.RecoverConfig{LogErrorFunc: logPanic}), withHeaders(http.Header{
		echo.HeaderXContentTypeOptions:   {"nosniff"},
		echo.HeaderContentSecurityPolicy: {"default-src 'none'; frame-ancestors 'none'"},
	}))
	limit := o.Rate.WithDefaults().limiter(o.now)
	limitCheckIns := rateLimiter(checkInsAtOnce, checkInsPerSecond, o.now, model.Errorf(rateLimited,
		"too many check-ins from this address: the limit is %d a second", checkInsPerSecond))
	for _, route := range slices.Concat(s.routes(), s.orgRoutes(), s.fleetRoutes()) {
		handle := s.require(route.access)(route.handle)
		if route.path == checkInPath {
			handle = limitCheckIns(handle)
		} else if route.method == http.MethodPost && (route.access == open || route.access == anyone) {
			// The limit comes first, so that a refused request costs neither a token check nor a read of the body.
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

// WithWatchdog returns a handler whose requests fail within five seconds if the registry's database hangs.
func WithWatchdog(r *registry.Registry, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx, stop := r.Watchdog.Watch(req.Context())
		defer stop()
		next.ServeHTTP(w, req.WithContext(ctx))
	})
}

// withHeaders adds the headers to every response. Responses share the value slices, so nothing may modify them in
// place.
func withHeaders(fixed http.Header) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			maps.Copy(c.Response().Header(), fixed)
			return next(c)
		}
	}
}
