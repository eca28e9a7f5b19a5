package signing

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sigstore/sigstore/pkg/cryptoutils"

	"github.com/assay-mcp/assay/signing/manifest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestBundleRefusals(t *testing.T) {
	key, other := must(GenerateKey()), must(GenerateKey())
	data := []byte("the manifest")
	digest := manifest.Sum(data)
	if err := must(ParseBundle(must(key.Sign(data)))).Verify(key.Identity(), digest, nil); err != nil {
		t.Fatal(err)
	}
	statement := fmt.Appendf(
		nil,
		`{"_type":"https://in-toto.io/Statement/v1","subject":[{"name":"x","digest":{"sha256":%q}}],`+
			`"predicateType":"https://example.com/malware","predicate":{}}`,
		digest.Hex(),
	)
	for name, c := range map[string]struct {
		bundle []byte
		want   string
	}{
		"another key": {must(other.Sign(data)), "another identity"},
		"another key under our hint": {
			bytes.Replace(must(other.Sign(data)), keypair{other}.GetHint(), keypair{key}.GetHint(), 1),
			"does not match",
		},
		"other bytes":                   {must(key.Sign([]byte("another manifest"))), "does not match"},
		"an attestation about the file": {must(key.Attest(statement)), "an attestation"},
		"an empty object":               {[]byte(`{}`), "not a Sigstore bundle"},
		"no content": {
			[]byte(`{"mediaType":"application/vnd.dev.sigstore.bundle.v0.3+json"}`), "not a Sigstore bundle",
		},
		"too large (CVE-2024-45395)": {bytes.Repeat([]byte(" "), MaxBundleBytes+1), "limit"},
	} {
		bundle, err := ParseBundle(c.bundle)
		if err == nil {
			err = bundle.Verify(key.Identity(), digest, nil)
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestZeroIdentityVerifiesNothing(t *testing.T) {
	bundle := must(ParseBundle(must(must(GenerateKey()).Sign(nil))))
	if err := bundle.Verify(Identity{}, manifest.Sum(nil), nil); !errors.Is(err, errNotP256) {
		t.Errorf("got %v", err)
	}
}

func TestEnvelopeIsBoundToItsType(t *testing.T) {
	key := must(GenerateKey())
	sealed := must(key.Seal("type/a", []byte("payload")))
	if got := must(key.Identity().Open("type/a", sealed)); string(got) != "payload" {
		t.Errorf("got %q", got)
	}
	if _, err := key.Identity().Open("type/b",
		bytes.Replace(sealed, []byte("type/a"), []byte("type/b"), 1)); err == nil ||
		!strings.Contains(err.Error(), "does not match") {
		t.Errorf("got %v", err)
	}
}

func TestKeyFiles(t *testing.T) {
	key := must(GenerateKey())
	encrypted := must(key.Encrypt(nil))
	crlf := bytes.ReplaceAll(encrypted, []byte("\n"), []byte("\r\n"))
	if got := must(ParseKey(crlf, nil)); got.Identity() != key.Identity() {
		t.Error("the key has changed")
	}
	if _, err := ParseKey(encrypted, []byte("guess")); !errors.Is(err, ErrWrongPassword) {
		t.Errorf("got %v", err)
	}
	p384 := must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))
	if _, err := ParseKey(must(cryptoutils.MarshalPrivateKeyToPEM(p384)), nil); !errors.Is(err, errNotP256) {
		t.Errorf("got %v", err)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestKMS(t *testing.T) {
	// Listing the folder makes "go test" drop its cached result when the plugin changes.
	must(os.ReadDir("testdata/sigstore-kms-test"))
	dir := t.TempDir()
	if out, err := exec.Command(
		"go",
		"build",
		"-o",
		dir+string(filepath.Separator),
		"./testdata/sigstore-kms-test",
	).CombinedOutput(); err != nil {
		t.Fatalf("%s%v", out, err)
	}
	t.Setenv("PATH", dir)
	file := filepath.Join(dir, "key")
	ref, hold := "test://"+file, func(content []byte) { must(0, os.WriteFile(file, content, 0o600)) }

	local := must(GenerateKey())
	hold(must(local.PKCS8()))
	opening, cancel := context.WithCancel(t.Context())
	key := must(OpenKMS(opening, ref))
	cancel()
	data := []byte("the manifest")
	must(0, must(ParseBundle(must(key.Sign(data)))).Verify(local.Identity(), manifest.Sum(data), nil))
	must(local.Identity().Open("type/a", must(key.Seal("type/a", data))))
	if _, err := key.PKCS8(); !errors.Is(err, errInKMS) {
		t.Errorf("got %v", err)
	}

	for content, want := range map[string]string{
		string(must(must(GenerateKey()).PKCS8())): "did not sign with key",
		"refuse": "permission denied",
		"empty":  "incomplete",
	} {
		hold([]byte(content))
		_, err := key.Sign(data)
		fails(t, err, want)
	}

	hold(must(cryptoutils.MarshalPrivateKeyToPEM(must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)))))
	for ref, want := range map[string]string{
		ref: "not an ECDSA P-256 key", "absent://key": "sigstore-kms-absent is not on PATH",
		"a/../b://key": "not a KMS reference", "key.pem": "not a KMS reference",
	} {
		_, err := OpenKMS(t.Context(), ref)
		fails(t, err, want)
	}

	hold([]byte("hang"))
	_, err := openKMS(t.Context(), ref, 100*time.Millisecond)
	fails(t, err, "no answer within")
}
