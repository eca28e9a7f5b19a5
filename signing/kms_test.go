package signing

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sigstore/sigstore/pkg/cryptoutils"

	"github.com/assay-mcp/assay/signing/manifest"
)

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
	if out, err := exec.Command("go", "build", "-o", dir+string(filepath.Separator), "./testdata/sigstore-kms-test").CombinedOutput(); err != nil {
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
		ref: "not an ECDSA P-256 key", "absent://key": "sigstore-kms-absent is not on PATH", "a/../b://key": "not a KMS reference", "key.pem": "not a KMS reference",
	} {
		_, err := OpenKMS(t.Context(), ref)
		fails(t, err, want)
	}

	hold([]byte("hang"))
	_, err := openKMS(t.Context(), ref, 100*time.Millisecond)
	fails(t, err, "no answer within")
}
