package web

import (
	"net/http"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
)

// apiPrefixes start the paths that programs call. Their errors stay JSON.
var apiPrefixes = []string{"api", "v0", "v0.1", "v2", ".well-known"}

// passOn gives a request that is not the console's to the next handler. If that does not know the address either, a
// person gets a page.
func (c *Console) passOn(w http.ResponseWriter, r *http.Request) {
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	if r.Method != http.MethodGet || slices.Contains(apiPrefixes, first) {
		c.next.ServeHTTP(w, r)
		return
	}
	filter := &notFoundFilter{ResponseWriter: w}
	if c.next.ServeHTTP(filter, r); filter.notFound {
		c.serveRoute(w, r, route{anyone, func(*request) error {
			return model.Errorf(model.NotFound, "there is no page at this address")
		}})
	}
}

// A notFoundFilter drops a response with the status 404, and passes on any other.
type notFoundFilter struct {
	http.ResponseWriter
	notFound bool
}

func (f *notFoundFilter) WriteHeader(status int) {
	if f.notFound = status == http.StatusNotFound; !f.notFound {
		f.ResponseWriter.WriteHeader(status)
	}
}

func (f *notFoundFilter) Write(data []byte) (int, error) {
	if f.notFound {
		return len(data), nil
	}
	return f.ResponseWriter.Write(data)
}

// Unwrap lets an [http.ResponseController] reach the connection.
func (f *notFoundFilter) Unwrap() http.ResponseWriter { return f.ResponseWriter }
