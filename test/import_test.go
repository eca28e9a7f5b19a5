package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/test/internal/rig"
)

type curatedServer struct {
	Name, Outcome, Reason string
	Version               manifest.Version
	Launch                json.RawMessage
}

func curatedServers(t *testing.T, out rig.Output) []curatedServer {
	t.Helper()
	var report struct{ Servers []curatedServer }
	if err := json.Unmarshal([]byte(out.Stdout), &report); err != nil {
		t.Fatalf("%v in %s", err, out.Stdout)
	}
	return report.Servers
}

func npmDocument(identifier, version string) string {
	return fmt.Sprintf(
		`{"name": "com.acme/notes", "version": %q, `+
			`"packages": [{"registryType": "npm", "identifier": %q, "version": %[1]q}]}`,
		version,
		identifier,
	)
}

func TestImportPlansRealDocuments(t *testing.T) {
	t.Parallel()
	corpus, err := os.ReadFile(rig.Shared(t, "corpus/server-documents.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	documents := strings.Split(strings.TrimSpace(string(corpus)), "\n")
	u := rig.NewUser(t)
	fakeRunners(u)
	trap := onLoopback(t, func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("a dry run asked for %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	})
	u.Env = append(u.Env, "HTTPS_PROXY="+trap, "HTTP_PROXY="+trap, "NO_PROXY=", "no_proxy=", "ASSAY_REGISTRY="+trap)

	servers := curatedServers(t,
		u.Exits(1, "assay", "import", "--upstream", newUpstream(t, documents...).URL, "--dry-run", "--json"))
	planned := 0
	for _, s := range servers {
		if s.Outcome == "planned" && s.Launch != nil && !strings.Contains(string(s.Launch), "${") &&
			!strings.Contains(string(s.Launch), `"env"`) {
			planned++
		} else if s.Outcome != "failed" ||
			!strings.Contains(s.Reason, "-- ") {
			t.Errorf("%s has neither a plan nor a reason with a way out: %s %s", s.Name, s.Launch, s.Reason)
		}
	}
	t.Logf("%d of %d documents have a plan", planned, len(servers))
	if len(servers) != len(documents) || planned < len(documents)*4/5 || u.Read("ran") != "" {
		t.Errorf("%d documents gave %d results and %d plans, and started %q", len(documents), len(servers), planned,
			u.Read("ran"))
	}
}

func TestRefreshFollowsOnlyTheConfirmedPackage(t *testing.T) {
	t.Parallel()
	u, upstream := newCurator(t, rig.NewRegistry(t)), newUpstream(t, npmDocument("notes", "1.0.0"))
	contains(t, u.Exits(1, "assay", "import", "--upstream", upstream.URL, "--search", "mail", "--yes").Stderr,
		"no such server")
	contains(t, u.Exits(1, "assay", "import", "--upstream", upstream.URL, "com.acme/mail", "--yes").Stdout,
		"does not have it")
	contains(t, u.Assay("import", "--upstream", upstream.URL+"/v0.1/", "--search", "NOTES", "--yes").Stdout,
		"submitted com.acme/notes@1.0.0 ")

	upstream.set(npmDocument("notes", "1.1.0"))
	contains(t, u.Assay("refresh").Stdout, "submitted com.acme/notes@1.1.0 ")
	contains(t, u.Read("ran"), "-y notes@1.1.0")

	upstream.set(npmDocument("other", "1.2.0"))
	contains(t, u.Exits(1, "assay", "refresh").Stdout, "not confirmed: npx -y other@1.2.0")
	if strings.Contains(u.Read("ran"), "other") {
		t.Fatal("a launch that nobody confirmed was started")
	}
	contains(t, u.Assay("import", "--upstream", upstream.URL, "com.acme/notes", "--yes").Stderr,
		"replaces the launch npx -y notes@1.1.0")

	u.Write("ran", "")
	upstream.delete(npmDocument("other", "1.2.0"))
	contains(t, u.Exits(1, "assay", "refresh").Stdout, "has deleted it")
	contains(t, u.Assay("import", "--upstream", upstream.URL, "--yes").Stdout, "1 skipped")
	if u.Read("ran") != "" {
		t.Error("a deleted server was started")
	}
}

func TestImportAndRefreshARemote(t *testing.T) {
	t.Parallel()
	u, remote := newCurator(t, rig.NewRegistry(t)), newRemote(t, "key-of-the-curator")
	u.Env = append(u.Env, "MAIL=key-of-the-curator")
	upstream := newUpstream(t,
		fmt.Sprintf(`{"name": "com.acme/mail", "remotes": [{"type": "streamable-http", "url": %q}]}`, remote.URL))
	command := []string{
		"import",
		"--upstream",
		upstream.URL,
		"com.acme/mail",
		"--header",
		"X-Key: ${MAIL}",
		"--curated",
		"curated.json",
	}
	contains(t, u.Exits(1, "assay", append(command, "--yes")...).Stdout, "not on a public address")
	contains(t, u.Exits(2, "assay", append(command, "--url", remote.URL)...).Stdout, remote.URL+" (X-Key: ${MAIL})")
	if remote.requests.Load() > 0 {
		t.Fatal("the remote was contacted before it was confirmed")
	}
	last := curatedServers(t, u.Assay(append(command, "--url", remote.URL, "--yes", "--json")...))[0]

	remote.build.Add(1)
	contains(t, u.Assay("refresh", "--curated", "curated.json").Stdout, "1 unchanged")
	for range 2 {
		remote.text.Add(1)
		next := curatedServers(t, u.Assay("refresh", "--curated", "curated.json", "--json"))[0]
		if order, _ := next.Version.Compare(last.Version); next.Outcome != "submitted" || order <= 0 {
			t.Fatalf("after %s comes %s, %s", last.Version, next.Version, next.Outcome)
		}
		last = next
	}
	if strings.Contains(u.Read("curated.json"), "key-of-the-curator") {
		t.Error("the header's value was written down")
	}
}
