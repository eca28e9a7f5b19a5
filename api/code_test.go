package api

import (
	"archive/zip"
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
)

// publishLocked makes every call that concerns locked code.
func publishLocked(t *testing.T, c client.Client, key *signing.Key) {
	ctx := t.Context()
	for _, version := range []string{"1.0.0", "1.0.1"} {
		var wheel bytes.Buffer
		w := zip.NewWriter(&wheel)
		must(must(w.Create("mail.py")).Write([]byte(version)))
		must(0, w.Close())
		hashes := []manifest.Hash{manifest.Hash(manifest.Sum(wheel.Bytes()).String())}
		m := must(manifest.Build(manifest.Contents{
			Server: fmt.Appendf(nil, `{"name":"com.acme/mail","version":%[1]q,"packages":[{"registryType":"pypi",
				"identifier":"mail","version":%[1]q,"transport":{"type":"stdio"}}]}`, version),
			Code: &manifest.Code{
				Ecosystem: manifest.PyPI, Name: "mail", Version: version, Entry: "mail", Python: ">=3.11",
				Packages: []manifest.CodePackage{{Name: "mail", Version: version, Hashes: hashes}},
			},
		}, manifest.Limits{}))
		push := model.Push{Manifest: m.Bytes(), Bundle: must(key.Sign(m.Bytes())), Archive: make([]byte, 1<<20)}
		if _, err := c.Publish(ctx, push); err == nil || !strings.Contains(err.Error(), "does not have the hash") {
			t.Errorf("for another archive than the locked one, got %v", err)
		}
		push.Archive = wheel.Bytes()
		must(c.Publish(ctx, push))
		if files := must(c.Review(ctx, m.Ref())).Code.Changes.Files; len(files) != 1 {
			t.Errorf("got the files %+v", files)
		}
		if !bytes.Equal(must(c.Archive(ctx, m.Ref())), push.Archive) {
			t.Error("the registry gives another archive back")
		}
		anonymous, wanted := c, model.PackageQuery{Ecosystem: manifest.PyPI, Name: "Mail", Version: version}
		anonymous.Token = ""
		if len(must(c.Uses(ctx, wanted))) != 1 || len(must(anonymous.Uses(ctx, wanted))) != 0 {
			t.Error("a pending release must be found with a token, and only with one")
		}
		must(c.Approve(ctx, model.ApprovalRequest{Ref: m.Ref()}))
	}
}
