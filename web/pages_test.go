package web

import (
	"fmt"
	"testing"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func TestWhatThePagesSay(t *testing.T) {
	s := newSite(t)
	_, base := s.serve(Options{})
	b := s.visit(base, model.Reader)

	ci := signing.Identity{Issuer: "https://ci.example", Repository: "https://git.example/acme/notes", Workflow: "<release>.yml"}
	must(s.registry.AddPublisher(t.Context(), "test", model.Grant{Signer: ledger.Signer{Publisher: "acme", Identity: ci}}))
	for _, path := range []string{"/publishers", "/publisher?id=acme", "/ledger"} {
		b.get(path).is(200, ci.Issuer, ci.Repository, "&lt;release&gt;.yml", ci.Fingerprint().String())
	}

	s.approve(s.pending("com.acme/notes@0.0.68", "Search the notes."))
	next := s.pending("com.acme/notes@1.64.0", "Search the mail.")
	b.get(address("/review", next.Ref)).is(200, "2 changed", "The scanner found nothing", "<del>0.0.68</del><ins>1.64.0</ins>", "Search the <del>notes</del>").lacks("are dynamic")

	data := fmt.Appendf(nil, `{"mediaType":%q,"server":{"name":"com.acme/files","version":"1"},"greetings":[],"tools":[],"prompts":[],"resources":[],"resourceTemplates":[],"dynamic":["resources"]}`, manifest.MediaType)
	must(s.registry.Submit(t.Context(), model.Push{Manifest: data, Bundle: must(s.key.Sign(data))}))
	b.get("/review?name=com.acme/files&version=1").is(200, "resources are dynamic").lacks("tag changed")
}
