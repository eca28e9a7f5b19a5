package gateway

import (
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/assay-mcp/assay/api/internal/throttle"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/policy"
)

// burstSeconds of a principal's requests may come at once.
const burstSeconds = 10

// A quota counts for each principal, in this instance.
type quota struct {
	perSecond int
	// requests is nil if they are not limited.
	requests *throttle.Limiter

	mu sync.Mutex
	// calls has a count for each of the policy's limits that has applied.
	calls map[policy.Limit]*throttle.Limiter
}

func newQuota(perSecond int) *quota {
	q := &quota{perSecond: perSecond, calls: map[policy.Limit]*throttle.Limiter{}}
	if perSecond > 0 {
		q.requests = throttle.Every(burstSeconds*perSecond, burstSeconds*time.Second, time.Now())
	}
	return q
}

func (q *quota) request(r *request) *guard.RPCError {
	if q.requests == nil {
		return nil
	}
	if wait := q.requests.TakeKey(r.principal.subject, time.Now()); wait > 0 {
		return limited(r, wait, fmt.Sprintf("the gateway allows %d requests a second (requests-per-second)", q.perSecond))
	}
	return nil
}

func (q *quota) refund(r *request) {
	if q.requests != nil {
		q.requests.Refund(r.principal.subject)
	}
}

// call counts against every limit, or none. If the call then does not go out, refund undoes that.
func (q *quota) call(r *request, limits []policy.Limit) (refund func(), refusal *guard.RPCError) {
	var taken []*throttle.Limiter
	refund = func() {
		for _, l := range taken {
			l.Refund(r.principal.subject)
		}
	}
	for _, limit := range limits {
		l := q.limiter(limit)
		if wait := l.TakeKey(r.principal.subject, time.Now()); wait > 0 {
			refund()
			return nil, limited(r, wait, fmt.Sprintf("the limit %q allows %d in %s", limit.Name, limit.Calls, limit.Per))
		}
		taken = append(taken, l)
	}
	return refund, nil
}

func (q *quota) limiter(limit policy.Limit) *throttle.Limiter {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.calls[limit] == nil {
		q.calls[limit] = throttle.Every(limit.Calls, limit.Per, time.Now())
	}
	return q.calls[limit]
}

func limited(r *request, wait time.Duration, why string) *guard.RPCError {
	seconds := strconv.Itoa(int(math.Ceil(wait.Seconds())))
	r.SetHeader("Retry-After", seconds)
	return withData(failure(codeRateLimited, "too many calls: %s; try again in %s s", why, seconds), object{}.with("retryAfter", []byte(seconds))).Error
}
