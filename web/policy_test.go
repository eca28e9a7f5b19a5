package web

import (
	"fmt"
	"testing"

	"github.com/assay-mcp/assay/registry/model"
)

func TestPolicyPageShowsEachVersionAsText(t *testing.T) {
	s := newSite(t)
	c, base := s.serve(Options{})
	b := s.visit(base, model.Reader)
	b.get("/policy").is(200, "has no policy")
	apply := func(text string) model.PolicyChange {
		return must(c.registry.Org.Apply(t.Context(), "token:ada", model.PolicyRequest{Text: text, Reason: "<b>why"}))
	}
	first := apply("checkIn: true # <script>\n")
	second := apply("checkIn: false\n")
	b.get("/policy").is(200, second.Digest, "token:ada",
		"<ins>+checkIn: false</ins>", "<del>-checkIn: true").lacks("<b>")
	b.get(fmt.Sprint("/policy?entry=", first.Entry)).is(200, first.Digest, "an earlier version").lacks("# <script>")
	b.get("/policy?entry=999").is(404)
}
