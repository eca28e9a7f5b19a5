package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// TestREADME runs the README's commands as they are printed, but with a free port for 8080.
// The real npx finds the package in node_modules, so it downloads nothing.
func TestREADME(t *testing.T) {
	t.Parallel()
	bash, server := rig.Tool(t, "bash"), rig.NPM(t, "mcp-server-filesystem")
	rig.Tool(t, "npx")
	u := rig.NewUser(t)
	u.Env = append(u.Env, filesystemStandIn(t).Env()...)
	if err := os.Symlink(filepath.Dir(filepath.Dir(server)), filepath.Join(u.Dir, "node_modules")); err != nil {
		t.Fatal(err)
	}
	r := rig.Restart(t, filepath.Join(u.Dir, "registry"))
	local := strings.NewReplacer("http://127.0.0.1:8080", r.URL)
	var printed string
	for _, block := range shellBlocks(t, "README.md") {
		if !strings.HasPrefix(block, "go ") {
			printed += u.Exits(0, bash, "-ec", local.Replace(block)).Stdout
		}
	}
	contains(t, printed, "ok   local/files@0.0.0 (unsigned)", "ok   com.acme/files@2026.8.31 (code locked)")
}

func TestClientLinksNoServerCode(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Dir = rig.Root()
	deps := u.Exits(0, "go", "list", "-deps", "./verify/...").Stdout
	contains(t, deps, "sigstore-go")
	for _, server := range []string{"labstack/echo", "jackc/pgx"} {
		if strings.Contains(deps, server) {
			t.Errorf("verify links %s", server)
		}
	}
}

func TestProgramLinksNoMCPSDK(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Dir = rig.Root()
	deps := u.Exits(0, "go", "list", "-deps", "./cmd/assay").Stdout
	contains(t, deps, "verify/mcp")
	if strings.Contains(deps, "go-sdk/mcp\n") {
		t.Error("assay links the mcp package of go-sdk")
	}
}
