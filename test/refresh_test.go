package test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// TestRefreshSubmitsEachChangeOnce puts a proxy that spoils one push between curator and registry.
func TestRefreshSubmitsEachChangeOnce(t *testing.T) {
	t.Parallel()
	r := rig.NewRegistry(t)
	u, remote := newCurator(t, r), newRemote(t, "")
	target, err := url.Parse(r.URL)
	if err != nil {
		t.Fatal(err)
	}
	forward := httputil.NewSingleHostReverseProxy(target)
	var fault atomic.Pointer[http.HandlerFunc]
	u.Env = append(u.Env, "ASSAY_REGISTRY="+onLoopback(t, func(w http.ResponseWriter, req *http.Request) {
		if spoil := fault.Load(); spoil != nil && req.Method == http.MethodPost && fault.CompareAndSwap(spoil, nil) {
			(*spoil)(w, req)
			return
		}
		forward.ServeHTTP(w, req)
	}))
	u.Write(
		"server.json",
		fmt.Sprintf(
			`{"name": "com.acme/mail", "version": "1.0.0", "remotes": [{"type": "streamable-http", "url": %q}]}`,
			remote.URL,
		),
	)
	u.Assay("import", "server.json", "--yes")

	wantOneReleasePerText := func(after string) {
		t.Helper()
		list := u.Assay("review", "list").Stdout
		if got, want := strings.Count(list, "com.acme/mail"), int(remote.text.Load())+1; got != want {
			t.Fatalf("after %s there are %d releases, want %d:\n%s", after, got, want, list)
		}
	}
	running := make(chan *os.Process, 1)
	for _, c := range []struct {
		name   string
		status int
		fault  http.HandlerFunc
	}{
		{"a lost push", 1, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }},
		{"a lost answer", 1, func(w http.ResponseWriter, req *http.Request) {
			forward.ServeHTTP(httptest.NewRecorder(), req)
			w.WriteHeader(http.StatusBadGateway)
		}},
		{"a crash", -1, func(_ http.ResponseWriter, req *http.Request) {
			forward.ServeHTTP(httptest.NewRecorder(), req)
			_ = (<-running).Kill()
		}},
		{"a rate limit", 0, func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"error": "slow down", "code": "rate-limited"}`, http.StatusTooManyRequests)
		}},
	} {
		remote.text.Add(1)
		fault.Store(&c.fault)
		cmd := u.Command("assay", "refresh")
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		if c.status < 0 {
			running <- cmd.Process
		}
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != c.status {
			t.Fatalf("%s: %v, want exit status %d", c.name, err, c.status)
		}
		// With a new serverInfo, a second capture would not give the bytes that were pushed.
		remote.build.Add(1)
		u.Assay("refresh")
		wantOneReleasePerText(c.name)
	}

	remote.text.Add(1)
	var both sync.WaitGroup
	for range 2 {
		both.Go(func() { u.Try("assay", "refresh") })
	}
	both.Wait()
	wantOneReleasePerText("two runs at once")
}
