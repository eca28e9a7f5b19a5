package api

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/api/internal/body"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

//go:embed openapi.yaml
var openAPI []byte

// pushOverhead is room for a publisher's bundle, beside the manifest.
const pushOverhead = 256 << 10

type route struct {
	method, path string
	access       access
	handle       echo.HandlerFunc
}

// Names and versions travel in the query or the body. In a path, a proxy might decode their slash.
func (s *server) routes() []route {
	const v1 = "/api/v1"
	r := s.registry
	pushBody := bound{
		int64(base64.StdEncoding.EncodedLen(r.Limits().Bytes)) + pushOverhead,
		fmt.Sprintf("the manifest is larger than this registry's limit of %d bytes (max-manifest-bytes)", r.Limits().Bytes),
	}
	return []route{
		{http.MethodGet, "/healthz", anyone, get(func(context.Context, query) (health, error) { return health{true}, nil })},
		{http.MethodGet, "/readyz", anyone, get(func(ctx context.Context, _ query) (health, error) { return health{true}, r.Ready(ctx) })},
		{http.MethodGet, v1 + "/openapi.yaml", anyone, func(c echo.Context) error { return c.Blob(http.StatusOK, "application/yaml", openAPI) }},
		{http.MethodGet, v1 + "/trust", anyone, func(c echo.Context) error { return c.JSONBlob(http.StatusOK, r.Anchor().Encode()) }},

		{http.MethodGet, v1 + "/evidence", open, get(byRef(r.Evidence))},
		{http.MethodGet, v1 + "/ledger/status", open, get(s.status)},
		{http.MethodGet, v1 + "/ledger/proof", open, get(s.proof)},
		{http.MethodGet, v1 + "/ledger/entries", open, get(s.entries)},
		{http.MethodPost, v1 + "/releases", open, post(pushBody, signed(r.Submit))},
		{http.MethodPost, v1 + "/publishers/request", open, post(smallBody, signed(r.RequestPublisher))},

		{http.MethodGet, v1 + "/releases", reader, get(s.releases)},
		{http.MethodGet, v1 + "/releases/review", reader, get(byRef(r.Review))},
		{http.MethodGet, v1 + "/publishers", reader, get(s.publishers)},

		{http.MethodPost, v1 + "/releases/approve", reviewer, post(smallBody, r.Approve)},
		{http.MethodPost, v1 + "/releases/reject", reviewer, s.rule(ledger.ReleaseReject)},
		{http.MethodPost, v1 + "/releases/quarantine", reviewer, s.rule(ledger.ReleaseQuarantine)},
		{http.MethodPost, v1 + "/releases/reinstate", reviewer, s.rule(ledger.ReleaseReinstate)},
		{http.MethodPost, v1 + "/releases/revoke", reviewer, s.rule(ledger.ReleaseRevoke)},
		{http.MethodGet, v1 + "/audit", reviewer, get(func(ctx context.Context, _ query) (registry.Audit, error) { return r.Audit(ctx) })},

		{http.MethodPost, v1 + "/publishers", admin, post(smallBody, r.AddPublisher)},
		{http.MethodPost, v1 + "/publishers/approve", admin, post(smallBody, func(ctx context.Context, by registry.Actor, p body.Publisher) (*ledger.Publisher, error) {
			return r.ApprovePublisher(ctx, by, p.ID)
		})},
		{http.MethodPost, v1 + "/publishers/block", admin, post(smallBody, func(ctx context.Context, by registry.Actor, p body.Publisher) (registry.Block, error) {
			return r.BlockPublisher(ctx, by, p.ID, p.Reason)
		})},
		{http.MethodGet, v1 + "/tokens", admin, get(func(ctx context.Context, _ query) (list body.List[registry.Token], err error) {
			list.Items, err = r.Tokens(ctx)
			return list, err
		})},
		{http.MethodPost, v1 + "/tokens", admin, post(smallBody, func(ctx context.Context, _ registry.Actor, t body.NewToken) (registry.Token, error) {
			return r.CreateToken(ctx, t.Name, t.Role, time.Duration(t.Seconds)*time.Second)
		})},
		{http.MethodPost, v1 + "/tokens/revoke", admin, post(smallBody, func(ctx context.Context, _ registry.Actor, t body.Token) (registry.Token, error) {
			return r.RevokeToken(ctx, t.ID)
		})},
	}
}

type health struct {
	OK bool `json:"ok"`
}

// signed adapts a call whose author is named by its signature, not by a token.
func signed[B, T any](f func(context.Context, B) (T, error)) func(context.Context, registry.Actor, B) (T, error) {
	return func(ctx context.Context, _ registry.Actor, b B) (T, error) { return f(ctx, b) }
}

func byRef[T any](f func(context.Context, manifest.Ref) (T, error)) func(context.Context, query) (T, error) {
	return func(ctx context.Context, q query) (none T, _ error) {
		var ref manifest.Ref
		if err := cmp.Or(q.text("name", &ref.Name), q.text("version", &ref.Version)); err != nil {
			return none, err
		}
		if ref.Name == "" {
			return none, &registry.Error{Code: registry.Invalid, Message: "name is required"}
		}
		return f(ctx, ref)
	}
}

func (s *server) rule(action ledger.Action) echo.HandlerFunc {
	return post(smallBody, func(ctx context.Context, by registry.Actor, ruling registry.Ruling) (list body.List[registry.Release], err error) {
		list.Items, err = s.registry.Rule(ctx, by, action, ruling)
		return list, err
	})
}

func (s *server) status(ctx context.Context, q query) (ledger.Update, error) {
	var size int64
	var withdrawn manifest.Digest
	if err := cmp.Or(q.number("size", &size), q.text("withdrawn", &withdrawn)); err != nil {
		return ledger.Update{}, err
	}
	return s.registry.Status(ctx, size, withdrawn)
}

func (s *server) proof(ctx context.Context, q query) (ledger.Proof, error) {
	var entry, size int64
	if err := cmp.Or(q.number("entry", &entry), q.number("size", &size)); err != nil {
		return ledger.Proof{}, err
	}
	return s.registry.Prove(ctx, entry, size)
}

func (s *server) entries(ctx context.Context, q query) (ledger.Page, error) {
	var start int64
	if err := q.number("start", &start); err != nil {
		return ledger.Page{}, err
	}
	return s.registry.Entries(ctx, start)
}

func (s *server) releases(ctx context.Context, q query) (list body.List[registry.Release], err error) {
	f := registry.Filter{State: ledger.State(q.c.QueryParam("state"))}
	if err := cmp.Or(q.text("name", &f.Name), q.number("after", &f.After)); err != nil {
		return list, err
	}
	if list.Items, err = s.registry.Releases(ctx, f); len(list.Items) == registry.PageSize {
		list.Next = strconv.FormatInt(list.Items[registry.PageSize-1].Entry, 10)
	}
	return list, err
}

func (s *server) publishers(ctx context.Context, q query) (list body.List[ledger.Publisher], err error) {
	var after ledger.PublisherID
	if err := q.text("after", &after); err != nil {
		return list, err
	}
	if list.Items, err = s.registry.Publishers(ctx, after); len(list.Items) == registry.PageSize {
		list.Next = string(list.Items[registry.PageSize-1].ID)
	}
	return list, err
}
