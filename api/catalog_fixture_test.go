package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/registry/registrytest"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A catalogFixture is a registry with one publisher, seen through the MCP Registry API.
type catalogFixture struct {
	*testing.T
	dir      string
	registry *registry.Registry
	handler  http.Handler
	key      *signing.Key
}

func newCatalogFixture(t *testing.T, namespaces ...ledger.Namespace) *catalogFixture {
	if testing.Short() {
		t.Skip("starts a database")
	}
	s := &catalogFixture{T: t, dir: registrytest.Dir(t), key: must(signing.GenerateKey())}
	s.registry = must(registry.Open(t.Context(), registry.Options{Dir: s.dir}))
	t.Cleanup(func() { _ = s.registry.Close() })
	s.handler = New(s.registry, Options{})
	s.enrol("acme", append(namespaces, "com.acme")...)
	return s
}

func (s *catalogFixture) enrol(id ledger.PublisherID, namespaces ...ledger.Namespace) {
	must(s.registry.Publishers.Add(s.Context(), "test",
		model.Grant{Signer: ledger.Signer{Publisher: id, Identity: s.key.Identity()}, Namespaces: namespaces}))
}

func (s *catalogFixture) push(document []byte) model.Release {
	data := must(manifest.Build(manifest.Contents{Server: must(manifest.ServerJSON(document, manifest.Ref{}))},
		manifest.Limits{})).Bytes()
	push := model.Push{Manifest: data, Bundle: must(s.key.Sign(data))}
	return must(s.registry.Reviews.Submit(s.Context(), push)).Release
}

// submit leaves a release pending: its title differs from that of every other version.
func (s *catalogFixture) submit(ref string) model.Release {
	name, version, _ := strings.Cut(ref, "@")
	return s.push(fmt.Appendf(nil, `{"name":%q,"version":%q,"title":%[2]q}`, name, version))
}

func (s *catalogFixture) approve(release model.Release) model.Release {
	return must(s.registry.Reviews.Approve(s.Context(), "test",
		model.ApprovalRequest{Ref: release.Ref, Waive: "test data"})).Release
}

func (s *catalogFixture) release(refs ...string) {
	for _, ref := range refs {
		s.approve(s.submit(ref))
	}
}

func (s *catalogFixture) rule(action ledger.Action, ref string) {
	must(s.registry.Reviews.Decide(s.Context(), "test", action,
		model.Decision{Ref: must(manifest.ParseRef(ref)), Reason: "drill"}))
}

// These types are the specification's envelope. An unknown member fails the test that reads them.
type serverList struct {
	Servers  []serverRecord `json:"servers"`
	Metadata *struct {
		Count int    `json:"count"`
		Next  string `json:"nextCursor"`
	} `json:"metadata"`
}

type serverRecord struct {
	Server jsontext.Value `json:"server"`
	Meta   struct {
		Official struct {
			Status      string    `json:"status"`
			PublishedAt time.Time `json:"publishedAt"`
			UpdatedAt   time.Time `json:"updatedAt"`
			IsLatest    bool      `json:"isLatest"`
		} `json:"io.modelcontextprotocol.registry/official"`
		Provenance map[string]jsontext.Value `json:"io.github.assay-mcp/provenance"`
	} `json:"_meta"`
}

// String gives NAME@VERSION, with a star for the latest and the status unless that is active.
func (r serverRecord) String() string {
	var ref manifest.Ref
	must(ref, json.Unmarshal(r.Server, &ref))
	mark := map[bool]string{true: "*"}[r.Meta.Official.IsLatest]
	return strings.TrimSuffix(strings.TrimPrefix(ref.String(), "com.acme/")+mark+":"+r.Meta.Official.Status, ":active")
}

func fetch[T any](s *catalogFixture, target string) (answer T) {
	s.Helper()
	got := try(s.handler, "GET", target, "", "")
	if err := json.Unmarshal(got.Body.Bytes(), &answer, json.RejectUnknownMembers(true)); err != nil ||
		got.Code != http.StatusOK {
		s.Fatalf("%s: got %d %.500s: %v", target, got.Code, got.Body, err)
	}
	return answer
}

// lists requires that a page has those records, and returns its cursor.
func (s *catalogFixture) lists(target, want string) string {
	s.Helper()
	list := fetch[serverList](s, target)
	if got := fmt.Sprint(list.Servers); got != "["+want+"]" || list.Servers == nil || list.Metadata == nil ||
		list.Metadata.Count != len(list.Servers) {
		s.Fatalf("%s: got %s and %+v, want [%s]", target, got, list.Metadata, want)
	}
	return list.Metadata.Next
}

func (s *catalogFixture) gives(target, want string) serverRecord {
	s.Helper()
	record := fetch[serverRecord](s, target)
	if record.String() != want {
		s.Errorf("%s: got %s, want %s", target, record, want)
	}
	return record
}

func (s *catalogFixture) refuses(target string, status int, want string) {
	s.Helper()
	var answer struct {
		Error string `json:"error"`
	}
	got := try(s.handler, "GET", target, "", "")
	if json.Unmarshal(got.Body.Bytes(), &answer) != nil || got.Code != status || !strings.Contains(answer.Error, want) {
		s.Errorf("%s: got %d %s, want %d %s", target, got.Code, got.Body, status, want)
	}
}
