// Package keyless signs against real Fulcio, timestamp authority and Rekor v2, which test/sigstore builds.
//
// They make DNS queries and bind metrics on every interface, so the test runs itself again in
// network and mount namespaces that have only a loopback interface and a resolver on it.
package keyless

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

const insideVariable = "KEYLESS_TEST_INSIDE"

func TestMain(m *testing.M) {
	if os.Getenv(insideVariable) == "" {
		os.Exit(m.Run())
	}
	os.Exit(rig.Main(m))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// isolated reports whether this is the run inside the namespaces. If not, it has made that run.
func isolated(t *testing.T) bool {
	if os.Getenv(insideVariable) != "" {
		for _, link := range must(net.Interfaces()) {
			if link.Flags&net.FlagUp != 0 && link.Flags&net.FlagLoopback == 0 {
				t.Fatalf("the interface %s is up, so this is no namespace of the test's own", link.Name)
			}
		}
		return true
	}
	for _, name := range []string{
		"fulcio", "timestamp-server", "rekor-posix", "cosign", "unshare", "ip", "script", "chromium",
	} {
		rig.Tool(t, name)
	}
	if out, err := exec.Command("unshare", "-nm", "true").CombinedOutput(); err != nil {
		if os.Getenv("CI") != "true" {
			t.Skipf("this user cannot make namespaces: %s", out)
		}
		t.Fatalf("%s%v", out, err)
	}
	resolver := filepath.Join(t.TempDir(), "resolv.conf")
	must(0, os.WriteFile(resolver, []byte("nameserver 127.0.0.1\n"), 0o644))
	const enter = `mount --bind "$1" /etc/resolv.conf && ip link set lo up && shift && exec "$@"`
	cmd := exec.Command("unshare", "-nm", "sh", "-c", enter, "sh", resolver, must(os.Executable()), "-test.v",
		"-test.timeout=8m", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), insideVariable+"=1")
	out, err := cmd.CombinedOutput()
	if t.Logf("%s", out); err != nil {
		t.Fatal(err)
	}
	return false
}
