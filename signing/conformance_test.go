package signing

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	conformanceSubject = "https://github.com/sigstore-conformance/extremely-dangerous-public-oidc-beacon" +
		"/.github/workflows/extremely-dangerous-oidc-beacon.yml@refs/heads/main"
	conformanceIssuer = "https://token.actions.githubusercontent.com"
)

// verifyCase takes one case the way that a publisher's bundle goes.
func verifyCase(dir string) error {
	file := func(name string, otherwise []byte) []byte {
		if data, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
			return data
		}
		return otherwise
	}
	id := Identity{
		Issuer:  strings.TrimSpace(string(file("issuer", []byte(conformanceIssuer)))),
		Subject: strings.TrimSpace(string(file("identity", []byte(conformanceSubject)))),
	}
	bundle, err := ParseBundle(must(os.ReadFile(filepath.Join(dir, "bundle.sigstore.json"))))
	if key := file("key.pub", nil); key != nil && err == nil {
		id, err = ParsePublicKey(key)
	}
	if err != nil {
		return err
	}
	bundle.anyContent = true
	return bundle.Verify(id, manifest.Sum(file("artifact", file("../a.txt", nil))), func() (*Root, error) {
		return ParseRoot(file("trusted_root.json", file("../public-good.trusted_root.json", nil)))
	})
}

func TestSigstoreConformance(t *testing.T) {
	cases := must(
		filepath.Glob(filepath.Join("..", "..", "shared", "sigstore-conformance", "*", "bundle.sigstore.json")),
	)
	if len(cases) == 0 && os.Getenv("CI") != "true" {
		t.Skip("the conformance cases are not beside the repository")
	}
	if len(cases) != 70 {
		t.Fatalf("%d cases, want 70", len(cases))
	}
	for _, bundle := range cases {
		dir := filepath.Dir(bundle)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			err := verifyCase(dir)
			name, refused := strings.CutSuffix(filepath.Base(dir), "_fail")
			switch want := conformanceRefusals[name]; {
			case !refused && err != nil:
				t.Error(err)
			case refused && want == "":
				t.Errorf("no reason is listed; got %v", err)
			case refused:
				fails(t, err, want)
			}
		})
	}
}

// conformanceRefusals has the first fault that is found. A few cases have one beside the fault in their name.
var conformanceRefusals = map[string]string{
	"bundle-empty-certificate-chain":                       "missing required checkpoint",
	"bundle-from-wrong-instance":                           "not enough verified log entries",
	"bundle-invalid-base64-signature":                      "invalid value for bytes field",
	"bundle-malformed-json":                                "not JSON",
	"bundle-negative-log-index":                            "nil value in transaction log entry",
	"bundle-unknown-version":                               "unsupported media type",
	"bundle-with-root-cert":                                "missing required checkpoint",
	"checkpoint-bad-keyhint":                               "signature on checkpoint did not verify",
	"checkpoint-wrong-roothash":                            "does not match signed tree head",
	"dsse-invalid-sig":                                     "log signature does not match",
	"dsse-mismatch-envelope":                               "log signature does not match",
	"dsse-mismatch-sig":                                    "log signature does not match",
	"inclusion-proof-corrupted-hash":                       "calculated root",
	"incorrect-public-key":                                 "entry body is not a recognizable",
	"integrated-time-in-future":                            "integrated time outside certificate validity",
	"intoto-expired-certificate":                           "integrated time outside certificate validity",
	"intoto-log-entry-mismatch":                            "entry body is not a recognizable",
	"intoto-missing-inclusion-proof":                       "inclusion proof missing in bundle",
	"intoto-set-outside-signing-cert-validity":             "integrated time outside certificate validity",
	"intoto-tsa-timestamp-outside-cert-validity":           "leaf certificate",
	"invalid-checkpoint-signature":                         "signature on checkpoint did not verify",
	"invalid-ct-key":                                       "0 SCT entries",
	"invalid-inclusion-proof":                              "missing required checkpoint",
	"managed-key-no-key":                                   "another identity",
	"managed-key-wrong-key":                                "not a PEM public key",
	"message-digest-mismatch":                              "does not match artifact",
	"rekor2-checkpoint-missing-log-signature":              "malformed note",
	"rekor2-checkpoint-missing-origin":                     "invalid signature for key",
	"rekor2-checkpoint-missing-root-hash":                  "invalid signature for key",
	"rekor2-checkpoint-missing-size":                       "invalid signature for key",
	"rekor2-checkpoint-no-matching-signature":              "no verifiable signatures",
	"rekor2-dsse-invalid-sig":                              "calculated root",
	"rekor2-dsse-mismatch-envelope":                        "calculated root",
	"rekor2-dsse-mismatch-sig":                             "calculated root",
	"rekor2-no-inclusion-proof":                            "inclusion proof missing in bundle",
	"rekor2-no-timestamp":                                  "timestamps: threshold not met",
	"rekor2-timestamp-outside-trust-root-tsa-validity":     "after the validity period",
	"rekor2-timestamp-outside-tsa-cert-validity":           "outside of certificate validity",
	"rekor2-timestamp-payload-mismatch":                    "hashed messages don't match",
	"rekor2-timestamp-untrusted-tsa-with-embedded-cert":    "does not match the provided TSA",
	"rekor2-timestamp-untrusted-tsa-without-embedded-cert": "No certificate for signer",
	"rekor2-timestamp-with-incorrect-time":                 "invalid value for bytes field",
	"set-invalid-signature":                                "not enough verified log entries",
	"signature-mismatch":                                   "log signature does not match",
	"trust-root-tlog-missing-validity-start":               "validity period start",
	"wrong-hashedrekord-artifact":                          "log signature does not match",
	"wrong-hashedrekord-cert-and-sig":                      "log signature does not match",
	"wrong-hashedrekord-entry":                             "log signature does not match",
	"wrong-material":                                       "artifact does not match digest",
}
