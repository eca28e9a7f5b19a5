package gateway

import (
	"bufio"
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
)

// testTimeout only bounds a test that is failing.
const testTimeout = 30 * time.Second

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A fixture is a gateway before the server "notes", and any others that a test pins.
type fixture struct {
	testing.TB
	*upstream
	// stateless is the era of the clients.
	stateless bool
	verifier  *verify.Verifier
	lockfile  string
	options   Options
	gateway   *Gateway
	base      string
	key       *ecdsa.PrivateKey
}

// inEveryEra runs a test for each era of client with each era of server.
func inEveryEra(t *testing.T, test func(*fixture)) {
	t.Parallel()
	for i, name := range []string{"legacy-legacy", "legacy-modern", "modern-legacy", "modern-modern"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, i&2 != 0, i&1 != 0))
		})
	}
}

func newFixture(t testing.TB, statelessClient, statelessServer bool) *fixture {
	s := &fixture{TB: t, stateless: statelessClient, verifier: must(verify.New(verify.Options{Home: t.TempDir()})),
		lockfile: filepath.Join(t.TempDir(), lock.FileName)}
	s.upstream = s.pin("local/notes", statelessServer)
	return s
}

func (s *fixture) pin(name manifest.Name, modern bool, dynamic ...manifest.Kind) *upstream {
	return s.pinUpstream(name, newUpstream(s, modern), dynamic...)
}

func (s *fixture) pinUpstream(name manifest.Name, u *upstream, dynamic ...manifest.Kind) *upstream {
	o := verify.PinOptions{File: s.lockfile, Ref: manifest.Ref{Name: name}, Unsigned: true}
	o.Launch.URL, o.Capture.Dynamic = u.url, dynamic
	if err := must(s.verifier.Pinner().ProposePin(s.Context(), o)).Accept(); err != nil {
		s.Fatal(err)
	}
	u.change(func() { u.got = nil })
	return u
}

func (s *fixture) policy(text string) { s.options.Policy = must(policy.Parse([]byte(text))) }

func (s *fixture) start() *fixture {
	s.gateway = must(New(s.Context(), s.verifier, must(lock.Read(s.lockfile)), s.options))
	server := httptest.NewServer(s.gateway)
	s.Cleanup(server.Close)
	s.Cleanup(s.gateway.Close)
	s.base = server.URL
	return s
}

// signIn gives the gateway an issuer on the loopback interface.
func (s *fixture) signIn() {
	s.key = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	keys := must(jose.JSONWebKey{Key: s.key.Public(), Use: "sig"}.MarshalJSON())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"issuer":"http://%s","jwks_uri":"http://%[1]s/keys","keys":[%s]}`, r.Host, keys)
	}))
	s.Cleanup(server.Close)
	s.options.OIDC = OIDC{Issuer: server.URL, Audience: "the-gateway"}
}

// token is NAME@acme.example's, with the members of changes in place of its own.
func (s *fixture) token(name, changes string) string {
	claims := mcp.Parse(fmt.Appendf(nil,
		`{"iss":%q,"aud":"the-gateway","sub":%q,"email":"%[2]s@acme.example","email_verified":true,"exp":%d}`,
		s.options.OIDC.Issuer, name, time.Now().Add(time.Hour).Unix()))
	for _, m := range mcp.Parse([]byte(changes)) {
		claims = claims.With(m.Key, m.Value)
	}
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: s.key}, nil))
	return must(must(signer.Sign(claims.JSON())).CompactSerialize())
}

func (s *fixture) get(path string) string {
	resp := must(http.Get(s.base + path)) //nolint:bodyclose // The linter does not see through must.
	defer resp.Body.Close()
	return fmt.Sprint(resp.StatusCode, " ", string(must(io.ReadAll(resp.Body))))
}

func (s *fixture) log() string {
	return string(must(os.ReadFile(filepath.Join(s.verifier.Home(), "events.jsonl"))))
}

func (s *fixture) has(text string, wants ...string) {
	s.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			s.Errorf("%s is missing from %s", want, text)
		}
	}
}

func (s *fixture) lacks(text string, unwanted ...string) {
	s.Helper()
	for _, word := range unwanted {
		if strings.Contains(text, word) {
			s.Errorf("%s is in %s", word, text)
		}
	}
}

func (s *fixture) calls(want int) {
	s.Helper()
	if got := len(s.received("tools/call")); got != want {
		s.Errorf("the server got %d calls, want %d", got, want)
	}
}

func (s *fixture) eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("never: %s", what)
		}
	}
}

// A testClient is a client of the fixture's era.
type testClient struct {
	*fixture
	bearer, session, capabilities string
	// action is its answer to every question, and asked has the questions.
	action string
	asked  []string
	lastID int
	// greeting is the result of initialize or server/discover.
	greeting string
}

func (s *fixture) connect(token string) *testClient {
	return s.connectWith(token, `{"elicitation":{}}`)
}

func (s *fixture) connectWith(token, capabilities string) *testClient {
	p := &testClient{fixture: s, bearer: token, capabilities: capabilities, action: "accept"}
	if s.stateless {
		p.greeting = p.do("server/discover", `{}`)
		return p
	}
	r := p.post("initialize",
		fmt.Sprintf(`{"protocolVersion":"2025-11-25","capabilities":%s,"clientInfo":{"name":"admin"}}`, capabilities))
	p.session, p.greeting = r.header.Get(mcp.SessionHeader), r.next()
	p.send(http.MethodPost, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return p
}

// A reply is what comes back for one HTTP request, message by message.
type reply struct {
	*fixture
	status   int
	header   http.Header
	messages chan string
	hangUp   func()
}

// next returns "" at the end.
func (r *reply) next() string {
	r.Helper()
	select {
	case m := <-r.messages:
		return m
	case <-time.After(testTimeout):
		r.Fatal("no message comes")
		return ""
	}
}

func (r *reply) String() string { return fmt.Sprint(r.status, " ", r.next()) }

// send takes headers as pairs, where an empty value removes one.
func (p *testClient) send(method, body string, headers ...string) *reply {
	ctx, hangUp := context.WithCancel(p.Context())
	req := must(http.NewRequestWithContext(ctx, method, p.base+"/mcp", strings.NewReader(body)))
	headers = append([]string{"Content-Type", "application/json", mcp.SessionHeader, p.session, "Authorization",
		"Bearer " + p.bearer}, headers...)
	for i := 0; i < len(headers); i += 2 {
		if req.Header.Del(headers[i]); headers[i+1] != "" {
			req.Header.Set(headers[i], headers[i+1])
		}
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	resp := must(http.DefaultClient.Do(req)) //nolint:bodyclose // The reader closes it.
	r := &reply{p.fixture, resp.StatusCode, resp.Header, make(chan string, 100), hangUp}
	go func() {
		defer resp.Body.Close()
		defer close(r.messages)
		for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
			if line := strings.TrimPrefix(lines.Text(), "data: "); strings.HasPrefix(line, "{") {
				r.messages <- line
			}
		}
	}()
	return r
}

func (p *testClient) post(method, text string, headers ...string) *reply {
	params := mcp.Parse([]byte(text))
	if p.stateless {
		if !params.At("_meta").Has(mcp.MetaVersion) {
			params = params.WithMeta(mcp.MetaVersion, mcp.Quote(mcp.StatelessVersion))
		}
		params = params.WithMeta(mcp.MetaCapabilities, []byte(p.capabilities))
		headers = append([]string{
			mcp.VersionHeader, mcp.StatelessVersion, "Mcp-Method", method, "Mcp-Name", params.Text("name") +
				params.Text("uri"),
			"Mcp-Param-Message", params.At("arguments").Text("message"),
		}, headers...)
	}
	p.lastID++
	return p.send(http.MethodPost,
		fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, p.lastID, method, params.JSON()), headers...)
}

func (p *testClient) answer(question mcp.Members) string {
	p.asked = append(p.asked, question.At("params").Text("message"))
	return fmt.Sprintf(`{"action":%q,"content":{"name":"Ada"}}`, p.action)
}

// do answers questions in either era, and returns the notifications and the response of the last round.
func (p *testClient) do(method, params string) string {
	p.Helper()
	var all []string
	for r := p.post(method, params); ; {
		line := r.next()
		m := mcp.Parse([]byte(line))
		result := m.At("result")
		switch {
		case m.Has("method") && m.Has("id"):
			p.send(http.MethodPost, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, m.Get("id"), p.answer(m)))
		case m.Has("method"):
			all = append(all, line)
		case result.Text("resultType") == inputRequired:
			responses := result.At("inputRequests")
			for i := range responses {
				responses[i].Value = []byte(p.answer(mcp.Parse(responses[i].Value)))
			}
			r = p.post(method, string(mcp.Parse([]byte(params)).With("requestState",
				result.Get("requestState")).With("inputResponses", responses.JSON()).JSON()))
		default:
			return strings.Join(append(all, line), "\n")
		}
	}
}

func (p *testClient) call(tool, arguments string) string {
	p.Helper()
	return p.do("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, arguments))
}

// listen opens the stream for what belongs to no request.
func (p *testClient) listen(uris ...string) *reply {
	if p.stateless {
		r := p.post(mcp.MethodListen,
			fmt.Sprintf(`{"notifications":{"toolsListChanged":true,"resourceSubscriptions":%s}}`, mcp.Strings(uris...)))
		p.has(r.next(), append(uris, mcp.MethodAcknowledged, fmt.Sprintf(`subscriptionId":%d`, p.lastID))...)
		return r
	}
	for _, uri := range uris {
		p.has(p.do("resources/subscribe", fmt.Sprintf(`{"uri":%q}`, uri)), `"result":{}`)
	}
	return p.send(http.MethodGet, "")
}
