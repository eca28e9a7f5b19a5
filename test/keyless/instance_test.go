package keyless

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// An instance is a private Sigstore. Its ports are fixed, since the network is the test's alone.
type instance struct {
	people, github, gitlab *issuer
	// root and config are the paths of its trusted root and signing configuration.
	root, config string
	// calls counts the requests that a signer has made of it.
	calls atomic.Int64
}

// The templates are those of the public instance, as far as an identity depends on them.
const fulcioConfig = `oidc-issuers:
  %[1]q: {issuer-url: %[1]q, client-id: sigstore, type: email}
  %[2]q: {issuer-url: %[2]q, client-id: sigstore, type: ci-provider, ci-provider: github}
  %[3]q: {issuer-url: %[3]q, client-id: sigstore, type: ci-provider, ci-provider: gitlab}
ci-issuer-metadata:
  github:
    subject-alternative-name-template: "https://github.com/{{ .job_workflow_ref }}"
    extension-templates: {source-repository-uri: "https://github.com/{{ .repository }}", source-repository-ref: ref}
  gitlab:
    subject-alternative-name-template: "https://{{ .ci_config_ref_uri }}"
    extension-templates:
      source-repository-uri: "https://gitlab.com/{{ .project_path }}"
      source-repository-ref: "refs/tags/{{ .ref }}"
`

const (
	always      = `"validFor": {"start": "2020-01-01T00:00:00Z"}`
	trustedRoot = `{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
		"certificateAuthorities": [{"certChain": %s, ` + always + `}],
		"timestampAuthorities": [{"certChain": %s, ` + always + `}],
		"tlogs": [{"baseUrl": "http://rekor.test", "hashAlgorithm": "SHA2_256", "logId": {"keyId": %q},
			"publicKey": {"rawBytes": %q, "keyDetails": "PKIX_ED25519", ` + always + `}}]}`
	service       = `[{"url": %q, "majorApiVersion": %d, "operator": "test", ` + always + `}]`
	signingConfig = `{"mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json",
		"caUrls": ` + service + `, "oidcUrls": ` + service + `,
		"tsaUrls": ` + service + `, "rekorTlogUrls": ` + service + `,
		"tsaConfig": {"selector": "ANY"}, "rekorTlogConfig": {"selector": "ANY"}}`
)

func newInstance(t *testing.T) *instance {
	dir, s := t.TempDir(), &instance{people: newIssuer(t), github: newIssuer(t), gitlab: newIssuer(t)}
	write := func(name string, data []byte) string {
		return must(filepath.Join(dir, name), os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	public, private, err := ed25519.GenerateKey(rand.Reader)
	write(
		"ed25519.key",
		pem.EncodeToMemory(
			&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(must(private, err)))},
		),
	)
	write("fulcio.yaml", fmt.Appendf(nil, fulcioConfig, s.people.url, s.github.url, s.gitlab.url))
	ca := start(
		t,
		dir,
		"http://127.0.0.1:5555/api/v1/rootCert",
		"fulcio serve --ca ephemeralca --ct-log-url= --config-path fulcio.yaml "+
			"--host 127.0.0.1 --port 5555 --grpc-host 127.0.0.1 --grpc-port 5554 --metrics-port 2113",
	)
	tsa := start(t, dir, "http://127.0.0.1:3004/api/v1/timestamp/certchain",
		"timestamp-server serve --timestamp-signer memory --disable-ntp-monitoring --host 127.0.0.1 --port 3004")
	start(
		t,
		dir,
		"http://127.0.0.1:3000/healthz",
		"rekor-posix serve --storage-dir log --signer-filepath ed25519.key --hostname rekor.test --http-port 3000 "+
			"--grpc-port 3001 --http-metrics-port 2114 --checkpoint-interval 200ms --batch-max-age 20ms",
	)

	// This is the id of an Ed25519 key in a signed note.
	logID, encode := sha256.Sum256(slices.Concat([]byte("rekor.test\n\x01"), public)), base64.StdEncoding.EncodeToString
	s.root = write(
		"root.json",
		fmt.Appendf(nil, trustedRoot, chain(ca), chain(tsa), encode(logID[:]),
			encode(must(x509.MarshalPKIXPublicKey(public)))),
	)
	s.config = write("config.json", fmt.Appendf(nil, signingConfig,
		s.counted(t, "5555"), 1, s.people.url, 1, s.counted(t, "3004")+"/api/v1/timestamp", 1, s.counted(t, "3000"), 2))
	return s
}

func (s *instance) counted(t *testing.T, port string) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "127.0.0.1:" + port})
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.calls.Add(1)
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(web.Close)
	return web.URL
}

// start runs a server for the rest of the test, and returns its first good answer at an address.
func start(t *testing.T, dir, address, command string) []byte {
	words := strings.Fields(command)
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	var log strings.Builder
	cmd.Dir, cmd.Stderr = dir, &log
	must(0, cmd.Start())
	ended := make(chan error, 1)
	go func() {
		ended <- cmd.Wait()
		close(ended)
	}()
	t.Cleanup(func() { <-ended })
	for {
		if answer, err := http.Get(address); err == nil {
			body, err := io.ReadAll(answer.Body)
			if answer.Body.Close(); err == nil && answer.StatusCode == http.StatusOK {
				return body
			}
		}
		select {
		case err := <-ended:
			t.Fatalf("%s: %v\n%s", words[0], err, &log)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func chain(text []byte) string {
	var certificates []string
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		certificates = append(certificates,
			fmt.Sprintf(`{"rawBytes": %q}`, base64.StdEncoding.EncodeToString(block.Bytes)))
	}
	return `{"certificates": [` + strings.Join(certificates, ",") + `]}`
}
