package test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// An oauthServer is an MCP server and its authorization server, both with TLS on loopback. The
// issuer is strict: it checks PKCE and the resource, and ends a login whose refresh token comes twice.
type oauthServer struct {
	url, issuer string

	mu sync.Mutex
	// resource and metadata are the two documents, and answer is added to the redirect.
	resource, metadata map[string]any
	answer             url.Values
	// routes replace the site's own.
	routes map[string]http.HandlerFunc
	// secret is what the client "by-hand" must show, and scope what a request needs.
	secret, scope string
	life          int
	// noResource makes the issuer refuse the parameter "resource", as Entra ID does.
	noResource bool

	codes           map[string]url.Values
	access, refresh map[string]string
	calls           map[string]int
	strayTokens     int
}

func newOAuthServer(t *testing.T, u *rig.User) *oauthServer {
	s := &oauthServer{
		routes:  map[string]http.HandlerFunc{},
		scope:   "read",
		life:    3600,
		codes:   map[string]url.Values{},
		access:  map[string]string{},
		refresh: map[string]string{},
		calls:   map[string]int{},
	}
	notes := mcp.NewServer(&mcp.Implementation{Name: "notes", Version: "1"}, nil)
	mcp.AddTool(
		notes,
		&mcp.Tool{Name: "count", Description: "Count the notes."},
		func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{}, nil, nil
		},
	)
	serve := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return notes },
		&mcp.StreamableHTTPOptions{Stateless: true})
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.admit(w, r) {
			serve.ServeHTTP(w, r)
		}
	})
	server, issuer := httptest.NewTLSServer(handler), httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	t.Cleanup(issuer.Close)
	s.url, s.issuer = server.URL+"/mcp", issuer.URL+"/tenant"
	s.answer = url.Values{"iss": {s.issuer}}
	s.resource = map[string]any{
		"resource":              s.url,
		"authorization_servers": []string{s.issuer},
		"scopes_supported":      []string{"read", "admin"},
	}
	s.metadata = map[string]any{
		"issuer":                                         s.issuer,
		"authorization_endpoint":                         issuer.URL + "/authorize",
		"token_endpoint":                                 issuer.URL + "/token",
		"registration_endpoint":                          issuer.URL + "/register",
		"revocation_endpoint":                            issuer.URL + "/revoke",
		"code_challenge_methods_supported":               []string{"S256"},
		"authorization_response_iss_parameter_supported": true,
	}
	u.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	u.Env = append(u.Env, "SSL_CERT_FILE="+u.Dir+"/ca.pem")
	return s
}

func (s *oauthServer) with(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *oauthServer) count(call string) (n int) {
	s.with(func() { n = s.calls[call] })
	return n
}

// admit answers all but a request that the MCP server may see.
func (s *oauthServer) admit(w http.ResponseWriter, r *http.Request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[r.URL.Path]++
	token, bearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if bearer && r.URL.RequestURI() != "/mcp" {
		s.strayTokens++
	}
	if route := s.routes[r.URL.Path]; route != nil {
		route(w, r)
		return false
	}
	switch r.URL.Path {
	case "/mcp", "/other":
		granted, known := s.access[token]
		if strings.Contains(granted, s.scope) {
			return true
		}
		status, why := http.StatusUnauthorized, "invalid_token"
		if known {
			status, why = http.StatusForbidden, "insufficient_scope"
		}
		w.Header().Set("WWW-Authenticate",
			fmt.Sprintf(`Bearer error=%q, scope=%q, resource_metadata="https://%s/about"`, why, s.scope, r.Host))
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":null,"error":{"code":-32001,"message":"no good: %s"}}`, token)
	case "/about", "/.well-known/oauth-protected-resource":
		_ = json.NewEncoder(w).Encode(s.resource)
	case "/tenant/.well-known/openid-configuration":
		_ = json.NewEncoder(w).Encode(s.metadata)
	case "/register":
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, `{"client_id":"dynamic"}`)
	case "/authorize":
		asked, code := r.URL.Query(), rand.Text()
		s.codes[code] = asked
		back := url.Values{"code": {code}, "state": asked["state"]}
		maps.Copy(back, s.answer)
		http.Redirect(w, r, asked.Get("redirect_uri")+"?"+back.Encode(), http.StatusFound)
	case "/token":
		s.grant(w, r)
	case "/revoke":
		delete(s.access, r.FormValue("token"))
		delete(s.refresh, r.FormValue("token"))
	default:
		http.NotFound(w, r)
	}
	return false
}

func (s *oauthServer) grant(w http.ResponseWriter, r *http.Request) {
	s.calls[r.FormValue("grant_type")]++
	resource := s.url
	if s.noResource {
		resource = ""
		if r.Form.Has("resource") {
			http.Error(w, `{"error":"invalid_request","error_description":"AADSTS9010010: no"}`, http.StatusBadRequest)
			return
		}
	}
	scope, ok := s.refresh[r.FormValue("refresh_token")]
	if ok {
		// Long enough for the other processes to want a renewal too.
		time.Sleep(100 * time.Millisecond)
	} else if asked := s.codes[r.FormValue("code")]; asked != nil {
		scope = asked.Get("scope")
		ok = oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) == asked.Get("code_challenge") &&
			asked.Get("resource") == resource &&
			asked.Get("redirect_uri") == r.FormValue("redirect_uri") &&
			asked.Get("client_id") == r.FormValue("client_id")
	}
	delete(s.refresh, r.FormValue("refresh_token"))
	delete(s.codes, r.FormValue("code"))
	if _, secret, _ := r.BasicAuth(); !ok || r.FormValue("resource") != resource ||
		r.FormValue("client_id") == "by-hand" && secret != s.secret {
		clear(s.access)
		clear(s.refresh)
		http.Error(w, `{"error":"invalid_grant"}`, http.StatusBadRequest)
		return
	}
	access, refresh := "access-"+rand.Text(), "refresh-"+rand.Text()
	s.access[access], s.refresh[refresh] = scope, scope
	fmt.Fprintf(w, `{"access_token":%q,"token_type":"bearer","refresh_token":%q,"expires_in":%d}`, access, refresh,
		s.life)
}
