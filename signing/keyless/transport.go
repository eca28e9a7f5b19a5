package keyless

import (
	"context"
	"fmt"
	"net/http"
)

// bound gives a context to the library's requests, which have none, and makes a service's own
// trouble an error of the transport, so that it is not taken for a refusal.
type bound struct{ ctx context.Context }

func (b bound) RoundTrip(r *http.Request) (*http.Response, error) {
	answer, err := http.DefaultTransport.RoundTrip(r.WithContext(b.ctx))
	if err == nil && (answer.StatusCode >= http.StatusInternalServerError || answer.StatusCode == http.StatusTooManyRequests) {
		_ = answer.Body.Close()
		return nil, fmt.Errorf("it answers with status %d", answer.StatusCode)
	}
	return answer, err
}
