package api

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/labstack/echo/v4"
)

const (
	// revalidated lets a cache store a response, but makes it ask before each use, so that it cannot hide a withdrawal.
	revalidated = "no-cache"
	// immutable allows only the client's own cache. A shared cache would give the bytes to others after a withdrawal.
	immutable = "private, max-age=31536000, immutable"

	// minCompressed is about where compression starts to save a packet.
	minCompressed = 2 << 10
)

// notModified sets the caching headers of a successful read, and reports whether the client already has that entity
// tag.
func notModified(c echo.Context, etag, caching string) bool {
	asked, header := c.Request().Header, c.Response().Header()
	if caching == revalidated && len(asked[echo.HeaderAuthorization]) > 0 {
		caching = "private, " + revalidated
	}
	header[echo.HeaderCacheControl], header["Etag"] = []string{caching}, []string{etag}
	for _, line := range asked["If-None-Match"] {
		for cached := range strings.SplitSeq(line, ",") {
			cached = strings.TrimSpace(cached)
			if cached == "*" || strings.TrimPrefix(cached, "W/") == strings.TrimPrefix(etag, "W/") {
				return true
			}
		}
	}
	return false
}

// sendCacheable sends the response to a read. It calls body only if the client does not have it already. The entity tag
// is weak, because it covers both the plain and the gzipped form.
func sendCacheable(c echo.Context, contentType, tag string, size int, body func(gzipped bool) ([]byte, error)) error {
	header := c.Response().Header()
	if size >= minCompressed {
		header[echo.HeaderVary] = append(header[echo.HeaderVary], echo.HeaderAcceptEncoding)
	}
	if notModified(c, `W/"`+tag+`"`, revalidated) {
		return c.NoContent(http.StatusNotModified)
	}
	gzipped := size >= minCompressed && acceptsGzip(c.Request())
	data, err := body(gzipped)
	if err != nil {
		header.Del("Etag")
		return err
	}
	if gzipped {
		header.Set(echo.HeaderContentEncoding, "gzip")
	}
	header[echo.HeaderContentLength] = []string{strconv.Itoa(len(data))}
	return c.Blob(http.StatusOK, contentType, data)
}

// sendBytes is [sendCacheable] for a body that is already in memory.
func sendBytes(c echo.Context, contentType string, data []byte) error {
	sum := sha256.Sum256(data)
	tag := base64.RawURLEncoding.EncodeToString(sum[:24])
	return sendCacheable(c, contentType, tag, len(data), func(gzipped bool) ([]byte, error) {
		if gzipped {
			return compress(data), nil
		}
		return data, nil
	})
}

func acceptsGzip(r *http.Request) (accepts bool) {
	for _, line := range r.Header[echo.HeaderAcceptEncoding] {
		for item := range strings.SplitSeq(strings.ToLower(line), ",") {
			coding, weight, hasWeight := strings.Cut(item, ";")
			wanted := true
			if hasWeight {
				q, _ := strconv.ParseFloat(strings.TrimPrefix(strings.TrimSpace(weight), "q="), 64)
				wanted = q > 0
			}
			switch strings.TrimSpace(coding) {
			case "gzip", "x-gzip":
				return wanted
			case "*":
				accepts = wanted
			}
		}
	}
	return accepts
}

var gzipWriters = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
	return w
}}

func compress(plain []byte) []byte {
	w, out := gzipWriters.Get().(*gzip.Writer), bytes.NewBuffer(make([]byte, 0, len(plain)/3))
	defer gzipWriters.Put(w)
	// Writing to memory cannot fail.
	w.Reset(out)
	_, _ = w.Write(plain)
	_ = w.Close()
	return out.Bytes()
}
