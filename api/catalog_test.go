package api

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

const notesVersions = "/v0.1/servers/com.acme%2Fnotes/versions"

func TestCatalogListsOnlyWhatIsApproved(t *testing.T) {
	s := newShop(t)
	s.lists("/v0.1/servers?limit=1", "")
	s.release("com.acme/notes@1.10.0", "com.acme/notes@1.9.0")
	for _, version := range []string{"2.0.0", "3.0.0", "4.0.0", "5.0.0"} {
		s.submit("com.acme/notes@" + version)
	}
	s.rule(ledger.ReleaseReject, "com.acme/notes@3.0.0")
	s.rule(ledger.ReleaseRevoke, "com.acme/notes@4.0.0")
	s.rule(ledger.ReleaseQuarantine, "com.acme/notes@5.0.0")
	s.rule(ledger.ReleaseReinstate, "com.acme/notes@5.0.0")
	s.lists("/v0.1/servers?include_deleted=true", "notes@1.10.0* notes@1.9.0")
	s.lists(notesVersions, "notes@1.9.0 notes@1.10.0*")
	s.lists("/v0.1/servers?limit=50&version=latest", "notes@1.10.0*")
	s.lists("/v0.1/servers?version=1.9.0", "notes@1.9.0")
	s.refuses(notesVersions+"/2.0.0?include_deleted=true", 404, "not approved")

	record := s.gives(notesVersions+"/latest", "notes@1.10.0*")
	release := s.submit("com.acme/notes@1.10.0")
	for key, want := range map[string]string{"publisher": `"acme"`, "curated": "false", "digest": `"` + release.Digest.String() + `"`, "state": `"approved"`} {
		if got := string(record.Meta.Provenance[key]); got != want {
			t.Errorf("%s: got %s, want %s", key, got, want)
		}
	}
	if official := record.Meta.Official; !official.PublishedAt.Equal(release.UpdatedAt) || !official.UpdatedAt.Equal(release.UpdatedAt) {
		t.Errorf("got %+v, want the time %v", official, release.UpdatedAt)
	}

	s.rule(ledger.ReleaseQuarantine, "com.acme/notes@1.10.0")
	s.gives(notesVersions+"/latest", "notes@1.9.0*")
	s.refuses(notesVersions+"/1.10.0", 404, "not approved")
	withdrawn := s.gives(notesVersions+"/1.10.0?include_deleted=true", "notes@1.10.0:deleted")
	// A mirror's clock has fractions of a second, which the ledger lacks.
	since := "/v0.1/servers?updated_since=" + withdrawn.Meta.Official.UpdatedAt.Add(999*time.Millisecond).In(time.FixedZone("", 3600)).Format(time.RFC3339Nano)
	s.lists(since+"&include_deleted=false", "notes@1.10.0:deleted notes@1.9.0*")
	s.lists("/v0.1/servers?updated_since=2999-01-01T00:00:00Z", "")
	s.rule(ledger.ReleaseReinstate, "com.acme/notes@1.10.0")
	s.gives(notesVersions+"/latest", "notes@1.10.0*")

	must(s.registry.BlockPublisher(t.Context(), "test", model.Block{Publisher: "acme", Reason: "drill"}))
	s.lists("/v0.1/servers", "")
	s.refuses(notesVersions, 404, "not approved")
	s.refuses(notesVersions+"/latest", 404, "not approved")
	s.lists(since+"&version=latest", "notes@1.9.0:deleted")
}

func TestCatalogPaths(t *testing.T) {
	s := newShop(t, "io.github.mixed")
	s.release("com.acme/notes@1.0.0+build", "com.acme/notes@a/b%2F", "io.github.MiXed/versions@1", "com.acme/servers@1")
	for _, prefix := range []string{"/v0.1", ""} {
		s.gives(prefix+"/servers/com.acme%2Fnotes/versions/1.0.0%2Bbuild", "notes@1.0.0+build*")
		s.gives(prefix+"/servers/com.acme/notes/versions/1.0.0+build", "notes@1.0.0+build*")
		s.gives(prefix+"/servers/com.acme%2fnotes/versions/a%2Fb%252F", "notes@a/b%2F")
		s.gives(prefix+"/servers/io.github.mixed%2Fversions/versions/latest", "io.github.MiXed/versions@1*")
		s.lists(prefix+"/servers/com.acme%2Fservers/versions", "servers@1*")
		s.lists(prefix+"/servers?search=mIXED", "io.github.MiXed/versions@1*")
		s.lists(prefix+"/servers?version=1.0.0+build", "notes@1.0.0+build*")
	}
	s.lists("/v0.1/servers?search=%25%00%ff", "")
	s.refuses("/v0.1/servers/com.acme%2Fother/versions", 404, "not approved")
	s.refuses("/v0.1/servers/com.acme%2F%00/versions", 404, "not a server name")
	s.refuses(notesVersions+"/%ff", 404, "not approved")
	s.refuses("/v0.1/servers/com.acme%2Fnotes", 404, "no such route")
	for _, param := range []string{"limit=-1", "limit=x", "cursor=!", "cursor=W10", "updated_since=today", "include_deleted=maybe"} {
		name, _, _ := strings.Cut(param, "=")
		s.refuses("/v0.1/servers?"+param, 400, name)
	}
}

func TestCatalogPagingIsStable(t *testing.T) {
	s := newShop(t)
	s.release("com.acme/note-b@1", "com.acme/mail@1", "com.acme/note-c@2", "com.acme/note-c@3", "com.acme/note-d@1")
	cursor := s.lists("/v0.1/servers?limit=1&version=latest&search=note", "note-b@1*")
	if !regexp.MustCompile(`^[\w-]+$`).MatchString(cursor) {
		t.Errorf("the cursor %q needs encoding, and VS Code appends it as it is", cursor)
	}
	all := s.lists("/v0.1/servers?limit=3", "note-b@1* mail@1* note-c@2")
	s.release("com.acme/note-a@1", "com.acme/note-b@2")
	s.rule(ledger.ReleaseRevoke, "com.acme/note-c@3")

	// The next page may come from another replica, and VS Code does not repeat the search.
	s.handler = New(s.registry, Options{})
	cursor = s.lists("/v0.1/servers?limit=2&version=latest&cursor="+cursor, "note-c@2* note-d@1*")
	if last := s.lists("/v0.1/servers?limit=1&cursor="+cursor, "note-a@1*"); last != "" {
		t.Errorf("the last page has the cursor %q", last)
	}
	s.lists("/v0.1/servers?limit=1000&cursor="+all, "note-d@1* note-a@1*")

	cursor = s.lists("/v0.1/servers/com.acme%2Fnote-b/versions?limit=1", "note-b@2*")
	s.release("com.acme/note-b@3")
	s.lists("/v0.1/servers/com.acme%2Fnote-b/versions?cursor="+cursor, "note-b@1")
}

func TestEveryCatalogRouteAgainstEveryRole(t *testing.T) {
	f := newFixture(t)
	for _, private := range []bool{false, true} {
		h := f.handler(Options{Private: private})
		for _, route := range new(server).catalogRoutes() {
			for _, role := range []access{anyone, reader, reviewer, admin} {
				want := http.StatusNotImplemented
				switch {
				case route.method == http.MethodOptions:
					want = http.StatusNoContent
				case private && role == anyone:
					want = http.StatusUnauthorized
				case route.method == http.MethodGet:
					want = map[bool]int{false: http.StatusOK, true: http.StatusNotFound}[strings.HasSuffix(route.path, "*")]
				}
				got := try(h, route.method, strings.Replace(route.path, "*", "a%2Fb/versions/1", 1), f.tokens[role], "{}")
				cors := fmt.Sprint(got.Header()["Access-Control-Allow-Origin"], got.Header()["Access-Control-Allow-Methods"], got.Header()["Access-Control-Allow-Headers"])
				if got.Code != want || cors != "[*] [GET, OPTIONS] [Authorization, Content-Type]" || want >= 400 && !strings.Contains(got.Body.String(), `"error":`) {
					t.Errorf("%s %s as %s (private: %v): got %d %s %s", route.method, route.path, role, private, got.Code, cors, got.Body)
				}
			}
		}
	}
	if got := try(f.handler(Options{}), "GET", "/api/v1/trust", "", ""); got.Header().Get("Access-Control-Allow-Origin") != "" || f.log.Len() > 0 {
		t.Errorf("got %v, and logged %s", got.Header(), &f.log)
	}
}
