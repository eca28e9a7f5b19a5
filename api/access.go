package api

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/api/internal/throttle"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/verify/endpoint"
)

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

func bearerToken(c echo.Context) (secret string, given bool) {
	scheme, secret, _ := strings.Cut(c.Request().Header.Get(echo.HeaderAuthorization), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return "", false
	}
	return secret, true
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
			secret, given := bearerToken(c)
			if !given {
				return model.Errorf(model.Unauthenticated, "this needs a token with the role %s", need)
			}
			who, err := s.authenticate(c.Request().Context(), secret)
			if err != nil {
				return err
			}
			if !who.role.Includes(model.Role(need)) {
				return model.Errorf(forbidden, "this needs the role %s, and the token's is %s", need, who.role)
			}
			c.Set(callerKey, who)
			req := c.Request()
			c.SetRequest(req.WithContext(registry.FromMachine(req.Context(), req.Header.Get(endpoint.MachineHeader))))
			return next(c)
		}
	}
}

// A Rate limits, for each client address, the POST requests that need no role: pushes, enrolment requests and name
// checks.
type Rate struct {
	// Burst is how many requests are allowed at once, and PerSecond how many each second after that.
	Burst, PerSecond int
}

// WithDefaults replaces each value that is not positive with its default.
func (r Rate) WithDefaults() Rate {
	return Rate{Burst: cmp.Or(max(r.Burst, 0), 200), PerSecond: cmp.Or(max(r.PerSecond, 0), 20)}
}

// limiter returns a middleware. All routes that use it share one count for each client.
func (r Rate) limiter(now func() time.Time) echo.MiddlewareFunc {
	refusal := model.Errorf(rateLimited, "too many requests from this address: this registry allows %d at once "+
		"(rate-burst) and then %d a second (rate-per-second)", r.Burst, r.PerSecond)
	return rateLimiter(r.Burst, r.PerSecond, now, refusal)
}

func setRetryAfter(c echo.Context, wait time.Duration) {
	c.Response().Header().Set(echo.HeaderRetryAfter, strconv.Itoa(int(math.Ceil(wait.Seconds()))))
}

func rateLimiter(burst, perSecond int, now func() time.Time, refusal error) echo.MiddlewareFunc {
	limiter := throttle.New(burst, perSecond, now())
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			// [Observer.Wrap] has already replaced RemoteAddr with the address that a trusted proxy reported.
			if wait := limiter.Take(c.Request().RemoteAddr, now()); wait > 0 {
				setRetryAfter(c, wait)
				return refusal
			}
			return next(c)
		}
	}
}
