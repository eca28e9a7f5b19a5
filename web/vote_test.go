package web

import (
	"testing"

	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/model"
)

func TestConsoleVoteEndsWithItsTokenAndNotItsSession(t *testing.T) {
	s := newSiteWith(t, registry.Options{Approvers: 2})
	_, base := s.serve(Options{})
	notes, unused := s.pending("com.acme/notes@1.0.0", "Search."), s.token(model.Reviewer)
	b := s.visit(base, model.Reviewer)
	page := b.get(address("/review", notes.Ref))
	b.post("/review/approve", form(
		"name", page.field("name"), "version", page.field("version"),
		"shown", page.field("shown"), "digest", page.field("digest"),
	)).is(303)
	b.post("/sign-out", form()).is(303)
	must(s.registry.RevokeToken(t.Context(), unused.ID))
	reader := s.visit(base, model.Reader)
	reader.get(address("/release", notes.Ref)).is(200, "Approvals so far: 1 of 2")

	for _, token := range must(s.registry.Tokens(t.Context())) {
		if token.Role == model.Reviewer {
			must(s.registry.RevokeToken(t.Context(), token.ID))
		}
	}
	s.token(model.Reviewer)
	reader.get(address("/release", notes.Ref)).is(200, "Approvals so far: 0 of 2")
}
