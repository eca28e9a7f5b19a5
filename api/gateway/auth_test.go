package gateway

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"

	"github.com/assay-mcp/assay/verify/mcp"
)

func TestHeadersAreComparedWithTheBodyFirst(t *testing.T) {
	t.Parallel()
	for _, statelessServer := range []bool{false, true} {
		s := newFixture(t, true, statelessServer)
		s.policy("limits: [{name: once, calls: 1, per: 1h}]")
		p := s.start().connect("")
		const echo = `{"name":"notes.echo","arguments":{"message":"hi"}}`
		for _, c := range []struct {
			method, params string
			headers        []string
			want           string
		}{
			{"tools/call", echo, []string{"Mcp-Name", "notes.send"}, "400 -32020"},
			{"tools/call", echo, []string{"Mcp-Name", ""}, "400 -32020"},
			{"tools/call", echo, []string{"Mcp-Method", "tools/list"}, "400 -32020"},
			{"tools/call", echo, []string{mcp.VersionHeader, ""}, "400 -32020"},
			{"tools/call", echo, []string{mcp.VersionHeader, "2025-11-25"}, "400 -32020"},
			{"tools/call", echo, []string{"Mcp-Param-Message", "other"}, "400 -32020"},
			{"tools/call", echo, []string{"Mcp-Param-Message", ""}, "400 -32020"},
			{"tools/call", `{"name":"nobody.echo"}`, []string{"Mcp-Name", "notes.echo"}, "400 -32020"},
			{"tools/call", `{"name":"notes.echo","NAME":"notes.send"}`, nil, "400 -32602"},
			{"tools/list", `{"_meta":{"io.modelcontextprotocol/protocolVersion":"2099-01-01"}}`,
				[]string{mcp.VersionHeader, "2099-01-01"},
				`400 -32022 "requested":"2099-01-01" "supported":["2026-07-28"`},
			{"skills/list", `{}`, nil, "404 -32601"},
			{"ping", `{}`, nil, "404 -32601"},
			{"initialize", `{}`, nil, "404 -32601"},
			{"tools/call", echo, []string{"Origin", "https://evil.example"}, "403 Origin"},
			{"tools/call", echo, []string{"Origin", "null"}, "403 Origin"},
			{"tools/call", echo, []string{"Host", "evil.example"}, "403 Host"},
			{"tools/call", echo, []string{"Content-Type", "text/plain"}, "415 application/json"},
		} {
			got := p.post(c.method, c.params, c.headers...).String()
			if s.has(got, strings.Fields(c.want)...); !strings.HasPrefix(got, c.want[:4]) {
				t.Errorf("%+v: %s", c, got)
			}
		}
		s.has(p.send(http.MethodPost, `[]`).String(), "400 ", "batches")
		s.has(p.send(http.MethodPost, `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`, mcp.VersionHeader,
			mcp.StatelessVersion).String(), "400 ", "-32602")
		s.has(p.send(http.MethodPost, `{"jsonrpc":"2.0","method":"notifications/cancelled"}`, mcp.VersionHeader,
			mcp.StatelessVersion).String(), "202 ")
		s.has(p.send(http.MethodGet, "").String(), "405 ")
		s.calls(0)
		// None of that has used up the one call, and a session id means nothing here.
		r := p.post("tools/call", echo, mcp.SessionHeader, "made-up", "Mcp-Name", "=?base64?bm90ZXMuZWNobw==?=")
		if s.has(r.String(), "200 ", "Echo: hi"); r.header.Get(mcp.SessionHeader) != "" {
			t.Error("a stateless request was given a session")
		}
	}
}

func TestSessions(t *testing.T) {
	t.Parallel()
	s := newFixture(t, false, false)
	s.signIn()
	ada, bob := s.start().connect(s.token("ada", "")), s.connect(s.token("bob", ""))
	s.has(ada.call("notes.echo", `{}`), "Echo")
	s.has(ada.post("tools/call", `{"name":"notes.echo"}`, "Mcp-Name", "notes.send").String(), "400 ", "-32020")
	s.has(ada.post("ping", `{}`, mcp.SessionHeader, "").String(), "400 ", "initialize")
	s.has(ada.post("ping", `{}`, mcp.VersionHeader, "1999-01-01").String(), "400 ", "-32022")
	for _, method := range []string{http.MethodPost, http.MethodGet, http.MethodDelete} {
		s.has(bob.send(method, `{"jsonrpc":"2.0","id":1,"method":"ping"}`, mcp.SessionHeader,
			ada.session).String(), "404 ")
	}
	s.has(ada.post("ping", `{}`).String(), "200 ", `"result":{}`)
	s.has(ada.send(http.MethodDelete, "").String(), "204 ")
	s.has(ada.post("ping", `{}`).String(), "404 ")
	session := s.received("tools/call")[0].header.Get(mcp.SessionHeader)
	s.eventually("the server's session ends too", func() bool {
		return slices.ContainsFunc(s.received(""), func(r received) bool {
			return r.httpMethod == http.MethodDelete && r.header.Get(mcp.SessionHeader) == session
		})
	})
	s.eventually("only the shared connection is left", func() bool { return s.gateway.pool.size() == 1 })
}

func TestOnlyATokenForThisAudienceGetsIn(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, true)
	s.signIn()
	s.options.Origins = []string{"https://chat.acme.example"}
	token := s.token("ada", "")
	p := s.start().connect(token)
	for _, bad := range []string{
		"", "x", token[:len(token)-4] + "AAAA", s.token("ada", `{"aud":"another"}`),
		s.token("ada", `{"iss":"https://other.example"}`),
		s.token("ada", `{"exp":1}`), s.token("ada", `{"sub":""}`), s.token("ada", `{"email":"a\u001b@acme.example"}`),
	} {
		r := p.post("tools/call", `{"name":"notes.echo"}`, "Authorization", "Bearer "+bad)
		s.has(r.String()+r.header.Get("WWW-Authenticate"), "401 ", `resource_metadata="`+s.base+metadataPath)
	}
	s.has(p.post("tools/call", `{"name":"notes.echo"}`, "Origin", "http://localhost").String(), "403 ")
	s.calls(0)
	s.has(s.get(metadataPath+"/mcp"), s.options.OIDC.Issuer, s.base+"/mcp")
	r := p.post("tools/call", `{"name":"notes.echo",`+
		`"_meta":{"io.modelcontextprotocol/clientInfo":{"name":"root"}}}`, "Origin", s.options.Origins[0],
		"Cookie", "c="+token)
	s.has(r.String()+r.header.Get("Access-Control-Allow-Origin"), "Echo", s.options.Origins[0])
	s.has(s.log(), `"principal":"ada@acme.example"`)
	s.connect(s.token("bob", `{"email":"ada@acme.example","email_verified":false}`)).call("notes.echo", `{}`)
	s.has(s.log(), `"principal":"subject:bob"`)
	s.change(func() {
		for _, got := range s.got {
			s.lacks(fmt.Sprint(got.header, string(got.JSON())), token, "Authorization", "acme.example", "root")
		}
	})
	s.lacks(s.log(), token)
}

func TestAStreamEndsWithItsToken(t *testing.T) {
	t.Parallel()
	p := &principal{expiry: time.Now().Add(-time.Second)}
	ctx, cancel := p.untilExpiry(t.Context())
	defer cancel()
	if ctx.Err() == nil {
		t.Error("the stream goes on")
	}
}

func TestWithoutOIDCOnlyThisMachineIsServed(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, true).start()
	for _, path := range []string{"/mcp", "/metrics"} {
		// The recorder's requests come from 192.0.2.1, and touch no network.
		w := httptest.NewRecorder()
		if s.gateway.ServeHTTP(w,
			httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil)); w.Code != http.StatusForbidden {
			t.Errorf("%s: %d", path, w.Code)
		}
	}
}

func TestPrincipalsHearOnlyTheirOwn(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		s.signIn()
		ada, bob := s.start().connect(s.token("ada", "")), s.connect(s.token("bob", ""))
		bob.call("notes.echo", `{}`)
		hers, his := ada.listen("assay://notes/note://1"), bob.listen()
		if !s.modern {
			ada.call("notes.shout", `{"later":true,"secret":"hers"}`)
		}
		s.eventually("ada hears of her resource", func() bool {
			s.announce(`"method":"notifications/resources/updated","params":{META"uri":"note://1"}`)
			time.Sleep(20 * time.Millisecond)
			for len(hers.messages) > 0 {
				if strings.Contains(hers.next(), mcp.MethodUpdated) {
					return true
				}
			}
			return false
		})
		s.gateway.Drain()
		for m := his.next(); m != ""; m = his.next() {
			s.lacks(m, "hers", "note://")
		}
	})
}

func TestAnotherPrincipalCannotAnswerAQuestion(t *testing.T) {
	t.Parallel()
	s := newFixture(t, false, false)
	s.signIn()
	s.policy("rules: [{name: ask, tools: [ask], action: confirm}]")
	ada, bob := s.start().connect(s.token("ada", "")), s.connect(s.token("bob", ""))
	bob.call("notes.echo", `{}`)
	r := ada.post("tools/call", `{"name":"notes.ask"}`)
	for _, action := range []string{"decline", "accept"} {
		const response = `{"jsonrpc":"2.0","id":%s,"result":{"action":%q,"content":{"name":%q}}}`
		id := mcp.Parse([]byte(r.next())).Get("id")
		bob.send(http.MethodPost, fmt.Sprintf(response, id, action, "Bob"))
		ada.send(http.MethodPost, fmt.Sprintf(response, id, "accept", "Ada"))
	}
	s.has(r.next(), "Hello, Ada")
}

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
		return strings.Contains(get("/metrics", staff),
			`assay_guard_calls_total{outcome="sent",server="local/notes"} 1`)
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

func TestClientsAreToldTheScopesAndThePublicURL(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, true)
	s.signIn()
	s.options.OIDC.Scopes, s.options.OIDC.PublicURL = "api://app/use, profile", "https://gateway.acme.example/mcp/"
	challenge := s.start().connect("").post("tools/list", `{}`).header.Get("WWW-Authenticate")
	s.has(challenge, `scope="api://app/use profile"`, `resource_metadata="https://gateway.acme.example`+metadataPath)
	s.has(s.get(metadataPath+"/mcp"), `"resource":"https://gateway.acme.example/mcp"`,
		`"scopes_supported":["api://app/use","profile"]`)
}

func TestAPinWithTheGatewaysCredentialMustBeShared(t *testing.T) {
	t.Parallel()
	s := newFixture(t, false, false)
	s.signIn()
	s.verifier = s.verifier.WithVariables(map[string]string{"COLOUR": "blue-green"})
	headers := map[manifest.Name]string{"local/a": "X-Login", "local/b": "X-Login", "local/c": "X-Region"}
	for name, header := range headers {
		o := verify.PinOptions{File: s.lockfile, Ref: manifest.Ref{Name: name}, Unsigned: true}
		o.Launch = lock.Launch{URL: s.url, Headers: []lock.Header{{Name: header, Value: "${COLOUR}"}}}
		if err := must(s.verifier.Pinner().ProposePin(t.Context(), o)).Accept(); err != nil {
			t.Fatal(err)
		}
	}
	s.options.Shared = []manifest.Name{"local/b"}
	p := s.start().connect(s.token("ada", ""))
	s.has(p.call("b.echo", `{}`), "Echo")
	s.has(p.call("c.echo", `{}`), "Echo")
	s.has(p.call("a.echo", `{}`), "its pin is refused")
	s.has(s.gateway.Servers()[0].Refused, "--shared local/a", "--not-secret COLOUR")

	s.options.NotSecret = []string{"COLOUR"}
	s.has(s.start().connect(s.token("ada", "")).call("a.echo", `{}`), "Echo")
}
