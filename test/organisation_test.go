package test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/test/internal/rig"
)

const twoTools = `{"tools": [{"name": "search", "inputSchema": {"type": "object"}},
	{"name": "delete_note", "inputSchema": {"type": "object"}}]}`

func pinnedTwoTools(t *testing.T, serveFlags ...string) (*rig.Registry, *rig.User) {
	r := rig.NewRegistry(t, serveFlags...)
	u := rig.NewAdmin(t, r)
	u.Write("live.json", twoTools)
	u.Release("com.acme/notes", "1.0.0", "--", "fakeserver", "live.json")
	u.Assay("pin", "com.acme/notes", "--yes", "--", "fakeserver", "live.json")
	return r, u
}

// applyPolicy applies a policy from another home folder, so that the user's machine has to fetch it.
func applyPolicy(u *rig.User, text string) {
	u.Write("org.yaml", text)
	u.Assay("org", "apply", "org.yaml", "--home", "admin-home")
}

func listedTools(t *testing.T, session *mcp.ClientSession) string {
	list, err := session.ListTools(t.Context(), nil)
	if err != nil {
		return err.Error()
	}
	var names []string
	for _, tool := range list.Tools {
		names = append(names, tool.Name)
	}
	return strings.Join(names, " ")
}

func TestRunningGuardsAndGatewaysTakeANewPolicy(t *testing.T) {
	t.Parallel()
	_, u := pinnedTwoTools(t)
	var collected atomic.Int32
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		events, _ := io.ReadAll(r.Body)
		collected.Add(int32(bytes.Count(events, []byte(`"rule":"no-deletes"`))))
	}))
	defer collector.Close()
	var told atomic.Int32
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { told.Add(1) },
	})
	command := u.Command("assay", "guard", "com.acme/notes", "--status-interval", "50ms")
	guard, err := client.Connect(t.Context(), &mcp.CommandTransport{Command: command}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer guard.Close()
	url := startAndReadURL(t, u.Command("assay", "gateway", "--listen", "127.0.0.1:0", "--status-interval", "50ms"))
	gateway := connectGoSDK(t, &mcp.StreamableClientTransport{Endpoint: url})
	defer gateway.Close()
	contains(t, listedTools(t, guard), "search delete_note")
	contains(t, listedTools(t, gateway), "notes.search notes.delete_note")

	applyPolicy(u, fmt.Sprintf("collector: {url: %q, format: jsonl}\n"+
		`calls: {rules: [{name: no-deletes, tools: ["delete_*"], action: deny}]}`, collector.URL))
	waitUntil(t, "the guard's client is told to list again", func() bool { return told.Load() > 0 })
	for prefix, session := range map[string]*mcp.ClientSession{"": guard, "notes.": gateway} {
		waitUntil(t, "the tool is hidden", func() bool { return listedTools(t, session) == prefix+"search" })
		_, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: prefix + "delete_note"})
		contains(t, fmt.Sprint(err), `the organisation's rule "no-deletes" denies`)
	}
	waitUntil(t, "the collector has both denials", func() bool { return collected.Load() == 2 })

	applyPolicy(u, "checkIn: false")
	waitUntil(t, "the tool is back", func() bool { return listedTools(t, guard) == "search delete_note" })
}

func TestSelfServiceRunsLockedCode(t *testing.T) {
	t.Parallel()
	const name = "npm.acme/notes"
	r, npm := rig.NewRegistry(t), rig.NewNPMRegistry(t)
	npm.Publish(words("1.0.0", "reviewed"))
	npm.Publish(notesPackage("1.0.0"))
	curator := newLockingCurator(t, r, npm.Env()...)
	curator.Assay("import", "npm:@acme/notes", "--yes")
	curator.Assay("review", "approve", name+"@1.0.0")
	applyPolicy(curator, "selfService: true\ntrust: {require_locked: true}")
	npm.Publish(words("1.1.0", "newer"))

	u := newMachine(t, r, npm.Env()...)
	expectSaid(u, name, "1.0.0 reviewed")
	if err := os.WriteFile(inStore(u, "*/files/node_modules/words/index.js")[0], nil, 0o644); err != nil {
		t.Fatal(err)
	}
	contains(t, callThroughGuard(u, name, "say", "{}").Stderr, "assay doctor")
	contains(t, u.Assay("doctor").Stdout, "installed again")
}

func TestFleetNamesALoginAmongTheCredentials(t *testing.T) {
	u, _ := pinnedBehindLogin(t)
	r := rig.NewRegistry(t)
	u.Use(r)
	u.Assay("trust", "add", r.URL, "--fingerprint", r.Fingerprint)
	u.Assay("trust", "set", "--allow-unsigned")
	applyPolicy(u, "checkIn: true")
	guardedNotes(t, u)
	const want = "Credentials to rotate\n  OAuth login\n"
	waitUntil(t, "the fleet's report names the login", func() bool {
		return strings.Contains(u.Try("assay", "incident", "notes", "--fleet").Stdout, want)
	})
	contains(t, u.Assay("incident", "notes").Stdout, want)
}

// A signInIssuer is an OIDC issuer that signs in one person without asking, and accepts each refresh token once.
type signInIssuer struct {
	*httptest.Server
	group    atomic.Value
	lifetime atomic.Int64
	issued   atomic.Int32
}

func newSignInIssuer(t *testing.T) *signInIssuer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	signer, signerErr := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	if err := cmp.Or(err, signerErr); err != nil {
		t.Fatal(err)
	}
	i := &signInIssuer{}
	i.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		proven := r.FormValue("code") == oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier"))
		switch {
		case r.URL.Path == "/keys":
			public, _ := jose.JSONWebKey{Key: key.Public()}.MarshalJSON()
			fmt.Fprintf(w, `{"keys":[%s]}`, public)
		case r.URL.Path == "/login":
			answer := url.Values{"state": {r.FormValue("state")}, "code": {r.FormValue("code_challenge")}}
			http.Redirect(w, r, r.FormValue("redirect_uri")+"?"+answer.Encode(), http.StatusFound)
		case r.URL.Path != "/token":
			fmt.Fprintf(w, `{"issuer":"%s","jwks_uri":"%[1]s/keys","authorization_endpoint":"%[1]s/login",
				"token_endpoint":"%[1]s/token"}`, i.URL)
		case !proven && r.FormValue("refresh_token") != fmt.Sprint(i.issued.Load()):
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, `{"error":"invalid_grant"}`)
		default:
			signed, _ := signer.Sign(fmt.Appendf(nil, `{"iss":%q,"aud":"assay","sub":"U17","exp":%d,"groups":[%q],
				"email":"ada@acme.example","email_verified":true}`,
				i.URL, time.Now().Unix()+i.lifetime.Load(), i.group.Load()))
			token, _ := signed.CompactSerialize()
			fmt.Fprintf(w, `{"access_token":"unused","token_type":"Bearer","id_token":%q,"refresh_token":"%d"}`,
				token, i.issued.Add(1))
		}
	}))
	t.Cleanup(i.Close)
	return i
}

// signIn runs "assay signin", and opens the page that it prints.
func signIn(t *testing.T, u *rig.User) {
	var stdout bytes.Buffer
	cmd := u.Command("assay", "signin", "--no-browser")
	cmd.Stdout = &stdout
	stderr, err := cmd.StderrPipe()
	if err := cmp.Or(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(stderr).ReadString('\n')
	page, err := http.Get(strings.TrimSpace(strings.TrimPrefix(line, "To go on, log in at ")))
	if err != nil {
		_ = cmd.Process.Kill()
		t.Fatalf("%s: %v", line, err)
	}
	if err := cmp.Or(page.Body.Close(), cmd.Wait()); err != nil {
		t.Fatal(err)
	}
	contains(t, stdout.String(), "as ada@acme.example")
}

// editSignIn changes the stored sign-in, as its user could.
func editSignIn(t *testing.T, home string, edit func(record map[string]any)) {
	files, _ := filepath.Glob(filepath.Join(home, "signin", "*.json"))
	if len(files) != 1 {
		t.Fatalf("the sign-ins are %q", files)
	}
	var record map[string]any
	data, err := os.ReadFile(files[0])
	if err := cmp.Or(err, json.Unmarshal(data, &record)); err != nil {
		t.Fatal(err)
	}
	edit(record)
	data, err = json.Marshal(record)
	if err := cmp.Or(err, os.WriteFile(files[0], data, 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestSignInGivesAGuardItsUsersGroups(t *testing.T) {
	t.Parallel()
	issuer := newSignInIssuer(t)
	issuer.group.Store("support")
	issuer.lifetime.Store(3600)
	_, admin := pinnedTwoTools(t,
		"--oidc-issuer", issuer.URL, "--oidc-audience", "assay", "--oidc-reader-groups", "finance")
	applyPolicy(admin, `checkIn: true
access:
  - {groups: [finance], servers: [com.acme/notes]}
  - {groups: [support], servers: [com.acme/notes], tools: [search]}`)
	u := &rig.User{T: t, Dir: admin.Dir, Env: append(slices.Clone(admin.Env), "ASSAY_TOKEN=")}
	var home string
	for _, variable := range u.Env {
		if value, ok := strings.CutPrefix(variable, "ASSAY_HOME="); ok {
			home = value
		}
	}
	tools := func() string {
		transport := &mcp.CommandTransport{Command: u.Command("assay", "guard", "com.acme/notes")}
		session, err := newGoSDKClient().Connect(t.Context(), transport, nil)
		if err != nil {
			return err.Error()
		}
		defer session.Close()
		return "tools: " + listedTools(t, session) + "."
	}
	makeDue := func(record map[string]any) { record["renew"] = time.Now().Add(-time.Minute) }

	starts := u.Read("live.json.started")
	contains(t, tools(), "lets only certain groups use com.acme/notes")
	if u.Read("live.json.started") != starts {
		t.Error("a server that is closed to its user was started")
	}
	fleet := func() string { return admin.Assay("fleet", "list").Stdout }
	waitUntil(t, "the machine is listed without a verified name", func() bool {
		tools()
		return strings.Contains(fleet(), "(unverified)")
	})
	signIn(t, u)
	waitUntil(t, "the check-in has the verified name", func() bool {
		contains(t, tools(), "tools: search.")
		listed := fleet()
		return strings.Contains(listed, "ada@acme.example") && !strings.Contains(listed, "unverified")
	})
	contains(t, u.Exits(1, "assay", "review", "list").Stderr, "no group")

	// A renewal brings the new group, and with it a role in the registry.
	issuer.group.Store("finance")
	editSignIn(t, home, makeDue)
	contains(t, tools(), "tools: search delete_note.")
	u.Assay("review", "list")

	// The user cannot write their own groups.
	editSignIn(t, home, func(record map[string]any) {
		var envelope map[string]any
		signed, _ := base64.StdEncoding.DecodeString(record["person"].(string))
		_ = json.Unmarshal(signed, &envelope)
		payload, _ := base64.StdEncoding.DecodeString(envelope["payload"].(string))
		envelope["payload"] = bytes.Replace(payload, []byte(`"finance"`), []byte(`"finance","x"`), 1)
		record["person"], _ = json.Marshal(envelope)
	})
	contains(t, tools(), "lets only certain groups")

	// The sign-in ends when the issuer refuses to renew it.
	signIn(t, u)
	issuer.issued.Add(1)
	editSignIn(t, home, makeDue)
	contains(t, u.Exits(1, "assay", "signin", "--status").Stderr, "not signed in")
	signIn(t, u)
	u.Assay("signout")
	contains(t, tools(), "lets only certain groups")
}

// The first released client reads a status and the ledger's entries with these members, and passes over any other.
// It refuses an entry whose action begins with "release." or "publisher." and lacks that member.
type (
	releasedStatus struct {
		Origin    string    `json:"origin"`
		Epoch     int64     `json:"epoch"`
		Size      int64     `json:"size"`
		Root      string    `json:"root"`
		Time      time.Time `json:"time"`
		Withdrawn string    `json:"withdrawn"`
	}
	releasedEntry struct {
		Index     int64          `json:"index"`
		Action    string         `json:"action"`
		Release   map[string]any `json:"release"`
		Publisher map[string]any `json:"publisher"`
	}
)

func TestTheReleasedClientsFormatsSurviveAPolicy(t *testing.T) {
	t.Parallel()
	r, u := pinnedTwoTools(t)
	lockfile := u.Read("mcp-tools.lock")
	applyPolicy(u, "checkIn: true\ntrust: {max_age: 1d}")
	u.Assay("pin", "com.acme/notes", "--yes")
	if now := u.Read("mcp-tools.lock"); now != lockfile {
		t.Errorf("the policy has changed the lockfile to %s", now)
	}
	var update struct {
		Status struct {
			PayloadType string `json:"payloadType"`
			Payload     []byte `json:"payload"`
		} `json:"status"`
		Withdrawn []byte `json:"withdrawn"`
	}
	var page struct {
		Entries [][]byte `json:"entries"`
	}
	for path, into := range map[string]any{"status": &update, "entries": &page} {
		answer, err := http.Get(r.URL + "/api/v1/ledger/" + path)
		if err != nil {
			t.Fatal(err)
		}
		if err := cmp.Or(json.NewDecoder(answer.Body).Decode(into), answer.Body.Close()); err != nil {
			t.Fatal(err)
		}
	}
	var status releasedStatus
	err := json.Unmarshal(update.Status.Payload, &status)
	if err != nil || update.Status.PayloadType != "application/vnd.assay.status.v1+json" ||
		status.Size != int64(len(page.Entries)) || status.Withdrawn != manifest.Sum(update.Withdrawn).String() {
		t.Errorf("the status is %s (%v)", update.Status.Payload, err)
	}
	var e releasedEntry
	for i, data := range page.Entries {
		e = releasedEntry{}
		err := json.Unmarshal(data, &e)
		if err != nil || e.Index != int64(i) || strings.HasPrefix(e.Action, "release.") != (e.Release != nil) ||
			strings.HasPrefix(e.Action, "publisher.") != (e.Publisher != nil) {
			t.Errorf("entry %d is %s (%v)", i, data, err)
		}
	}
	if e.Action != "policy.apply" {
		t.Errorf("the last entry is %+v", e)
	}
}
