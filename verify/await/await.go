// Package await has the two waits that can end early: [Sleep] and [Closed]. It is not supported API.
package await

import (
	"context"
	"time"
)

// Sleep waits for d, and returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool { return !Closed(ctx.Done(), d) }

// Closed waits until done is closed, and returns false if that takes longer than limit.
func Closed(done <-chan struct{}, limit time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}
