package curate

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/assay-mcp/assay/verify/outbound"
)

const maxPageBytes = 16 << 20

var errNotFound = errors.New("it answers HTTP 404")

// get reads a path below /v0.1/servers.
func (u Upstream) get(ctx context.Context, path string) ([]byte, error) {
	data, err := patiently(ctx, u.Notice, "the upstream", func() ([]byte, error) { return u.getOnce(ctx, path) })
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer within %s", u.Timeout)
	} else if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if err != nil {
		return nil, u.fault(err)
	}
	return data, nil
}

func (u Upstream) getOnce(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, u.Timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.URL+"/v0.1/servers"+path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	resp, err := outbound.Client(0).Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status == http.StatusOK:
		return readAtMost(resp.Body, maxPageBytes)
	case status == http.StatusNotFound:
		return nil, errNotFound
	case status == http.StatusTooManyRequests:
		return nil, errTooManyRequests
	case status/100 == 3:
		return nil, fmt.Errorf("it redirects to %.200q, and only the address that you name is contacted", resp.Header.Get("Location"))
	}
	return nil, fmt.Errorf("it answers HTTP %d", resp.StatusCode)
}

func (u Upstream) fault(err error) error {
	return fmt.Errorf("cannot read the upstream at %s: %w", u.URL, err)
}
