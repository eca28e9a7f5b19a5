package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// A gatewayIssuer gives tokens for the audience "gateway".
type gatewayIssuer struct{ *rig.Issuer }

func newGatewayIssuer(t *testing.T) *gatewayIssuer {
	return &gatewayIssuer{rig.NewIssuer(t, "gateway")}
}

func (i *gatewayIssuer) start(t *testing.T, u *rig.User, flags ...string) string {
	args := []string{"gateway", "--listen", "127.0.0.1:0", "--oidc-issuer", i.URL, "--oidc-audience", "gateway"}
	return startAndReadURL(t, u.Command("assay", append(args, flags...)...))
}

func (i *gatewayIssuer) client(t *testing.T, subject, moreClaims string) *http.Client {
	token := &oauth2.Token{AccessToken: i.Token(subject, moreClaims)}
	return oauth2.NewClient(t.Context(), oauth2.StaticTokenSource(token))
}

func (i *gatewayIssuer) connect(t *testing.T, url, subject, moreClaims string) *mcp.ClientSession {
	client := i.client(t, subject, moreClaims)
	session := connectGoSDK(t, &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: client})
	t.Cleanup(func() { _ = session.Close() })
	return session
}

// callText returns the text of a call's result, or its error.
func callText(t *testing.T, session *mcp.ClientSession, tool string, arguments any) string {
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		return err.Error()
	}
	return string(must(json.Marshal(result)))
}

func TestTheGatewayTakesChangedPinsAndPoliciesWithoutARestart(t *testing.T) {
	t.Parallel()
	rig.Slow(t)
	u, issuer := rig.NewUser(t), newGatewayIssuer(t)
	u.Env = append(u.Env, "NOTES_TOKEN=the-shared-key")
	u.Write("live.json", `{"tools": [{"name": "search"}], "result": {"content": [{"type": "text", "text": "@PID@"}]}}`)
	pin := func(name string, flags ...string) {
		args := append([]string{"pin", name, "--unsigned", "--yes"}, flags...)
		u.Assay(append(args, "--", "fakeserver", "live.json")...)
	}
	pin("notes")
	pin("keyed", "--env", "NOTES_TOKEN")
	pin("team", "--env", "NOTES_TOKEN")
	u.Write("policy.yaml", "default: allow")
	url := issuer.start(t, u, "--policy", "policy.yaml", "--shared", "team", "--tool-names", "portable")
	session := issuer.connect(t, url, "ada", "")
	lists := func(want string) {
		waitUntil(t, "the list is "+want, func() bool { return listedTools(t, session) == want })
	}
	lists("notes__search team__search")
	process := callText(t, session, "notes__search", nil)

	pin("mail")
	u.Assay("unpin", "team")
	lists("mail__search notes__search")
	u.Write("policy.yaml", "rules: [{name: no-mail, servers: [local/mail], action: deny}]")
	lists("notes__search")
	u.Write("policy.yaml", "rules: [")
	pin("files")
	lists("files__search notes__search")
	if now := callText(t, session, "notes__search", nil); now != process {
		t.Errorf("the unchanged server answered %s, and now %s", process, now)
	}
}

func TestTheGatewayServesTheCatalogToEachGroup(t *testing.T) {
	t.Parallel()
	rig.Slow(t)
	u, issuer := rig.NewAdmin(t, rig.NewRegistry(t)), newGatewayIssuer(t)
	fakeRunners(u)
	release := func(name, version, tool, arguments string) {
		u.Write("server.json", fmt.Sprintf(`{"packages": [{"registryType": "npm", "identifier": %q, "version": %q,
			"packageArguments": [%s], "transport": {"type": "stdio"}}]}`, name, version, arguments))
		u.Write("tools.json", `{"tools": [{"name": "`+tool+`", "description": "Search the notes."}]}`)
		u.Release("com.acme/"+name, version, "--server", "server.json", "--from", "tools.json")
	}
	applyPolicy(u, "access: [{groups: [finance], servers: [com.acme/payroll]}]")
	url := issuer.start(t, u, "--catalog", "--status-interval", "100ms")
	ada := issuer.connect(t, url, "ada", `,"groups":["finance"]`)
	bob := issuer.connect(t, url, "bob", `,"groups":["sales"]`)
	lists := func(session *mcp.ClientSession, want string) {
		waitUntil(t, "the list is "+want, func() bool { return listedTools(t, session) == want })
	}
	release("notes", "1.0.0", "search", "")
	release("payroll", "1.0.0", "search", `{"type": "positional", "value": "read-only"}`)
	lists(ada, "notes.search payroll.search")
	lists(bob, "notes.search")
	contains(t, callText(t, bob, "payroll.search", nil), "only certain groups")

	applyPolicy(u, "access: [{groups: [sales], servers: [com.acme/payroll]}]")
	u.Assay("revoke", "com.acme/notes@1.0.0", "--reason", "has a hole")
	lists(ada, "")
	lists(bob, "payroll.search")

	// A pin does not follow to a release that drops an argument, so the gateway has to pin that release.
	release("payroll", "2.0.0", "find", "")
	lists(bob, "payroll.find")

	// With room for one server, the one that the policy names is chosen, although it is not the first.
	release("mail", "1.0.0", "find", "")
	lists(bob, "mail.find payroll.find")
	small := issuer.start(t, u, "--catalog", "--max-catalog-servers", "1")
	lists(issuer.connect(t, small, "bob", `,"groups":["sales"]`), "payroll.find")
}
