package web

import (
	"net/http"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func TestFleetAndRequestPages(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	_, base := s.serve(Options{})
	b := s.visit(base, model.Reviewer)
	b.get("/fleet").is(http.StatusOK, "No machine has checked in")

	const markup, escaped = "<script>x</script>", "&lt;script&gt;x"
	must(s.registry.Org.Apply(ctx, "test", model.PolicyRequest{Text: "checkIn: true\n"}))
	first, second := s.approve(s.pending("com.acme/notes@1", "One.")), s.approve(s.pending("com.acme/notes@2", "Two."))
	for i, server := range []checkin.Server{
		{Release: first, State: checkin.OK},
		{Release: second, State: checkin.OK},
		{Release: first, State: "blocked", Changes: []checkin.Change{{Kind: "tool", Name: markup}}},
	} {
		server.Present = true
		r := checkin.Verified{Device: manifest.Digest{byte(i)}}
		r.User, r.Workload, r.Servers = markup, "shop/agent", []checkin.Server{server}
		if err := s.registry.Fleet.CheckIn(ctx, r, ""); err != nil {
			t.Fatal(err)
		}
	}
	b.get("/fleet").is(http.StatusOK, escaped, "shop/agent", "unverified", "2 machines, 1 refusing",
		`<rect width="100.00%"`, `<rect width="50.00%"`).lacks(markup)
	b.get("/fleet").is(http.StatusOK, `>2</a> <span class="tag label"><bdi>not locked`, "runs unconfined")
	// A release that is not the registry's gets no label of one that is.
	unsigned := checkin.Server{Release: first, State: checkin.OK, Present: true}
	unsigned.Name = "local/notes"
	r := checkin.Verified{Device: first.Digest, Report: checkin.Report{Servers: []checkin.Server{unsigned}}}
	if err := s.registry.Fleet.CheckIn(ctx, r, ""); err != nil {
		t.Fatal(err)
	}
	b.get(address("/fleet", unsigned.Ref)).is(http.StatusOK, "unknown code").lacks("runs unconfined")
	b.get(address("/fleet", second.Ref)).is(http.StatusOK).lacks(">blocked<")
	b.get("/queue").is(http.StatusOK, "Changes that guards have seen", escaped)
	b.get(address("/release", first.Ref)).is(http.StatusOK, ">2 machines<", "Changes that guards have seen")
	s.visit(base, "").get(address("/release", first.Ref)).is(http.StatusOK).lacks("2 machines")

	revocation := model.Decision{Ref: second.Ref, Reason: "a leak"}
	must(s.registry.Reviews.Decide(ctx, "test", ledger.ReleaseRevoke, revocation))
	b.get(address("/fleet", second.Ref)).is(http.StatusOK, ">revoked<", "revoked, but has not heard").lacks(">ok<")
	must(s.registry.Org.Apply(ctx, "test", model.PolicyRequest{Text: "checkIn: false\n"}))
	b.get(address("/release", first.Ref)).is(http.StatusOK, "not known who runs it now")

	request := must(s.registry.Requests.Add(ctx, model.NewRequest{Name: markup, Reason: markup}, ""))
	b.get("/requests").is(http.StatusOK, escaped, "Decline").lacks(markup)
	b.post("/requests/answer", form("id", request.ID, "state", "open", "reason", "x")).is(http.StatusBadRequest)
	long := strings.Repeat("长", 400)
	b.post("/requests/answer", form("id", request.ID, "state", "declined", "reason", long)).
		is(http.StatusBadRequest, `value="`+long+`" aria-invalid`, "limit of 1000 bytes")
	b.get("/fleet?name=notes").is(http.StatusBadRequest, `value="notes" aria-invalid`).lacks("shop/agent")
	b.get("/fleet?version=1").is(http.StatusBadRequest, `id="problem-name"`, `name="version" value="1"`)
	b.post("/requests/answer", form("id", request.ID, "state", "declined", "reason", "too new")).is(http.StatusSeeOther)
	b.get("/requests").is(http.StatusOK, ">declined<", "too new")
}
