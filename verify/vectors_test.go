package verify

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify/lock"
)

// The vectors are in the first formats, which every later version must open.
func TestVectors(t *testing.T) {
	path := func(name string) string { return filepath.Join("..", "docs", "vectors", name) }
	f := newFake(t)
	f.anchor = must(ledger.ParseAnchor(must(os.ReadFile(path("trust.json")))))
	f.trust()
	f.lie = func(w http.ResponseWriter, r *http.Request) bool {
		http.ServeFile(w, r, path(map[string]string{"trust": "trust.json", "status": "update-7.json", "proof": "proof-3.json"}[filepath.Base(r.URL.Path)]))
		return true
	}
	v := f.verifier()
	v.now = func() time.Time { return time.Date(2026, 12, 25, 10, 52, 0, 0, time.UTC) }
	expect(t, v, must(lock.Read(path("mcp-tools.lock")))[0], pass, "")
	v.options.Offline = true
	expect(t, v, must(lock.Read(path("revoked.lock")))[0], Revoked, "built from the wrong branch")
}
