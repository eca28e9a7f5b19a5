// Package endpoint makes JSON calls to a registry's /api/v1, with limits on time and size. Use [Get] and [Post]. It
// verifies nothing that it reads: package verify checks the signatures. It is not supported API.
package endpoint

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	defaultTimeout = 30 * time.Second
	maxAnswerBytes = 128 << 20
	pieceBytes     = 1 << 20
)

// MachineHeader carries [Endpoint.Machine].
const MachineHeader = "Assay-Machine"

// An Endpoint is a registry's address, and how to call it.
type Endpoint struct {
	// URL is the base, such as https://mcp.acme.example.
	URL string
	// Prefix is the start of every path; the default is /api/v1.
	Prefix string
	// Token is an API token, or empty.
	Token string
	// Machine is sent with the token, so that the registry can tell apart the people who share that. It may be empty.
	Machine string
	// Timeout bounds one call; the default is 30 seconds.
	Timeout time.Duration
	// IdleTimeout makes Timeout bound each pause in the answer instead, for a long answer on a slow link.
	IdleTimeout bool
	// MaxBytes bounds the answer; the default is 128 MiB.
	MaxBytes int
}

// An Error is a registry's refusal, and the body of every error that it answers.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
	// Code is stable, for programs to branch on; api/openapi.yaml lists the values.
	Code string `json:"code"`
}

func (e *Error) Error() string { return e.Message }

// ErrUnreachable is wrapped by every error that is not the registry's decision on the request.
var ErrUnreachable = errors.New("cannot reach the registry")

// ErrTooLarge is wrapped, beside [ErrUnreachable], if the answer is larger than [Endpoint.MaxBytes].
var ErrTooLarge = errors.New("its answer is larger than the limit")

// A serverError is a registry's answer that it could not handle the request.
type serverError struct{ cause *Error }

func (f serverError) Error() string { return f.cause.Message }

func (f serverError) Unwrap() []error { return []error{ErrUnreachable, f.cause} }

// CheckURL reports whether base can be a registry's address.
func CheckURL(base string) error {
	u, err := url.Parse(base)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" ||
		u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return errors.New("a registry's address is an http:// or https:// URL without credentials or a query, " +
			"such as http://127.0.0.1:8080")
	}
	return nil
}

// Get reads path, which is relative to [Endpoint.Prefix].
func Get[T any](ctx context.Context, e Endpoint, path string, query url.Values) (T, error) {
	if len(query) > 0 {
		path += "?" + query.Encode()
	}
	return call[T](ctx, e, http.MethodGet, path, payload{})
}

// Post sends body to path, which is relative to [Endpoint.Prefix].
func Post[T, B any](ctx context.Context, e Endpoint, path string, body B) (T, error) {
	data, err := json.Marshal(body)
	if err != nil {
		var none T
		return none, err
	}
	return PostBytes[T](ctx, e, path, "application/json", data)
}

// PostBytes is [Post] for a body that is already encoded.
func PostBytes[T any](ctx context.Context, e Endpoint, path, contentType string, data []byte) (T, error) {
	return call[T](ctx, e, http.MethodPost, path, payload{contentType, data})
}

// A payload is the body of a request. It is zero if there is none.
type payload struct {
	contentType string
	data        []byte
}

func call[T any](ctx context.Context, e Endpoint, method, path string, body payload) (answer T, err error) {
	if err := CheckURL(e.URL); err != nil {
		return answer, err
	}
	timeout := cmp.Or(e.Timeout, defaultTimeout)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(timeout, func() { cancel(context.DeadlineExceeded) })
	defer timer.Stop()
	status, data, err := e.exchange(ctx, method, path, body, func() {
		if e.IdleTimeout {
			timer.Reset(timeout)
		}
	})
	var wrapped *url.Error
	switch {
	case err != nil && errors.Is(context.Cause(ctx), context.DeadlineExceeded):
		return answer, fmt.Errorf("%w at %s: no answer within %s", ErrUnreachable, e.URL, timeout)
	case errors.As(err, &wrapped):
		return answer, fmt.Errorf("%w at %s: %w", ErrUnreachable, e.URL, wrapped.Err)
	case err != nil:
		return answer, fmt.Errorf("%w at %s: %w", ErrUnreachable, e.URL, err)
	case status/100 == 2 && bytes.HasPrefix(data, []byte("{")):
		if err := strictjson.Unmarshal(data, &answer); err == nil {
			return answer, nil
		} else if errors.Is(err, strictjson.ErrTooManyValues) {
			return *new(T), fmt.Errorf("%w at %s: its answer is refused: %w", ErrUnreachable, e.URL, err)
		}
	}
	refusal := &Error{Status: status}
	if strictjson.Unmarshal(data, refusal) != nil || refusal.Code == "" {
		return answer, fmt.Errorf("%w at %s: the answer (HTTP %d) is not from an Assay registry",
			ErrUnreachable, e.URL, status)
	}
	refusal.Message = fmt.Sprintf("%.2000s", refusal.Message)
	if refusal.Code != "corrupt" && (status >= 500 || status == http.StatusTooManyRequests) {
		return answer, serverError{refusal}
	}
	return answer, refusal
}

// exchange calls progress whenever a part of the answer arrives.
func (e Endpoint) exchange(
	ctx context.Context, method, path string, body payload, progress func(),
) (int, []byte, error) {
	address := strings.TrimRight(e.URL, "/") + cmp.Or(e.Prefix, "/api/v1") + path
	req, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body.data))
	if err != nil {
		return 0, nil, err
	}
	if body.contentType != "" {
		req.Header.Set("Content-Type", body.contentType)
	}
	if token := strings.TrimSpace(e.Token); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
		if e.Machine != "" {
			req.Header.Set(MachineHeader, e.Machine)
		}
	}
	resp, err := outbound.Client(0).Do(req)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	data, err := readAnswer(progressReader{resp.Body, progress}, cmp.Or(e.MaxBytes, maxAnswerBytes))
	return resp.StatusCode, data, err
}

type progressReader struct {
	io.Reader
	progress func()
}

func (r progressReader) Read(p []byte) (int, error) {
	defer r.progress()
	return r.Reader.Read(p)
}

// readAnswer applies the limit after decompression. Unlike [io.ReadAll], it copies the pieces together only if it
// accepts the answer, so an endless answer uses no more memory than the limit.
func readAnswer(body io.Reader, limit int) ([]byte, error) {
	body = io.LimitReader(body, int64(limit)+1)
	var pieces [][]byte
	for total := 0; total <= limit; {
		piece, err := io.ReadAll(io.LimitReader(body, pieceBytes))
		if err != nil {
			return nil, err
		}
		pieces, total = append(pieces, piece), total+len(piece)
		if len(piece) < pieceBytes && total <= limit {
			return slices.Concat(pieces...), nil
		}
	}
	return nil, fmt.Errorf("%w of %d bytes", ErrTooLarge, limit)
}
