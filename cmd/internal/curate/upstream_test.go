package curate

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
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
	want := []string{"a.b/gone skipped", "a.b/two@1.10.0 failed", "a.b/twice failed", "entry 6 failed"}
	if diff := cmp.Diff(want, got); diff != "" {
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

func TestListIsReadWholeOrFails(t *testing.T) {
	const first = `{"servers": [{"server": {"name": "a.b/one"}}], %s}`
	for more, want := range map[string]string{
		`"metadata": {"next_cursor": "2"}`: "", `"metadata": {"nextCursor": 2}`: "", `"nextCursor": "2"`: "",
		`"metadata": {"nextPage": 2}`: `"nextPage"`, `"pagination": {"has_more": true}`: `"has_more"`,
	} {
		entries, err := upstreamOf(t, func(w http.ResponseWriter, r *http.Request) {
			if r.FormValue("cursor") == "2" {
				fmt.Fprint(w, `{"servers": [{"server": {"name": "a.b/two"}}], "metadata": {"next_cursor": null}}`)
			} else {
				fmt.Fprintf(w, first, more)
			}
		}).List(t.Context(), "")
		if want != "" {
			wantError(t, more, err, want)
		} else if len(entries) != 2 {
			t.Errorf("%s: got %d entries (%v)", more, len(entries), err)
		}
	}
}

func TestAnUnavailableUpstreamIsAskedAgain(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits as long as it is asked to")
	}
	var asked atomic.Int32
	u := upstreamOf(t, func(w http.ResponseWriter, r *http.Request) {
		if n := asked.Add(1); n != 2 {
			w.Header().Set("Retry-After", map[int32]string{1: "2", 3: "3600"}[n])
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, `{"servers": []}`)
	})
	var notices []string
	u.Notice = func(text string) { notices = append(notices, text) }
	if _, err := u.List(t.Context(), ""); err != nil ||
		fmt.Sprint(notices) != "[the upstream is unavailable; waiting 2s]" {
		t.Errorf("got %v after %q", err, notices)
	}
	_, err := u.List(t.Context(), "")
	wantError(t, "List", err, "try again in 1h")
}
