package capture

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/assay-mcp/assay/signing/manifest"
)

const sdkNames = "a b c p file:///r file:///{t}"

func sdkServer(versions []string) *mcp.Server {
	s := mcp.NewServer(&mcp.Implementation{Name: "notes", Version: "1.4.0"},
		&mcp.ServerOptions{Instructions: "Take notes.", PageSize: 2, SupportedProtocolVersions: versions})
	for _, name := range []string{"a", "b", "c"} {
		s.AddTool(&mcp.Tool{Name: name, InputSchema: map[string]string{"type": "object"}}, nil)
	}
	s.AddPrompt(&mcp.Prompt{Name: "p"}, nil)
	s.AddResource(&mcp.Resource{Name: "r", URI: "file:///r"}, nil)
	s.AddResourceTemplate(&mcp.ResourceTemplate{Name: "t", URITemplate: "file:///{t}"}, nil)
	return s
}

func serveSDK(versions []string) {
	_ = sdkServer(versions).Run(context.Background(), &mcp.StdioTransport{})
}

func remote(t *testing.T, h http.Handler) Target {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return Target{URL: server.URL + "/" + credential + "/mcp",
		Header: http.Header{"Authorization": {"Bearer " + credential}}, Label: "notes"}
}

func TestSDKServers(t *testing.T) {
	for name, tc := range map[string]struct {
		versions, protocol string
		http               *mcp.StreamableHTTPOptions
		eras               int
	}{
		"stdio":              {eras: 2},
		"stdio legacy":       {versions: "2024-11-05", eras: 1},
		"stdio modern":       {versions: "2026-07-28", eras: 2}, // it serves legacy clients all the same
		"stdio asked legacy": {protocol: "2025-03-26", eras: 1},
		"stdio asked modern": {protocol: "2026-07-28", eras: 1},
		"sessions":           {http: &mcp.StreamableHTTPOptions{}, eras: 1},
		"sessions JSON":      {http: &mcp.StreamableHTTPOptions{JSONResponse: true}, eras: 1},
		"stateless":          {http: &mcp.StreamableHTTPOptions{Stateless: true}, eras: 2},
		"stateless JSON":     {http: &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true}, eras: 2},
		"stateless legacy":   {http: &mcp.StreamableHTTPOptions{Stateless: true}, versions: "2025-06-18", eras: 1},
		"stateless modern":   {http: &mcp.StreamableHTTPOptions{Stateless: true}, versions: "2026-07-28", eras: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := sdkServer(strings.Fields(tc.versions))
			target, _ := child(t, "sdk "+tc.versions)
			if tc.http != nil {
				target = remote(t,
					mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, tc.http))
			}
			survey, err := TakeSurvey(t.Context(), target, Options{Protocol: tc.protocol})
			first, again := survey.First, survey.Again
			if err != nil || len(first) != tc.eras || len(again) != tc.eras {
				t.Fatalf("got %d and %d listings and %v, want %d", len(first), len(again), err, tc.eras)
			}
			for i, l := range first {
				g := l.Greetings[0]
				if names(l) != sdkNames || g.Instructions != "Take notes." ||
					!strings.Contains(string(g.ServerInfo), `"notes"`) || !same(l, again[i]) {
					t.Errorf("listing %d: got %q and %s, then %q", i, names(l), g, names(again[i]))
				}
			}
			if !eventually(func() bool { return len(slices.Collect(server.Sessions())) == 0 }) {
				t.Error("a session is left open")
			}
		})
	}
}

func TestDynamicListIsNotAskedFor(t *testing.T) {
	target, _ := child(t, "sdk")
	got, err := List(t.Context(), target,
		Options{Protocol: "2025-11-25", Dynamic: []manifest.Kind{manifest.KindResource}})
	if err != nil || names(got...) != "a b c p file:///{t}" {
		t.Errorf("got %q, %v", names(got...), err)
	}
}

func TestOldTransport(t *testing.T) {
	target := remote(t, mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return sdkServer(nil) }, nil))
	_, err := List(t.Context(), target, Options{})
	wantError(t, err, "only the old HTTP+SSE transport")
}
