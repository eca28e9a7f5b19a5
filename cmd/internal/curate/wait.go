package curate

import (
	"context"
	"errors"
	"time"

	"github.com/assay-mcp/assay/verify/endpoint"
)

const (
	firstPause   = time.Second
	longestPause = 30 * time.Second
	// maxPauses comes to about ten minutes.
	maxPauses = 24
)

var errTooManyRequests = errors.New("it answers HTTP 429, too many requests")

// patiently repeats a call for as long as it is turned away by a rate limit.
func patiently[T any](ctx context.Context, notice func(string), who string, call func() (T, error)) (T, error) {
	pause := firstPause
	for pauses := 0; ; pauses++ {
		answer, err := call()
		if pauses == maxPauses || !errors.Is(err, errTooManyRequests) && codeOf(err) != "rate-limited" {
			return answer, err
		}
		notice(who + " limits the rate of requests; waiting " + pause.String())
		select {
		case <-ctx.Done():
			return answer, ctx.Err()
		case <-time.After(pause):
		}
		pause = min(2*pause, longestPause)
	}
}

func codeOf(err error) string {
	if refusal, ok := errors.AsType[*endpoint.Error](err); ok {
		return refusal.Code
	}
	return ""
}
