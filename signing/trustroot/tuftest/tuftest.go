// Package tuftest runs a TUF repository for tests. It is not supported API.
package tuftest

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/sigstore/sigstore/pkg/signature"
	"github.com/theupdateframework/go-tuf/v2/metadata"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A Repository is a TUF repository on the loopback interface, with one key for every role.
type Repository struct {
	Server *httptest.Server
	// FirstRoot is the root.json that a client starts from.
	FirstRoot []byte
	// Key signs whatever is published next.
	Key ed25519.PrivateKey

	version, rootVersion int64

	// mu guards files and requests.
	mu       sync.Mutex
	files    map[string][]byte
	requests int
}

// New starts a repository that has only a root, for the length of a test.
func New(t testing.TB) *Repository {
	r := &Repository{files: map[string][]byte{}}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.requests++
		if data, ok := r.files[request.URL.Path[1:]]; ok {
			_, _ = w.Write(data)
		} else {
			http.NotFound(w, request)
		}
	}))
	t.Cleanup(r.Server.Close)
	r.FirstRoot = r.Rotate()
	return r
}

// Serve adds or replaces files.
func (r *Repository) Serve(files map[string][]byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.Copy(r.files, files)
}

// Remove stops serving a file.
func (r *Repository) Remove(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.files, name)
}

// Requests returns how many requests have arrived.
func (r *Repository) Requests() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.requests
}

func signed[T metadata.Roles](m *metadata.Metadata[T], keys ...ed25519.PrivateKey) []byte {
	for _, key := range keys {
		if key != nil {
			must(m.Sign(must(signature.LoadSigner(key, crypto.Hash(0)))))
		}
	}
	return must(m.ToBytes(false))
}

func newKey() ed25519.PrivateKey {
	_, key, err := ed25519.GenerateKey(rand.Reader)
	return must(key, err)
}

var nextYear = time.Now().AddDate(1, 0, 0)

// Rotate publishes a root with a new key, which the old one has signed too.
func (r *Repository) Rotate() []byte {
	old, root := r.Key, metadata.Root(nextYear)
	r.Key, r.rootVersion = newKey(), r.rootVersion+1
	root.Signed.Version = r.rootVersion
	for _, role := range metadata.TOP_LEVEL_ROLE_NAMES {
		must(0, root.Signed.AddKey(must(metadata.KeyFromPublicKey(r.Key.Public())), role))
	}
	data := signed(root, old, r.Key)
	r.Serve(map[string][]byte{fmt.Sprintf("%d.root.json", r.rootVersion): data})
	return data
}

// Publish returns the files of a new version, whose signing configuration is this text.
func (r *Repository) Publish(config string, expires time.Time) map[string][]byte {
	r.version++
	targets, snapshot, timestamp := metadata.Targets(nextYear), metadata.Snapshot(nextYear), metadata.Timestamp(expires)
	files := map[string][]byte{}
	contents := map[string][]byte{"trusted_root.json": TrustedRoot(), "signing_config.v0.2.json": []byte(config)}
	for name, data := range contents {
		target := must(metadata.TargetFile().FromBytes(name, data, "sha256"))
		targets.Signed.Targets[name], files["targets/"+target.Hashes["sha256"].String()+"."+name] = target, data
	}
	targets.Signed.Version, snapshot.Signed.Version, timestamp.Signed.Version = r.version, r.version, r.version
	snapshot.Signed.Meta["targets.json"] = metadata.MetaFile(r.version)
	timestamp.Signed.Meta["snapshot.json"] = metadata.MetaFile(r.version)
	files[fmt.Sprintf("%d.targets.json", r.version)] = signed(targets, r.Key)
	files[fmt.Sprintf("%d.snapshot.json", r.version)] = signed(snapshot, r.Key)
	files["timestamp.json"] = signed(timestamp, r.Key)
	r.Serve(files)
	return files
}

// TrustedRoot returns a trusted_root.json with a new certificate authority.
func TrustedRoot() []byte {
	key, template := newKey(), &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: nextYear}
	der := base64.StdEncoding.EncodeToString(
		must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)),
	)
	return fmt.Appendf(
		nil,
		`{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
			"certificateAuthorities": %[1]s, "timestampAuthorities": %[1]s}`,
		fmt.Sprintf(`[{"certChain": {"certificates": [{"rawBytes": %q}]}}]`, der),
	)
}
