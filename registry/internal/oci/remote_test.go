package oci

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// openFake returns a remote whose requests open no socket: handler answers those that have the scheme.
func openFake(t *testing.T, reference, scheme string, handler http.Handler) (*Store, *Remote) {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	config := `{"auths": {"10.1.2.3:5000": {"username": "assay", "password": "secret"}}}`
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	original := remote.DefaultTransport
	t.Cleanup(func() { remote.DefaultTransport = original })
	remote.DefaultTransport = roundTripper(func(req *http.Request) (*http.Response, error) {
		if req.URL.Scheme != scheme {
			return nil, errors.New("nothing answers " + req.URL.Scheme)
		}
		received, recorder := req.Clone(req.Context()), httptest.NewRecorder()
		if received.Body == nil {
			received.Body = http.NoBody
		}
		handler.ServeHTTP(recorder, received)
		resp := recorder.Result()
		resp.Request = req
		return resp, nil
	})
	store, r, err := OpenRemote(reference)
	if err != nil {
		t.Fatal(err)
	}
	return store, r
}

func memoryRegistry() http.Handler {
	return registry.New(registry.Logger(log.New(io.Discard, "", 0)), registry.WithReferrersSupport(true))
}

func TestPlainHTTPIsUsedOnlyWhereItWasAskedFor(t *testing.T) {
	for _, c := range []struct {
		reference, scheme string
		works             bool
	}{
		{"10.1.2.3:5000/mcp", "http", false},
		{"https://10.1.2.3:5000/mcp", "http", false},
		{"192.168.0.9/mcp", "http", false},
		{"oci.localhost:5000/mcp", "http", false},
		{"https://127.0.0.1:5000/mcp", "http", false},
		{"10.1.2.3:5000/mcp", "https", true},
		{"http://10.1.2.3:5000/mcp", "http", true},
		{"127.0.0.1:5000/mcp", "http", true},
	} {
		t.Run(c.reference+" over "+c.scheme, func(t *testing.T) {
			var requests atomic.Int32
			backend := memoryRegistry()
			store, _ := openFake(t, c.reference, c.scheme,
				http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					requests.Add(1)
					if _, password, _ := req.BasicAuth(); password != "secret" && req.URL.Hostname() == "10.1.2.3" {
						w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
						w.WriteHeader(http.StatusUnauthorized)
						return
					}
					backend.ServeHTTP(w, req)
				}))
			_, err := store.Put([]byte("blob"))
			if c.works && err != nil {
				t.Fatal(err)
			}
			if !c.works && (requests.Load() > 0 || !strings.Contains(fmt.Sprint(err), "plain HTTP")) {
				t.Errorf("%d requests were sent in plain HTTP, and the error is %v", requests.Load(), err)
			}
		})
	}
}

// paged lists one referrer on each page, after an empty first page. link makes the header of the next page.
func paged(backend http.Handler, link func(path string, page int) string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !strings.Contains(req.URL.Path, "/referrers/") {
			backend.ServeHTTP(w, req)
			return
		}
		whole := httptest.NewRecorder()
		backend.ServeHTTP(whole, req)
		var index v1.IndexManifest
		page, _ := strconv.Atoi(req.URL.Query().Get("page"))
		if json.Unmarshal(whole.Body.Bytes(), &index) != nil || page > len(index.Manifests) {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		if page < len(index.Manifests) {
			w.Header().Set("Link", link(req.URL.Path, page+1))
		}
		index.Manifests = index.Manifests[max(page-1, 0):page]
		w.Header().Set("Content-Type", string(types.OCIImageIndex)+"; charset=utf-8")
		_ = json.NewEncoder(w).Encode(index)
	})
}

func TestDetachReadsEveryPageOfReferrers(t *testing.T) {
	for name, c := range map[string]struct{ link, failure string }{
		"relative":     {`<%s?page=%d>; rel="next"`, ""},
		"among others": {`</v2/>; rel=prev, <https://10.1.2.3:5000%s?page=%d>; title="a, b"; REL=next`, ""},
		"endless":      {`<%s?ignored=%d>; rel="next"`, "limit of 1000 pages"},
		"missing page": {`<%s?page=9%d>; rel="next"`, "is missing"},
		"other host":   {`<https://other.example%s?page=%d>; rel="next"`, "another host"},
		"malformed":    {`%s?page=%d; rel="next"`, "malformed"},
	} {
		t.Run(name, func(t *testing.T) {
			ref, file := manifest.Ref{Name: "com.acme/notes", Version: "1.0.0"}, []byte("{}")
			backend := memoryRegistry()
			_, unpaged := openFake(t, "10.1.2.3:5000/mcp", "https", backend)
			approval := ledger.Evidence{Manifest: file, Approval: []byte(`{"approval":1}`)}
			if err := unpaged.Attach(t.Context(), ref, approval); err != nil {
				t.Fatal(err)
			}
			_, r := openFake(t, "10.1.2.3:5000/mcp", "https", paged(backend, func(path string, page int) string {
				return fmt.Sprintf(c.link, path, page)
			}))
			digest := manifest.Sum(Artifact(file).Manifest)
			err := r.Detach(t.Context(), ref.Name, digest)
			if c.failure != "" {
				if !strings.Contains(fmt.Sprint(err), c.failure) {
					t.Errorf("got %v, want %q", err, c.failure)
				}
				return
			}
			left := httptest.NewRecorder()
			backend.ServeHTTP(left, httptest.NewRequest("GET", "/v2/mcp/com.acme/notes/referrers/"+digest.String(),
				nil))
			if err != nil || !strings.Contains(left.Body.String(), `"manifests":[]`) {
				t.Errorf("got %v, and the referrers are %s", err, left.Body)
			}
		})
	}
}

func FuzzNextPage(f *testing.F) {
	f.Add(`</v2/a?n=1>; rel="prev", <//oci.example/b>; rel="next last"`)
	f.Fuzz(func(t *testing.T, header string) {
		next, err := nextPage(&url.URL{Scheme: "https", Host: "oci.example"}, header)
		if err == nil && next != nil && next.Hostname() != "oci.example" {
			t.Errorf("the next page is %s", next)
		}
	})
}
