package test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	ociregistry "github.com/google/go-containerregistry/pkg/registry"

	"github.com/assay-mcp/assay/test/internal/rig"
)

const approvalType = "https://github.com/assay-mcp/assay/approval/v1"

// cosignVerifies says whether unmodified cosign finds the registry's approval on a reference.
func cosignVerifies(u *rig.User, r *rig.Registry, reference string) bool {
	u.T.Helper()
	u.Write("root.json", `{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}`)
	flags := []string{
		"--key",
		filepath.Join(r.Data, "registry.pub"),
		"--trusted-root",
		"root.json",
		"--insecure-ignore-tlog",
		reference,
	}
	signature := u.Try(rig.Tool(u.T, "cosign"), append([]string{"verify"}, flags...)...)
	return signature.Status == 0 &&
		u.Try("cosign", append([]string{"verify-attestation", "--type", approvalType}, flags...)...).Status == 0
}

func TestOCIToolsAgainstTheRegistry(t *testing.T) {
	t.Parallel()
	oras, crane := rig.Tool(t, "oras"), rig.Tool(t, "crane")
	r := rig.NewRegistry(t, "--private")
	u := rig.NewAdmin(t, r)
	u.Env = append(u.Env, "HOME="+t.TempDir())
	host := strings.TrimPrefix(r.URL, "http://")
	u.Write("tools.json", `[{"name":"search"}]`)
	u.Release("com.acme/_odd", "1.0.0+build", "--from", "tools.json")
	u.Release("com.acme/Notes", "1.0.0", "--from", "tools.json")
	u.Release("com.acme/Notes", "1.1.0", "--from", "tools.json")
	signed := u.Read("manifest.json")
	u.Assay("capture", "--name", "com.acme/Notes", "--version", "0.1.0", "--from", "tools.json", "-o", "pending.json")
	u.Assay("publish", "pending.json", "--key", "acme.key")

	notes := host + "/com.acme/notes"
	contains(t, u.Exits(1, crane, "ls", notes).Stderr, "UNAUTHORIZED")
	u.Exits(0, crane, "auth", "login", host, "-u", "anyone", "-p", r.Token)
	if got := u.Exits(0, crane, "ls", notes).Stdout; got != "1.0.0\n1.1.0\n" {
		t.Errorf("the tags are %q", got)
	}
	contains(t, ask(t, r, http.MethodGet, "/v2/com.acme/notes/referrers/sha256:zz", nil), "400 ", "DIGEST_INVALID")
	u.Exits(0, oras, "pull", "--plain-http", "-o", "pulled", notes+":1.1.0")
	if u.Read("pulled/manifest.json") != signed {
		t.Error("oras has pulled other bytes")
	}
	contains(t, u.Exits(0, oras, "discover", "--plain-http", notes+":1.1.0").Stdout,
		"application/vnd.dev.sigstore.bundle.v0.3+json")
	escaped := fmt.Sprintf("%s/assay/escaped/%x:_%x", host, sha256.Sum256([]byte("com.acme/_odd")),
		sha256.Sum256([]byte("1.0.0+build")))
	for _, reference := range []string{notes + ":1.1.0", escaped} {
		if !cosignVerifies(u, r, reference) {
			t.Errorf("cosign refuses %s", reference)
		}
	}

	// What is pending or withdrawn is not there, by tag or by digest, and nothing can be pushed.
	byDigest := notes + "@" + strings.TrimSpace(u.Exits(0, crane, "digest", notes+":1.1.0").Stdout)
	u.Assay("revoke", "com.acme/notes@1.1.0", "--reason", "drill")
	for _, gone := range []string{notes + ":0.1.0", notes + ":1.1.0", byDigest} {
		contains(t, u.Exits(1, crane, "manifest", gone).Stderr, "MANIFEST_UNKNOWN")
	}
	contains(t, u.Exits(1, crane, "blob", notes+"@"+digest([]byte(u.Read("pending.json")))).Stderr, "BLOB_UNKNOWN")
	contains(t, u.Exits(1, crane, "tag", notes+":1.0.0", "latest").Stderr, "UNSUPPORTED")
}

func TestApprovalFollowsTheReleaseInAnOutsideRegistry(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) string{
		"without a referrers API, and without deleting": func(t *testing.T) string {
			return rig.DockerRegistry(t).Address
		},
		"with both": func(t *testing.T) string {
			quiet := ociregistry.Logger(log.New(io.Discard, "", 0))
			s := httptest.NewServer(ociregistry.New(ociregistry.WithReferrersSupport(true), quiet))
			t.Cleanup(s.Close)
			return s.Listener.Addr().String()
		},
	} {
		t.Run(name, func(t *testing.T) {
			host := start(t)
			r := rig.NewRegistry(t, "--oci-repository", host+"/mcp")
			u := rig.NewAdmin(t, r)
			u.Env = append(u.Env, "HOME="+t.TempDir())
			u.Write("tools.json", `[{"name":"search"}]`)
			u.Release("com.acme/notes", "1.0.0", "--from", "tools.json")
			u.Assay("pin", "com.acme/notes", "--yes")
			reference := host + "/mcp/com.acme/notes:1.0.0"
			for _, step := range []struct {
				command  string
				attached bool
			}{{"reinstate", true}, {"quarantine", false}, {"reinstate", true}, {"revoke", false}} {
				u.Assay(step.command, "com.acme/notes", "--reason", "drill")
				awaitOutbox(t, r)
				if cosignVerifies(u, r, reference) != step.attached {
					t.Errorf("after %s, cosign does not say %v", step.command, step.attached)
				}
			}
			u.Assay("audit")
			if _, err := os.Stat(filepath.Join(r.Data, "oci")); err == nil {
				t.Error("blobs are in the data folder too")
			}
		})
	}
}

func awaitOutbox(t *testing.T, r *rig.Registry) {
	t.Helper()
	rig.Eventually(t, "the outbox is empty",
		func() bool { return strings.Contains(fetch(t, r.URL+"/metrics"), `assay_queue_length{queue="jobs"} 0`) })
}

func TestWithdrawalsHoldInAnOutsideRegistry(t *testing.T) {
	t.Parallel()
	host := rig.DockerRegistry(t, "REGISTRY_STORAGE_DELETE_ENABLED=true").Address
	storage := []string{"--oci-repository", host + "/mcp"}
	r := rig.NewRegistry(t, storage...)
	u := rig.NewAdmin(t, r)
	u.Env = append(u.Env, "HOME="+t.TempDir(), "ASSAY_OCI_REPOSITORY="+storage[1])
	u.Write("tools.json", `[{"name":"search"}]`)
	u.Release("com.acme/damaged", "1", "--from", "tools.json")
	blob := digest([]byte(u.Read("manifest.json")))
	u.Release("com.acme/revoked", "1", "--from", "tools.json")
	u.Assay("capture", "--name", "com.acme/pending", "--version", "1", "--from", "tools.json", "-o", "pending.json")
	u.Assay("publish", "pending.json", "--key", "acme.key")
	u.Assay("backup", "whole.tar", "--data", r.Data)
	u.Assay("review", "approve", "com.acme/pending@1")
	awaitOutbox(t, r)
	attached := func(when string, want map[string]bool) {
		t.Helper()
		awaitOutbox(t, r)
		for name, want := range want {
			if cosignVerifies(u, r, host+"/mcp/com.acme/"+name+":1") != want {
				t.Errorf("%s, cosign does not say %v of %s", when, want, name)
			}
		}
	}

	u.Exits(0, rig.Tool(t, "oras"), "blob", "delete", "--plain-http", "--force", host+"/mcp/assay/blobs/sha256@"+blob)
	u.Assay("revoke", "com.acme/damaged", "--reason", "drill")
	u.Assay("revoke", "com.acme/revoked", "--reason", "drill")
	attached("with a blob gone", map[string]bool{"damaged": false, "pending": true})

	r.Stop()
	data := t.TempDir()
	u.Assay("restore", "whole.tar", "--data", data)
	u.Assay("recover", "--new-epoch", "--data", data)
	r = rig.Restart(t, data, storage...)
	attached("when a revocation and an approval are lost", map[string]bool{"revoked": false, "pending": false})
}

func fetch(t *testing.T, url string) string {
	t.Helper()
	resp, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}

// ask sends a request as the admin, and returns the answer's status and body.
func ask(t *testing.T, r *rig.Registry, method, path string, body []byte) string {
	req := must(http.NewRequestWithContext(t.Context(), method, r.URL+path, bytes.NewReader(body)))
	req.Header.Set("Authorization", "Bearer "+r.Token)
	resp, err := (&http.Client{Timeout: 3 * time.Minute}).Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	answer, _ := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d %s", resp.StatusCode, answer)
}
