package gateway

import (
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
	s := &fixture{TB: t, stateless: statelessClient, verifier: must(verify.New(verify.Options{Home: t.TempDir()})), lockfile: filepath.Join(t.TempDir(), lock.FileName)}
	s.upstream = s.pin("local/notes", statelessServer)
	return s
}

func (s *fixture) pin(name manifest.Name, modern bool, dynamic ...manifest.Kind) *upstream {
	u := newUpstream(s, modern)
	o := verify.PinOptions{File: s.lockfile, Ref: manifest.Ref{Name: name}, Unsigned: true}
	o.Launch.URL, o.Capture.Dynamic = u.url, dynamic
	if err := must(s.verifier.ProposePin(s.Context(), o)).Accept(); err != nil {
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
	claims := mcp.Parse(fmt.Appendf(nil, `{"iss":%q,"aud":"the-gateway","sub":%q,"email":"%[2]s@acme.example","email_verified":true,"exp":%d}`,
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
