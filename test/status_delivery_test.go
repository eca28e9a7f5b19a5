package test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

func pinnedNotes(t *testing.T) (*rig.Registry, *rig.User) {
	r := rig.NewRegistry(t)
	u := rig.NewAdmin(t, r)
	u.Write("live.json", `{"tools": [{"name": "search", "inputSchema": {"type": "object"}}]}`)
	u.Release("com.acme/notes", "1.0.0", "--", "fakeserver", "live.json")
	u.Assay("pin", "com.acme/notes", "--yes", "--", "fakeserver", "live.json")
	return r, u
}

func TestStatusIntervalDoesNotOutlastMaxAge(t *testing.T) {
	t.Parallel()
	_, u := pinnedNotes(t)
	var session *mcp.ClientSession
	// With so short a max_age, a start on a busy machine may find no status in its one second.
	waitUntil(t, "the guard starts", func() bool {
		guard := u.Command("assay", "guard", "com.acme/notes", "--status-interval", "365d", "--max-age", "2s")
		var err error
		session, err = newGoSDKClient().Connect(t.Context(), &mcp.CommandTransport{Command: guard}, nil)
		return err == nil
	})
	defer session.Close()
	u.Assay("revoke", "com.acme/notes@1.0.0", "--reason", "key leaked")
	waitUntil(t, "the withdrawal arrives", func() bool {
		_, err := session.ListTools(t.Context(), nil)
		return err != nil && strings.Contains(err.Error(), "key leaked")
	})
}

func TestLongListOfWithdrawalsIsNotSentAgain(t *testing.T) {
	t.Parallel()
	r, u := pinnedNotes(t)
	first := u.Read("manifest.json")
	for i := range 9 {
		u.Write("manifest.json", strings.Replace(first, "1.0.0", fmt.Sprint("1.1.", i), 1))
		u.Assay("publish", "manifest.json", "--key", "acme.key")
		// Each quote takes two bytes in the list.
		u.Assay("revoke", fmt.Sprint("com.acme/notes@1.1.", i), "--reason", "café <b>"+strings.Repeat(`"`, 980))
	}

	var lists atomic.Int64
	address, _ := url.Parse(r.URL)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(address)
			r.Out.Header.Del("Accept-Encoding")
		},
		ModifyResponse: func(resp *http.Response) error {
			body, err := io.ReadAll(resp.Body)
			if bytes.Contains(body, []byte(`"withdrawn":`)) {
				lists.Add(1)
			}
			_ = resp.Body.Close()
			resp.Body = io.NopCloser(bytes.NewReader(body))
			return err
		},
	})
	defer proxy.Close()
	verify := []string{"verify", "--no-connect", "--registry", proxy.URL}
	u.Assay(verify...)
	u.Assay("revoke", "com.acme/notes@1.0.0", "--reason", "clé <volée> \"today\"")
	contains(t, u.Exits(1, "assay", verify...).Stdout, "revoked", "volée")
	if lists.Load() != 1 {
		t.Errorf("the list was sent %d times", lists.Load())
	}
}
