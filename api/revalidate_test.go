package api

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/ledger"
)

func (s *shop) ask(target string, header ...string) *httptest.ResponseRecorder {
	r, got := httptest.NewRequest("GET", target, nil), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	s.handler.ServeHTTP(got, r)
	return got
}

func TestCachesMustAskAndLearnOfAWithdrawal(t *testing.T) {
	s := newShop(t)
	s.release("com.acme/mail@1", "com.acme/chat@1", "com.acme/files@1")
	notes := s.approve(s.submit("com.acme/notes@1"))
	const list, oci = "/v0.1/servers", "/v2/com.acme/notes/"
	artifact := s.ask(oci + "manifests/1").Header().Get("Docker-Content-Digest")
	tags := map[string]string{}
	for target, caching := range map[string]string{
		list: revalidated, guardedPrefix + list: revalidated, notesVersions: revalidated, notesVersions + "/latest": revalidated,
		"/api/v1/releases/state?name=com.acme/notes&version=1": revalidated, "/api/v1/ledger/entries": revalidated,
		oci + "manifests/1": revalidated, oci + "tags/list": revalidated, oci + "referrers/" + artifact: revalidated,
		oci + "manifests/" + artifact: immutable, oci + "blobs/" + notes.Digest.String(): immutable,
	} {
		first := s.ask(target)
		tags[target] = first.Header().Get("Etag")
		again := s.ask(target, "If-None-Match", `"other", `+tags[target])
		for _, got := range []*httptest.ResponseRecorder{first, again} {
			if h := got.Header(); h.Get("Cache-Control") != caching || h.Get("Etag") != tags[target] {
				t.Errorf("%s: got %v, want %s", target, h, caching)
			}
		}
		if first.Code != http.StatusOK || again.Code != http.StatusNotModified || again.Body.Len() > 0 {
			t.Errorf("%s: got %d, and then %d", target, first.Code, again.Code)
		}
	}
	if got := s.ask(list, "Authorization", "Bearer any").Header().Get("Cache-Control"); got != "private, no-cache" {
		t.Errorf("an answer to a token has Cache-Control: %s", got)
	}

	plain := s.ask(list).Body.Bytes()
	for accepted, packs := range map[string]bool{"gzip": true, "br, GZIP;q=0.5": true, "*": true, "*, gzip;q=0": false, "br": false, "": false} {
		got := s.ask(list, "Accept-Encoding", accepted)
		body := got.Body.Bytes()
		if packs {
			body = must(io.ReadAll(must(gzip.NewReader(got.Body))))
		}
		if !bytes.Equal(body, plain) || packs != (got.Header().Get("Content-Encoding") == "gzip") || got.Header().Get("Vary") != "Accept-Encoding" {
			t.Errorf("%q: got %v and %d bytes", accepted, got.Header(), len(body))
		}
	}

	first := s.handler
	if s.useReplica(); s.ask(list, "If-None-Match", tags[list]).Code != http.StatusNotModified {
		t.Error("another replica has another tag for the list")
	}
	s.handler = first
	s.rule(ledger.ReleaseRevoke, "com.acme/notes@1")
	for target, tag := range tags {
		got := s.ask(target, "If-None-Match", tag)
		if got.Code == http.StatusNotModified || got.Code != http.StatusOK && got.Header().Get("Cache-Control") != "no-store" {
			t.Errorf("%s after the revocation: got %d %v", target, got.Code, got.Header())
		}
	}
	if body := must(io.ReadAll(must(gzip.NewReader(s.ask(list, "Accept-Encoding", "gzip").Body)))); strings.Contains(string(body), "notes") {
		t.Errorf("the compressed list still has the release: %s", body)
	}
}
