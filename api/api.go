// Package api serves a registry over HTTP. openapi.yaml describes every route, and a test holds
// the two together.
package api

import (
	"cmp"
	"log/slog"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/assay-mcp/assay/registry"
)

// Options configure the handler.
type Options struct {
	// Private makes reading and pushing need a token too.
	Private bool
	Log     *slog.Logger
}

type server struct {
	registry *registry.Registry
	options  Options
}

// New returns the handler for all of a registry's routes.
func New(r *registry.Registry, o Options) http.Handler {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	s := &server{registry: r, options: o}
	e := echo.New()
	e.HTTPErrorHandler = s.fail
	e.Use(
		middleware.RecoverWithConfig(middleware.RecoverConfig{LogErrorFunc: func(_ echo.Context, err error, stack []byte) error {
			o.Log.Error("panic", "error", err, "stack", string(stack))
			return err
		}}),
		middleware.SecureWithConfig(middleware.SecureConfig{ContentTypeNosniff: "nosniff", ContentSecurityPolicy: "default-src 'none'; frame-ancestors 'none'"}),
	)
	for _, route := range s.routes() {
		e.Add(route.method, route.path, route.handle, s.require(route.access))
	}
	return e
}

// An access says who may call a route: a role, or one of the two values below.
type access string

const (
	// anyone needs no token, even on a private registry.
	anyone access = "anyone"
	// open needs a reader's token on a private registry, and none elsewhere.
	open     access = "open"
	reader          = access(registry.Reader)
	reviewer        = access(registry.Reviewer)
	admin           = access(registry.Admin)
)

const actorKey = "actor"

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
				return &registry.Error{Code: registry.Unauthenticated, Message: "this needs a token with the role " + string(need)}
			}
			token, err := s.registry.Authenticate(c.Request().Context(), secret)
			if err != nil {
				return err
			}
			if !token.Role.Includes(registry.Role(need)) {
				return &registry.Error{Code: forbidden, Message: "this needs the role " + string(need) + ", and the token's is " + string(token.Role)}
			}
			c.Set(actorKey, token.Actor())
			return next(c)
		}
	}
}
