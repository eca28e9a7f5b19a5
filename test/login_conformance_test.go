package test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// The protocol's own suite plays the server and the issuer, on loopback, and judges the client.
func TestLoginConforms(t *testing.T) {
	t.Parallel()
	suite := rig.NPM(t, "conformance")
	if exec.Command("node", "-e", "process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)").Run() != nil {
		rig.Tool(t, "Node 22")
	}
	client := "node '" + filepath.Join(rig.Root(), "test", "npm", "login.mjs") + "'"
	// These cover what the mock of the other tests does not.
	for _, scenario := range []string{
		"metadata-default", "metadata-var2", "token-endpoint-auth-post", "offline-access-scope",
		"authorization-server-migration",
	} {
		t.Run(scenario, func(t *testing.T) {
			out := rig.NewUser(t).Exits(0, suite, "client", "--timeout", "180000", "--command", client, "--scenario",
				"auth/"+scenario)
			contains(t, out.Stdout+out.Stderr, " 0 failed, 0 warnings")
		})
	}
}
