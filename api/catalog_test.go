package api

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const notesVersions = "/v0.1/servers/com.acme%2Fnotes/versions"

func TestCatalogListsOnlyWhatIsApproved(t *testing.T) {
	s := newCatalogFixture(t)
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
	for key, want := range map[string]string{"publisher": `"acme"`, "curated": "false",
		"digest": `"` + release.Digest.String() + `"`, "state": `"approved"`} {
		if got := string(record.Meta.Provenance[key]); got != want {
			t.Errorf("%s: got %s, want %s", key, got, want)
		}
	}
	if official := record.Meta.Official; !official.PublishedAt.Equal(release.UpdatedAt) ||
		!official.UpdatedAt.Equal(release.UpdatedAt) {
		t.Errorf("got %+v, want the time %v", official, release.UpdatedAt)
	}

	s.rule(ledger.ReleaseQuarantine, "com.acme/notes@1.10.0")
	s.gives(notesVersions+"/latest", "notes@1.9.0*")
	s.refuses(notesVersions+"/1.10.0", 404, "not approved")
	withdrawn := s.gives(notesVersions+"/1.10.0?include_deleted=true", "notes@1.10.0:deleted")
	// A mirror's clock has fractions of a second, which the ledger lacks.
	since := "/v0.1/servers?updated_since=" +
		withdrawn.Meta.Official.UpdatedAt.Add(999*time.Millisecond).In(time.FixedZone("",
			3600)).Format(time.RFC3339Nano)
	s.lists(since+"&include_deleted=false", "notes@1.10.0:deleted notes@1.9.0*")
	s.lists("/v0.1/servers?updated_since=2999-01-01T00:00:00Z", "")
	s.rule(ledger.ReleaseReinstate, "com.acme/notes@1.10.0")
	s.gives(notesVersions+"/latest", "notes@1.10.0*")

	must(s.registry.Publishers.Block(t.Context(), "test", model.Block{Publisher: "acme", Reason: "drill"}))
	s.lists("/v0.1/servers", "")
	s.refuses(notesVersions, 404, "not approved")
	s.refuses(notesVersions+"/latest", 404, "not approved")
	s.lists(since+"&version=latest", "notes@1.9.0:deleted")
}

func TestCatalogPaths(t *testing.T) {
	s := newCatalogFixture(t, "io.github.mixed")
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
	for _, param := range []string{"limit=-1", "limit=x", "cursor=!", "cursor=W10", "updated_since=today",
		"include_deleted=maybe"} {
		name, _, _ := strings.Cut(param, "=")
		s.refuses("/v0.1/servers?"+param, 400, name)
	}
}

func TestCatalogPagingIsStable(t *testing.T) {
	s := newCatalogFixture(t)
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
					want = map[bool]int{false: http.StatusOK,
						true: http.StatusNotFound}[strings.HasSuffix(route.path, "*")]
				}
				got := try(h, route.method, strings.Replace(route.path, "*", "a%2Fb/versions/1", 1), f.tokens[role],
					"{}")
				cors := fmt.Sprint(got.Header()["Access-Control-Allow-Origin"],
					got.Header()["Access-Control-Allow-Methods"], got.Header()["Access-Control-Allow-Headers"])
				if got.Code != want || cors != "[*] [GET, OPTIONS] [Authorization, Content-Type]" ||
					want >= 400 && !strings.Contains(got.Body.String(), `"error":`) {
					t.Errorf("%s %s as %s (private: %v): got %d %s %s", route.method, route.path, role, private,
						got.Code, cors, got.Body)
				}
			}
		}
	}
	if got := try(f.handler(Options{}), "GET", "/api/v1/trust", "",
		""); got.Header().Get("Access-Control-Allow-Origin") != "" || f.log.Len() > 0 {
		t.Errorf("got %v, and logged %s", got.Header(), &f.log)
	}
}

func TestTheGuardedCatalogOffersOnlyTheGuard(t *testing.T) {
	s := newCatalogFixture(t)
	s.approve(s.push([]byte(`{"name": "com.acme/notes", "version": "1.0.0", "description": "Notes.",
		"remotes": [{"type": "streamable-http", "url": "https://notes.acme.example/mcp"}],
		"packages": [{"registryType": "npm", "identifier": "@acme/notes", "version": "1.0.0",
			"transport": {"type": "stdio"},
			"environmentVariables": [{"name": "NOTES_TOKEN", "isSecret": true}, {"name": "MODE", "value": "x"},
				{"name": "ASSAY_HOME", "value": "/tmp"}]}]}`)))
	const want = `"packages":[{"registryType":"assay","identifier":"assay:com.acme/notes","runtimeHint":"assay",` +
		`"transport":{"type":"stdio"},` +
		`"packageArguments":[{"type":"positional","value":"guard"},{"type":"positional","value":"com.acme/notes"}],` +
		`"environmentVariables":[{"name":"NOTES_TOKEN","isSecret":true}]}]`
	h := s.handler
	for _, target := range []string{"/v0.1/servers", "/servers?version=latest", notesVersions,
		notesVersions + "/latest"} {
		got := try(h, http.MethodGet, guardedPrefix+target, "", "")
		body := got.Body.String()
		if got.Code != http.StatusOK || !strings.Contains(body, want) || !strings.Contains(body, `"isLatest":true`) ||
			!strings.Contains(body, `"description":"Notes."`) ||
			strings.Contains(body, "acme.example") || strings.Contains(body, "@acme") ||
			got.Header().Get("Access-Control-Allow-Origin") != "*" {
			t.Errorf("%s: got %d %s", target, got.Code, body)
		}
	}
	if body := try(h, http.MethodGet, guardedPrefix+"/v0.1/servers?search=none", "",
		"").Body.String(); !strings.Contains(body, `"servers":[],"metadata":{"count":0}`) {
		t.Errorf("an empty page is %s", body)
	}
	if got := try(h, http.MethodGet, guardedPrefix+notesVersions+"/9.0.0", "", ""); got.Code != http.StatusNotFound {
		t.Errorf("a missing version gives %d %s", got.Code, got.Body)
	}
	if got := try(New(s.registry, Options{Private: true}), http.MethodGet, guardedPrefix+"/v0.1/servers", "",
		""); got.Code != http.StatusUnauthorized {
		t.Errorf("a private registry gives %d", got.Code)
	}
	if body := try(h, http.MethodGet, "/v0.1/servers", "", "").Body.String(); !strings.Contains(body, "@acme/notes") {
		t.Errorf("the plain catalog is %s", body)
	}
}

// corpusFile reads public data that lies beside the repository.
func corpusFile(t *testing.T, name string) []byte {
	data, err := os.ReadFile(filepath.Join("..", "..", "shared", "corpus", name))
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return data
}

func serverSchema(t *testing.T) func(document []byte) error {
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	must(compiler, compiler.AddResource("server.json",
		must(jsonschema.UnmarshalJSON(bytes.NewReader(corpusFile(t, "server.schema.json"))))))
	schema := must(compiler.Compile("server.json"))
	return func(document []byte) error {
		return schema.Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(document))))
	}
}

type launches struct {
	manifest.Ref
	Packages []jsontext.Value `json:"packages"`
	Remotes  []jsontext.Value `json:"remotes"`
}

func launchesOf(document []byte) (l launches) {
	must(document, json.Unmarshal(document, &l))
	return l
}

func TestRealDocumentsAreAcceptedAndServedValid(t *testing.T) {
	fits, lines := serverSchema(t), corpusFile(t, "server-documents.jsonl")
	s := newCatalogFixture(t)
	signed, keys := map[manifest.Ref][]byte{}, map[string]*signing.Key{}
	for document := range bytes.Lines(lines) {
		ref := launchesOf(document).Ref
		namespace := ref.Name.Namespace()
		if s.key = keys[namespace]; s.key == nil {
			s.key = must(signing.GenerateKey())
			keys[namespace] = s.key
			s.enrol(ledger.PublisherID(manifest.Sum([]byte(namespace)).Hex()[:16]), ledger.Namespace(namespace))
		}
		signed[s.approve(s.push(document)).Ref] = document
	}

	var served, broken, lost int
	for cursor, more := "", true; more; more = cursor != "" {
		page := fetch[serverList](s, "/v0.1/servers?limit=50&version=latest&cursor="+cursor)
		cursor = page.Metadata.Next
		for _, record := range page.Servers {
			got := launchesOf(record.Server)
			original := signed[got.Ref]
			served++
			if err := fits(record.Server); err != nil {
				t.Errorf("%s: %v", got.Ref, err)
			}
			if want := launchesOf(original); fits(original) != nil {
				broken++
				lost += len(want.Packages) + len(want.Remotes) - len(got.Packages) - len(got.Remotes)
			} else if !bytes.Equal(canonical(original), canonical(record.Server)) {
				t.Errorf("%s fits the schema, but was changed at %s", got.Ref, record.Meta.Provenance["mended"])
			}
			versions := "/v0.1/servers/" + url.PathEscape(string(got.Name)) + "/versions"
			s.lists(versions, record.String())
			if one := fetch[serverRecord](s, versions+"/"+url.PathEscape(string(got.Version))); !bytes.Equal(one.Server,
				record.Server) {
				t.Errorf("%s: got %s", got.Ref, one.Server)
			}
		}
	}
	if got := fmt.Sprintf("%d served, %d mended, %d launch left out", served, broken,
		lost); got != "638 served, 101 mended, 1 launch left out" {
		t.Error(got)
	}
}

func canonical(value jsontext.Value) jsontext.Value {
	value = value.Clone()
	if err := value.Canonicalize(); err != nil {
		panic(err)
	}
	return value
}

func (s *catalogFixture) ask(target string, header ...string) *httptest.ResponseRecorder {
	r, got := httptest.NewRequest("GET", target, nil), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	s.handler.ServeHTTP(got, r)
	return got
}

func TestCachesMustAskAndLearnOfAWithdrawal(t *testing.T) {
	s := newCatalogFixture(t)
	s.release("com.acme/mail@1", "com.acme/chat@1", "com.acme/files@1")
	notes := s.approve(s.submit("com.acme/notes@1"))
	const list, oci = "/v0.1/servers", "/v2/com.acme/notes/"
	artifact := s.ask(oci + "manifests/1").Header().Get("Docker-Content-Digest")
	tags := map[string]string{}
	for target, caching := range map[string]string{
		list: revalidated, guardedPrefix + list: revalidated, notesVersions: revalidated,
		notesVersions + "/latest":                              revalidated,
		"/api/v1/releases/state?name=com.acme/notes&version=1": revalidated, "/api/v1/ledger/entries": revalidated,
		oci + "manifests/1": revalidated, oci + "tags/list": revalidated, oci + "referrers/" + artifact: revalidated,
		oci + "manifests/" + artifact: immutable, oci + "blobs/" + notes.Digest.String(): immutable,
	} {
		first := s.ask(target)
		tags[target] = first.Header().Get("Etag")
		again := s.ask(target, "If-None-Match", `"other", `+tags[target])
		for _, got := range []*httptest.ResponseRecorder{first, again} {
			if h := got.Header(); h.Get("Cache-Control") != caching || h.Get("Etag") != tags[target] {
				t.Errorf("%s: got %v, want %s", target, h, caching)
			}
		}
		if first.Code != http.StatusOK || again.Code != http.StatusNotModified || again.Body.Len() > 0 {
			t.Errorf("%s: got %d, and then %d", target, first.Code, again.Code)
		}
	}
	if got := s.ask(list, "Authorization", "Bearer any").Header().Get("Cache-Control"); got != "private, no-cache" {
		t.Errorf("an answer to a token has Cache-Control: %s", got)
	}

	plain := s.ask(list).Body.Bytes()
	for accepted, packs := range map[string]bool{"gzip": true, "br, GZIP;q=0.5": true, "*": true, "*, gzip;q=0": false,
		"br": false, "": false} {
		got := s.ask(list, "Accept-Encoding", accepted)
		body := got.Body.Bytes()
		if packs {
			body = must(io.ReadAll(must(gzip.NewReader(got.Body))))
		}
		if !bytes.Equal(body, plain) || packs != (got.Header().Get("Content-Encoding") == "gzip") ||
			got.Header().Get("Vary") != "Accept-Encoding" {
			t.Errorf("%q: got %v and %d bytes", accepted, got.Header(), len(body))
		}
	}

	first := s.handler
	if s.useReplica(); s.ask(list, "If-None-Match", tags[list]).Code != http.StatusNotModified {
		t.Error("another replica has another tag for the list")
	}
	s.handler = first
	s.rule(ledger.ReleaseRevoke, "com.acme/notes@1")
	for target, tag := range tags {
		got := s.ask(target, "If-None-Match", tag)
		if got.Code == http.StatusNotModified ||
			got.Code != http.StatusOK && got.Header().Get("Cache-Control") != "no-store" {
			t.Errorf("%s after the revocation: got %d %v", target, got.Code, got.Header())
		}
	}
	if body := must(io.ReadAll(must(gzip.NewReader(s.ask(list, "Accept-Encoding",
		"gzip").Body)))); strings.Contains(string(body), "notes") {
		t.Errorf("the compressed list still has the release: %s", body)
	}
}
