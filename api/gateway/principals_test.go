package gateway

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestATokenWithUnknownGroupsDoesNotPassARuleOnAGroup(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, true)
	s.signIn()
	s.policy(`rules: [{name: temps, tools: [echo], when: '"temps" in groups', action: deny}]`)
	s.start()
	for _, claims := range []string{
		`{"_claim_names":{"groups":"src1"},"_claim_sources":{"src1":{"endpoint":"https://graph.example"}}}`,
		`{"hasgroups":true}`, `{"groups":[{"name":"temps"}]}`,
	} {
		p := s.connect(s.token("ada", claims))
		s.has(p.call("notes.echo", `{}`), "denied", "groups are not known")
		list := p.post("tools/list", `{}`).String()
		s.has(list, "notes.send")
		s.lacks(list, "notes.echo")
	}
	s.calls(0)
	s.has(s.connect(s.token("bob", `{"groups":["staff"]}`)).call("notes.echo", `{}`), "Echo")
	s.has(s.connect(s.token("eve", "")).call("notes.echo", `{}`), "Echo")
}

func TestOnlyThoseWhoMayUseAServerLearnItsName(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, true)
	s.signIn()
	s.policy(`rules: [{name: temps, when: '"temps" in groups', action: deny}]`)
	staff := s.token("ada", "")
	s.has(s.start().connect(staff).call("notes.echo", `{}`), "Echo")
	get := func(path, token string) string {
		req := must(http.NewRequestWithContext(t.Context(), http.MethodGet, s.base+path, nil))
		if token != "" {
			req.Header.Set("Authorization", "Bearer "+token)
		}
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		return fmt.Sprint(resp.StatusCode, " ", resp.Header, string(must(io.ReadAll(resp.Body))))
	}
	s.eventually("the call is counted", func() bool {
		return strings.Contains(get("/metrics", staff), `assay_guard_calls_total{outcome="sent",server="local/notes"} 1`)
	})
	for _, token := range []string{"", s.token("bob", `{"groups":["temps"]}`)} {
		metrics := get("/metrics", token)
		s.has(metrics, `assay_guard_calls_total{outcome="sent",server=""} 1`, "assay_gateway_servers_usable 1")
		s.lacks(metrics, "notes")
	}
	forAnother := s.token("ada", `{"aud":"another"}`)
	s.has(get("/metrics", forAnother), "401 ", "invalid_token")
	for _, path := range []string{"/metrics", "/mcp", "/readyz", "/healthz", metadataPath, metadataPath + "/mcp"} {
		s.lacks(get(path, "")+get(path, forAnother), "notes")
	}
}

func TestAGuardsMetricsAreOnlyForThisMachine(t *testing.T) {
	t.Parallel()
	for host, want := range map[string]int{"localhost": http.StatusOK, "rebound.example": http.StatusForbidden} {
		req, w := httptest.NewRequest(http.MethodGet, "http://"+host+"/metrics", nil), httptest.NewRecorder()
		req.RemoteAddr = "127.0.0.1:1"
		if NewMetrics().ServeHTTP(w, req); w.Code != want {
			t.Errorf("Host %s: got %d, want %d", host, w.Code, want)
		}
	}
}
