package curate

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func upstreamOf(t *testing.T, handle http.HandlerFunc) Upstream {
	s := httptest.NewServer(handle)
	t.Cleanup(s.Close)
	return Upstream{URL: s.URL, Timeout: time.Minute, Notice: func(string) {}}
}

func says(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

func TestListTakesWhatItCan(t *testing.T) {
	const official = `"_meta": {"io.modelcontextprotocol.registry/official": `
	entries, err := upstreamOf(t, says(`{"servers": [
		{"server": {"name": "a.b/old", "version": "1.0.0"}, `+official+`{"isLatest": false}}},
		{"server": {"name": "a.b/gone", "version": "1.0.0"}, `+official+`{"status": "deleted"}}},
		{"server": {"name": "a.b/two", "version": "1.9.0"}}, {"server": {"name": "a.b/two", "version": "1.10.0"}},
		{"server": {"name": "a.b/twice", "title": "", "title": ""}}, 7]}`)).List(t.Context(), "")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, r := range new(Book).Plan(entries, Choice{}) {
		got = append(got, r.Ref()+" "+string(r.Outcome))
	}
	if diff := cmp.Diff([]string{"a.b/gone skipped", "a.b/two@1.10.0 failed", "a.b/twice failed", "entry 6 failed"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestListIsBounded(t *testing.T) {
	for want, handle := range map[string]http.HandlerFunc{
		"not a list":             says(`<html>`),
		"not a list of the MCP":  says(`{}`),
		"repeats a page":         says(`{"servers": [], "metadata": {"nextCursor": "x"}}`),
		"larger than the limit":  says(strings.Repeat(" ", maxPageBytes+1)),
		"100000 entries":         says(`{"servers": [` + strings.Repeat("0,", maxEntries) + `0]}`),
		`redirects to "/others"`: http.RedirectHandler("/others", http.StatusFound).ServeHTTP,
		"limit of 1000 pages": func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"servers": [], "metadata": {"nextCursor": "%sx"}}`, r.FormValue("cursor"))
		},
	} {
		_, err := upstreamOf(t, handle).List(t.Context(), "")
		wantError(t, "List", err, want)
	}
}

func TestLatestChecksTheName(t *testing.T) {
	e := upstreamOf(t, says(`{"server": {"name": "a.b/other"}}`)).Latest(t.Context(), "a.b/notes")
	wantError(t, "Latest", e.Err, "another server")
}
