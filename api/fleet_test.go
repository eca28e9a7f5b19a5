package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

func signedCheckIn(key *signing.Key, origin ledger.Origin, sequence int64) checkin.Signed {
	release := ledger.Release{Ref: manifest.Ref{Name: "com.acme/notes", Version: "1"}, Digest: manifest.Sum(nil)}
	return must(checkin.Report{
		Origin: origin, Sequence: sequence, Machine: checkin.Machine{User: "root"},
		Servers: []checkin.Server{{Release: release, State: checkin.OK, Present: true, FirstUsed: time.Now()}},
	}.Sign(key))
}

// callFleetRoutes calls each route of the fleet once, with an admin's client.
func callFleetRoutes(t *testing.T, c client.Client) {
	ctx := t.Context()
	must(c.Org().ApplyPolicy(ctx, model.PolicyRequest{Text: "checkIn: true\n"}))
	signed := signedCheckIn(must(signing.GenerateKey()), must(c.Anchor(ctx)).Origin, 1)
	must(endpoint.Post[health](ctx, c.Endpoint, "/check-ins", signed))
	must(c.Org().Devices(ctx, model.DeviceFilter{}))
	must(c.Org().FleetPolicies(ctx))
	must(c.Org().SeenChanges(ctx, ""))
	must(c.Org().OldClients(ctx))
	id := must(c.Org().AddRequest(ctx, model.NewRequest{Name: "memory", Reason: "notes"})).ID
	must(c.Org().AnswerRequest(ctx, model.RequestAnswer{ID: id, State: model.RequestDeclined, Reason: "use notes"}))
	must(c.Org().Request(ctx, id))
	must(c.Org().Requests(ctx))
}

func TestCheckIns(t *testing.T) {
	p, ctx := newProvider(t), t.Context()
	public := New(p.registry, Options{SignIn: p.settings(), now: func() time.Time { return p.now }})
	key, origin := must(signing.GenerateKey()), p.registry.Anchor().Origin
	send := func(signed checkin.Signed, token string, status int, want string) {
		t.Helper()
		got := try(public, "POST", checkInPath, token, string(must(json.Marshal(signed))))
		if got.Code != status || !strings.Contains(got.Body.String(), want) {
			t.Fatalf("got %d %s, want %d with %q", got.Code, got.Body, status, want)
		}
	}
	send(signedCheckIn(key, origin, 1), "", http.StatusConflict, "checkIn: true")
	must(p.registry.Org.Apply(ctx, "test", model.PolicyRequest{Text: "checkIn: true\n"}))

	noRole := p.token(func(c *personClaims) { c.Email, c.Verified, c.Groups = "ada@acme.example", true, nil })
	expired := p.token(func(c *personClaims) { c.Email, c.Verified, c.Expiry = "eve@acme.example", true, 1 })
	for i, c := range []struct{ token, want string }{
		{"", "root false "},
		{p.tokens[admin], "root false "},
		{noRole, "ada@acme.example true ada@acme.example"},
		{expired, "root false ada@acme.example"},
	} {
		send(signedCheckIn(key, origin, int64(2+i)), c.token, http.StatusOK, "")
		d := must(p.registry.Fleet.Devices(ctx, model.DeviceFilter{}))[0]
		if got := fmt.Sprintf("%s %t %s", d.User, d.Verified, d.SignedInAs); got != c.want {
			t.Errorf("check-in %d gives %q, want %q", i, got, c.want)
		}
	}

	other := signedCheckIn(must(signing.GenerateKey()), origin, 100)
	send(checkin.Signed{Key: key.Identity(), Envelope: other.Envelope}, "", http.StatusBadRequest, "another identity")
	send(checkin.Signed{Envelope: make([]byte, 1<<20)}, "", http.StatusRequestEntityTooLarge, "1 MiB")
	old := signedCheckIn(key, origin, 5)
	for range deviceBurst - 5 {
		send(old, "", http.StatusConflict, "a newer one")
	}
	send(old, "", http.StatusTooManyRequests, "from this device")
	send(other, "", http.StatusOK, "")

	for i, query := range []string{"", "?size=1&enforces=policy", "?size=1"} {
		try(public, "GET", "/api/v1/ledger/status"+query, "", "")
		if got := must(p.registry.Fleet.OldClients.List(ctx)); len(got) != i/2 {
			t.Errorf("after %q, the old clients are %v", query, got)
		}
	}
}
