package gateway

import (
	"fmt"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/api/internal/throttle"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
)

// burstSeconds is how many seconds' worth of requests a principal may send at once.
const burstSeconds = 10

// A quota limits each principal's requests and calls. Instances do not share the counts.
type quota struct {
	perSecond int
	// requests is nil if they are not limited.
	requests *throttle.Limiter

	// mu guards calls, which has a limiter for each of the policy's limits that has applied to a call.
	mu    sync.Mutex
	calls map[policy.Limit]*throttle.Limiter
}

func newQuota(perSecond int) *quota {
	q := &quota{perSecond: perSecond, calls: map[policy.Limit]*throttle.Limiter{}}
	if perSecond > 0 {
		q.requests = throttle.Every(burstSeconds*perSecond, burstSeconds*time.Second, time.Now())
	}
	return q
}

func (q *quota) chargeRequest(r *request) *mcp.Error {
	if q.requests == nil {
		return nil
	}
	if wait := q.requests.TakeKey(r.principal.subject, time.Now()); wait > 0 {
		e := r.rateLimited(wait, "the gateway allows %d requests a second (requests-per-second)", q.perSecond)
		e.Message = speaker + ": " + e.Message
		return e
	}
	return nil
}

func (q *quota) refundRequest(r *request) {
	if q.requests != nil {
		q.requests.Refund(r.principal.subject)
	}
}

// chargeCall counts a call against every limit, or against none. Use refund if the call is not sent.
func (q *quota) chargeCall(r *request, limits []policy.Limit) (refund func(), refusal *mcp.Error) {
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
			return nil, r.rateLimited(wait, "the limit %q allows %d in %s", limit.Name, limit.Calls, limit.Per)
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

// rateLimited leaves out the speaker, which the guard adds to the refusal of a call.
func (r *request) rateLimited(wait time.Duration, format string, args ...any) *mcp.Error {
	seconds := strconv.Itoa(int(math.Ceil(wait.Seconds())))
	r.SetHeader("Retry-After", seconds)
	text := fmt.Sprintf("too many calls: %s; try again in %s s", fmt.Sprintf(format, args...), seconds)
	return &mcp.Error{Code: mcp.CodeRateLimited, Message: text, Data: mcp.With(nil, []byte(seconds), "retryAfter")}
}

// A rateGate lets something happen at most once a minute. The zero value is open.
type rateGate struct{ last atomic.Int64 }

func (g *rateGate) allow() bool {
	last := g.last.Load()
	return time.Since(time.Unix(0, last)) >= time.Minute && g.last.CompareAndSwap(last, time.Now().UnixNano())
}
