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
	// revalidated lets a cache keep an answer, but not use it without asking: it could hide a withdrawal.
	revalidated = "no-cache"
	// immutable is for the one client that has the bytes already. A shared cache would hand
	// them to others after a withdrawal.
	immutable = "private, max-age=31536000, immutable"

	// minPacked is about where compression starts to save a packet.
	minPacked = 2 << 10
)

// unchanged marks a successful read with its entity tag, and reports whether the client has that already.
func unchanged(c echo.Context, etag, caching string) bool {
	asked, header := c.Request().Header, c.Response().Header()
	if caching == revalidated && len(asked[echo.HeaderAuthorization]) > 0 {
		caching = "private, " + revalidated
	}
	header[echo.HeaderCacheControl], header["Etag"] = []string{caching}, []string{etag}
	for _, line := range asked["If-None-Match"] {
		for held := range strings.SplitSeq(line, ",") {
			if held = strings.TrimSpace(held); held == "*" || strings.TrimPrefix(held, "W/") == strings.TrimPrefix(etag, "W/") {
				return true
			}
		}
	}
	return false
}

// sendRead answers a read. It calls body only if the client lacks it. The tag is weak, since it stands for both encodings.
func sendRead(c echo.Context, contentType, tag string, size int, body func(packed bool) ([]byte, error)) error {
	header := c.Response().Header()
	if size >= minPacked {
		header[echo.HeaderVary] = append(header[echo.HeaderVary], echo.HeaderAcceptEncoding)
	}
	if unchanged(c, `W/"`+tag+`"`, revalidated) {
		return c.NoContent(http.StatusNotModified)
	}
	packed := size >= minPacked && acceptsGzip(c.Request())
	data, err := body(packed)
	if err != nil {
		header.Del("Etag")
		return err
	}
	if packed {
		header.Set(echo.HeaderContentEncoding, "gzip")
	}
	header[echo.HeaderContentLength] = []string{strconv.Itoa(len(data))}
	return c.Blob(http.StatusOK, contentType, data)
}

// sendBytes is sendRead for a body that is at hand.
func sendBytes(c echo.Context, contentType string, data []byte) error {
	sum := sha256.Sum256(data)
	return sendRead(c, contentType, base64.RawURLEncoding.EncodeToString(sum[:24]), len(data), func(packed bool) ([]byte, error) {
		if packed {
			return pack(data), nil
		}
		return data, nil
	})
}

func acceptsGzip(r *http.Request) (accepts bool) {
	for _, line := range r.Header[echo.HeaderAcceptEncoding] {
		for item := range strings.SplitSeq(strings.ToLower(line), ",") {
			coding, weight, weighed := strings.Cut(item, ";")
			wanted := true
			if weighed {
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

var packers = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
	return w
}}

func pack(plain []byte) []byte {
	w, packed := packers.Get().(*gzip.Writer), bytes.NewBuffer(make([]byte, 0, len(plain)/3))
	defer packers.Put(w)
	// Writing to memory cannot fail.
	w.Reset(packed)
	_, _ = w.Write(plain)
	_ = w.Close()
	return packed.Bytes()
}
