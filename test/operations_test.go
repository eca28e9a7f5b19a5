package test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

func TestTLSMetricsAndLog(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	u := rig.NewUser(t)
	u.Exits(
		0,
		rig.Tool(t, "openssl"),
		strings.Fields(`req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test
		-addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt`)...)
	r := rig.NewRegistry(t, "--tls-cert", filepath.Join(u.Dir, "tls.crt"), "--tls-key", filepath.Join(u.Dir, "tls.key"),
		"--log-format", "json", "--trusted-proxy", "127.0.0.1", "--rate-burst", "1", "--rate-per-second", "1")
	u.Use(r)
	contains(t, u.Exits(3, "assay", "review", "list").Stderr, "certificate")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(u.Read("tls.crt")))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	defer client.CloseIdleConnections()
	call := func(method, path, forwardedFor string) (int, string) {
		req, _ := http.NewRequest(method, r.URL+path, strings.NewReader("{}"))
		req.Header = http.Header{
			"X-Forwarded-For": {forwardedFor},
			"X-Request-Id":    {"from-the-proxy"},
			"Authorization":   {"Bearer " + r.Token},
		}
		resp, err := client.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return resp.StatusCode, string(body)
	}

	// Each client behind the proxy has a rate of its own, and what a client adds to the header is not believed.
	for _, client := range []string{"192.0.2.1", "192.0.2.1, 192.0.2.2"} {
		if status, body := call("POST", "/api/v1/releases", client); status != http.StatusForbidden {
			t.Errorf("%s: got %d %s", client, status, body)
		}
	}
	_, metrics := call("GET", "/metrics", "")
	contains(t, metrics, `assay_refusals_total{code="bad-signature"} 2`,
		`assay_http_request_duration_seconds_count{route="/api/v1/releases",status="403"} 2`, "assay_up 1",
		"assay_ledger_entries 1", "assay_status_age_seconds ", `assay_queue_length{queue="releases"} 0`)
	log := r.Log()
	if contains(
		t,
		log,
		`"id":"from-the-proxy","client":"192.0.2.2","method":"POST",`+
			`"route":"/api/v1/releases","status":403,"code":"bad-signature"`,
	); strings.Contains(
		log,
		r.Token,
	) {
		t.Error("the log has a token")
	}
}

func TestShutdownDrains(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	r := rig.NewRegistry(t, "--drain-timeout", "5m")
	address, body := strings.TrimPrefix(r.URL, "http://"), `{"name":"late","role":"reader","seconds":60}`
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprintf(
		conn,
		"POST /api/v1/tokens HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer %s\r\n"+
			"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n",
		r.Token,
		len(body),
	)
	answer := bufio.NewReader(conn)
	if line, err := answer.ReadString('\n'); err != nil || !strings.Contains(line, "100") {
		t.Fatalf("got %q, %v", line, err)
	}
	var stopping sync.WaitGroup
	stopping.Go(r.Stop)
	defer stopping.Wait()
	rig.Eventually(t, "the registry takes no more connections", func() bool {
		other, err := net.Dial("tcp", address)
		return err != nil || other.Close() != nil
	})
	fmt.Fprint(conn, body)
	rest, _ := io.ReadAll(answer)
	contains(t, string(rest), "200 OK", `"name":"late"`)
}

func TestFullDisk(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	// The small disk is mounted in a namespace of this test's own.
	unshare := rig.Tool(t, "unshare")
	u := rig.NewUser(t)
	if u.Try(unshare, "--map-root-user", "--mount", "true").Status != 0 {
		rig.Missing(t, "the right to make a namespace")
	}
	_, url := rig.Postgres(t, "assay", "secret")
	address := rig.FreeAddress(t)
	u.Env = append(
		u.Env,
		"PGPASSWORD=secret",
		"ASSAY_DATABASE_URL="+url,
		"ASSAY_LISTEN="+address,
		"ASSAY_REGISTRY=http://"+address,
	)
	u.Write("tools.json", `[{"name":"search"}]`)
	if err := rig.WriteKey(filepath.Join(u.Dir, "acme")); err != nil {
		t.Fatal(err)
	}
	out := u.Exits(0, unshare, "--map-root-user", "--mount", "bash", "-ec", `
		mkdir -p data/oci; mount -t tmpfs -o size=256k tmpfs data/oci
		mkfifo up; assay serve --data data >up & trap "kill $!; wait" EXIT; exec 3<up; read <&3
		export ASSAY_TOKEN=$(cat data/admin.token)
		assay publisher add acme --key acme.pub --namespace com.acme
		for v in 1 2; do assay capture --name com.acme/notes --version $v --from tools.json -o $v.json; done
		assay publish 1.json --key acme.key
		cat /dev/zero >data/oci/filler || true
		assay publish 2.json --key acme.key || echo "publish exits $?"
		assay review approve com.acme/notes@1 || echo "approve exits $?"
		assay revoke com.acme/notes@1 --reason 'a withdrawal needs no blob'
		rm data/oci/filler
		assay publish 2.json --key acme.key
		assay audit
		mkdir small; mount -t tmpfs -o size=4k tmpfs small
		assay backup small/full.tar --data data || echo "backup exits $?"
		assay backup small/ledger.tar --ledger-only || echo "ledger-only exits $?"`)
	contains(t, out.Stdout, "publish exits 3", "approve exits 3", "is revoked", "ok: ", "backup exits 3",
		"ledger-only exits 3")
	contains(t, out.Stderr, "cannot write small/full.tar: no space left",
		"cannot write small/ledger.tar: no space left")
	if strings.Count(out.Stderr, "assay: the registry's disk is full") != 2 {
		t.Errorf("got %s", out.Stderr)
	}
}

func TestKeyInAKMS(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	u := rig.NewUser(t)
	u.Exits(0, "go", "build", "-C", rig.Root(), "-o", rig.Bin, "./signing/testdata/sigstore-kms-test")
	for _, key := range []string{"first", "second"} {
		if err := rig.WriteKey(filepath.Join(u.Dir, key)); err != nil {
			t.Fatal(err)
		}
	}
	r := rig.NewRegistry(t, "--kms", "test://"+filepath.Join(u.Dir, "first.key"))
	admin := rig.NewAdmin(t, r)
	admin.Write("tools.json", `[{"name":"search"}]`)
	admin.Release("com.acme/notes", "1.0.0", "--from", "tools.json")
	admin.Assay("pin", "com.acme/notes", "--yes")

	// While the KMS refuses, nothing is decided.
	first := u.Read("first.key")
	u.Write("first.key", "refuse")
	admin.Exits(3, "assay", "revoke", "com.acme/notes", "--reason", "drill")
	u.Write("first.key", first)

	contains(
		t,
		admin.Exits(2, "assay", "rotate", "--data", r.Data, "--kms",
			"test://"+filepath.Join(u.Dir, "first.key")).Stderr,
		"has used that key before",
	)
	r.Stop()
	admin.Assay("rotate", "--data", r.Data, "--kms", "test://"+filepath.Join(u.Dir, "second.key"))
	admin.Use(rig.Restart(t, r.Data))
	admin.Assay("trust", "add", filepath.Join(r.Data, "trust.json"))
	admin.Assay("verify", "--no-connect")
	if data := (&rig.User{T: t, Dir: r.Data}); data.Read("registry.pub") != u.Read("second.pub") ||
		strings.Contains(data.Read("registry.key"), "PRIVATE") {
		t.Error("the registry does not sign with the key in the KMS")
	}
}
