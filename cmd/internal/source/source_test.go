package source

import (
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The attestation is the real one of npm's sigstore@2.0.0, which comes with the sigstore-go module.
func TestAttestationsOfBothRegistriesVerify(t *testing.T) {
	module := must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/sigstore/sigstore-go").Output())
	read := func(name string) []byte {
		return must(os.ReadFile(filepath.Join(strings.TrimSpace(string(module)), "pkg/testing/data", name)))
	}
	original := read("bundles/sigstore.js@2.0.0-provenance.sigstore.json")
	roots := func() (*signing.Root, error) { return signing.ParseRoot(read("trusted-roots/public-good.json")) }
	subject := must(hex.DecodeString("46d4e2f74c4877316640000a6fdf8a8b59f1e0847667973e9859f774dd31b8f1" +
		"e0937813b777fb66a2ac67d50540fe34640966eee9fc2ccca387082b4c85cd3c"))

	var parts struct {
		VerificationMaterial struct {
			X509CertificateChain struct{ Certificates []struct{ RawBytes string } }
			TlogEntries          jsontext.Value
		}
		DSSEEnvelope struct {
			Payload    string
			Signatures []struct{ Sig string }
		}
	}
	must(0, json.Unmarshal(original, &parts, json.MatchCaseInsensitiveNames(true)))
	material, envelope := parts.VerificationMaterial, parts.DSSEEnvelope
	python := fmt.Appendf(nil, `{"version":1,"attestation_bundles":[{"attestations":[{"version":1,
		"verification_material":{"certificate":%q,"transparency_entries":%s},
		"envelope":{"statement":%q,"signature":%q}}]}]}`, material.X509CertificateChain.Certificates[0].RawBytes,
		material.TlogEntries, envelope.Payload, envelope.Signatures[0].Sig)
	npm := fmt.Appendf(nil, `{"attestations":[{"predicateType":"publish","bundle":{}},
		{"predicateType":"https://slsa.dev/provenance/v1","bundle":%s}]}`, original)

	for name, data := range map[string][]byte{"npm": must(npmProvenance(npm)), "PyPI": must(pythonProvenance(python))} {
		bundle := must(signing.ParseBundle(data))
		build, err := bundle.VerifyProvenance("sha512", subject, roots)
		if err != nil || build.Repository != "https://github.com/sigstore/sigstore-js" ||
			!strings.Contains(build.Workflow, ".github/workflows/release.yml") {
			t.Errorf("%s: got %+v and %v", name, build, err)
		}
		if _, err := bundle.VerifyProvenance("sha512", make([]byte, 64), roots); err == nil ||
			!strings.Contains(err.Error(), "digest") {
			t.Errorf("%s: for another archive, got %v", name, err)
		}
	}
}

func TestOnlyALockedWheelIsChosen(t *testing.T) {
	pylock := []byte(`[[packages]]
wheels = [
  { url = "https://index.example/n-1-cp312-cp312-macosx_11_0_x86_64.whl", hashes = { sha256 = "a" } },
  { url = "https://index.example/n-1-cp312-cp312-manylinux1_x86_64.whl", hashes = { sha256 = "b" } },
  { url = "https://index.example/n-1-py3-none-any.whl", hashes = { sha256 = "c" } },
]`)
	all := []manifest.Hash{"sha256:a", "sha256:b", "sha256:c"}
	for i, want := range []string{"macosx", "manylinux", "none-any"} {
		if got := must(chooseWheel(pylock, all[:i+1])); !strings.Contains(got.Path, want) {
			t.Errorf("got %s, want the wheel for %s", got, want)
		}
	}
	if got, err := chooseWheel(pylock, []manifest.Hash{"sha256:d"}); err == nil {
		t.Errorf("got %s, which is not locked", got)
	}
}
