package api

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/api/internal/throttle"
	"github.com/assay-mcp/assay/registry/model"
)

// A Rate limits, for each client address, the POST requests that need no role: pushes, requests to enrol
// and checks of names.
type Rate struct {
	// Burst is how many may come at once, and PerSecond how many after that.
	Burst, PerSecond int
}

// WithDefaults fills in what is not positive.
func (r Rate) WithDefaults() Rate {
	return Rate{Burst: cmp.Or(max(r.Burst, 0), 200), PerSecond: cmp.Or(max(r.PerSecond, 0), 20)}
}

// limiter returns one count for all the routes that it is put on.
func (r Rate) limiter(now func() time.Time) echo.MiddlewareFunc {
	limiter := throttle.New(r.Burst, r.PerSecond, now())
	refusal := &model.Error{Code: rateLimited, Message: fmt.Sprintf(
		"too many requests from this address: this registry allows %d at once (rate-burst) and then %d a second (rate-per-second)", r.Burst, r.PerSecond)}
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			// No forwarded header is read here: [Observer.Wrap] has put in what a trusted proxy says.
			if wait := limiter.Take(c.Request().RemoteAddr, now()); wait > 0 {
				c.Response().Header().Set(echo.HeaderRetryAfter, strconv.Itoa(int(math.Ceil(wait.Seconds()))))
				return refusal
			}
			return next(c)
		}
	}
}
