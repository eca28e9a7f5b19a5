package api

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/labstack/echo/v4"
	"golang.org/x/sync/semaphore"

	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/model"
)

const (
	// maxWaitingBytes bounds the sum of the large bodies that are on disk.
	maxWaitingBytes = 1 << 30
	// maxWorkingBytes bounds the sum of the large bodies that are worked on. One that is larger still runs alone.
	maxWorkingBytes = 24 << 20
	uploadRetry     = 5 * time.Second
)

// uploads bounds the memory that all large requests take together. Each body first goes to disk, and gets its share of
// memory only when it has arrived whole, so a slow sender keeps nobody waiting. Small requests, among which are all
// withdrawals, never wait.
type uploads struct {
	registry *registry.Registry
	waiting  atomic.Int64
	working  *semaphore.Weighted
}

func newUploads(r *registry.Registry) *uploads {
	return &uploads{registry: r, working: semaphore.NewWeighted(maxWorkingBytes)}
}

// admit runs next when there is room for the request's body. It stores at most one byte more than limit.
// A body that is too large or cut short is left for next to refuse.
func (u *uploads) admit(limit int64, next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		req := c.Request()
		if req.ContentLength > limit || req.ContentLength >= 0 && req.ContentLength <= smallBody.bytes {
			return next(c)
		}
		body := &endingReader{from: io.LimitReader(req.Body, limit+1)}
		start, _ := io.ReadAll(io.LimitReader(body, smallBody.bytes+1))
		if int64(len(start)) <= smallBody.bytes {
			req.Body = body.replay(bytes.NewReader(start))
			return next(c)
		}
		file, err := u.registry.NewTempFile()
		if err != nil {
			return refuseUpload(c, body, err)
		}
		defer file.Close()
		stored := &countedWriter{to: file, total: &u.waiting}
		defer func() { u.waiting.Add(-stored.size) }()
		if _, err := io.Copy(stored, io.MultiReader(bytes.NewReader(start), body)); err != nil {
			return refuseUpload(c, body, err)
		}
		if body.err != nil {
			req.Body = body.replay(bytes.NewReader(nil))
			return next(c)
		}
		share := min(stored.size, maxWorkingBytes)
		if err := u.working.Acquire(req.Context(), share); err != nil {
			return err
		}
		defer u.working.Release(share)
		req.Body = body.replay(io.NewSectionReader(file, 0, stored.size))
		return next(c)
	}
}

var errTooManyUploads = model.Errorf(model.Unavailable,
	"the registry has the limit of 1 GiB of uploads waiting; try again soon")

func refuseUpload(c echo.Context, rest io.Reader, cause error) error {
	// A client that is still sending would see a broken connection instead of the answer.
	_, _ = io.Copy(io.Discard, rest)
	if errors.Is(cause, errTooManyUploads) {
		setRetryAfter(c, uploadRetry)
	}
	return cause
}

// An endingReader ends where its source fails, and keeps the error.
type endingReader struct {
	from io.Reader
	err  error
}

func (r *endingReader) Read(into []byte) (int, error) {
	if r.err != nil {
		return 0, io.EOF
	}
	n, err := r.from.Read(into)
	if err != nil && !errors.Is(err, io.EOF) {
		r.err, err = err, io.EOF
	}
	return n, err
}

// replay returns a body that has what was stored, and then ends as the source did.
func (r *endingReader) replay(stored io.Reader) io.ReadCloser {
	return io.NopCloser(io.MultiReader(stored, failingReader{cmp.Or(r.err, io.EOF)}))
}

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }

// A countedWriter adds what it writes to a total that all uploads share.
type countedWriter struct {
	to    io.Writer
	size  int64
	total *atomic.Int64
}

func (w *countedWriter) Write(data []byte) (int, error) {
	w.size += int64(len(data))
	if w.total.Add(int64(len(data))) > maxWaitingBytes {
		return 0, errTooManyUploads
	}
	return w.to.Write(data)
}
