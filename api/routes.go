package api

import (
	"context"
	_ "embed"
	"encoding/base64"
	"fmt"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/api/internal/body"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

//go:embed openapi.yaml
var openAPI []byte

// pushOverhead is room for a publisher's bundle, beside the manifest.
const pushOverhead = 256 << 10

var (
	namesBody     = bound{256 << 10, "the names are larger than the limit of 256 KiB"}
	allowlistBody = bound{16 << 20, "the allowlist is larger than the limit of 16 MiB"}
)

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
		{http.MethodGet, v1 + "/openapi.yaml", anyone, func(c echo.Context) error { return sendBytes(c, "application/yaml", openAPI) }},
		{http.MethodGet, v1 + "/trust", anyone, func(c echo.Context) error { return sendBytes(c, echo.MIMEApplicationJSON, r.Anchor().Encode()) }},

		{http.MethodGet, v1 + "/evidence", open, get(byRef(r.Evidence))},
		{http.MethodGet, v1 + "/versions", open, get(byRef(func(ctx context.Context, ref manifest.Ref) (list body.List[model.Version], err error) {
			list.Items, err = r.Versions(ctx, ref.Name)
			return list, err
		}))},
		{http.MethodGet, v1 + "/ledger/status", open, get(s.status)},
		{http.MethodGet, v1 + "/ledger/proof", open, get(s.proof)},
		{http.MethodGet, v1 + "/ledger/entries", open, get(s.entries)},
		{http.MethodGet, v1 + "/releases/state", open, get(byRef(r.Lookup))},
		{http.MethodPost, v1 + "/names/check", open, post(namesBody, func(ctx context.Context, _ model.Actor, q model.NameQuery) (list body.List[model.NameAnswer], err error) {
			list.Items, err = r.CheckNames(ctx, q)
			return list, err
		})},
		{http.MethodPost, v1 + "/releases", open, post(pushBody, signed(r.Submit))},
		{http.MethodPost, v1 + "/publishers/request", open, post(smallBody, signed(r.RequestPublisher))},

		{http.MethodGet, v1 + "/releases", reader, get(s.releases)},
		{http.MethodGet, v1 + "/releases/review", reader, get(byRef(r.Review))},
		{http.MethodGet, v1 + "/publishers", reader, get(s.publishers)},
		{http.MethodGet, v1 + "/rules", reader, get(whole(r.Rules))},

		{http.MethodPost, v1 + "/releases/approve", reviewer, s.approve},
		{http.MethodPost, v1 + "/releases/reject", reviewer, s.rule(ledger.ReleaseReject)},
		{http.MethodPost, v1 + "/releases/quarantine", reviewer, s.rule(ledger.ReleaseQuarantine)},
		{http.MethodPost, v1 + "/releases/reinstate", reviewer, s.rule(ledger.ReleaseReinstate)},
		{http.MethodPost, v1 + "/releases/revoke", reviewer, s.rule(ledger.ReleaseRevoke)},
		{http.MethodPost, v1 + "/rescan", reviewer, post(smallBody, func(ctx context.Context, by model.Actor, p body.Page) (model.Rescan, error) {
			return r.Rescan(ctx, by, p.After)
		})},
		{http.MethodGet, v1 + "/audit", reviewer, unhurried(get(func(ctx context.Context, _ query) (model.Audit, error) { return r.Audit(ctx) }))},

		{http.MethodPost, v1 + "/publishers", admin, post(smallBody, r.AddPublisher)},
		{http.MethodPost, v1 + "/publishers/approve", admin, post(smallBody, func(ctx context.Context, by model.Actor, p body.Publisher) (model.PublisherChange, error) {
			return r.ApprovePublisher(ctx, by, p.ID)
		})},
		{http.MethodPost, v1 + "/publishers/block", admin, post(smallBody, r.BlockPublisher)},
		{http.MethodPost, v1 + "/publishers/retire", admin, post(smallBody, r.RetireKey)},
		{http.MethodPost, v1 + "/publishers/set", admin, post(smallBody, r.SetPublisher)},
		{http.MethodPost, v1 + "/rules", admin, post(smallBody, r.AddRule)},
		{http.MethodPost, v1 + "/rules/remove", admin, post(smallBody, r.RemoveRule)},
		{http.MethodPost, v1 + "/allowlist", admin, post(allowlistBody, r.Apply)},
		{http.MethodGet, v1 + "/tokens", admin, get(whole(r.Tokens))},
		{http.MethodPost, v1 + "/tokens", admin, post(smallBody, func(ctx context.Context, _ model.Actor, t body.NewToken) (model.Token, error) {
			return r.CreateToken(ctx, t.Name, t.Role, time.Duration(t.Seconds)*time.Second)
		})},
		{http.MethodPost, v1 + "/tokens/revoke", admin, post(smallBody, func(ctx context.Context, _ model.Actor, t body.Token) (model.Token, error) {
			return r.RevokeToken(ctx, t.ID)
		})},
	}
}

// unhurried lifts the server's time limits from a call whose work grows with the catalog. It still ends with its client.
func unhurried(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		// A writer that has no deadlines needs none lifted.
		control := http.NewResponseController(c.Response())
		_, _ = control.SetReadDeadline(time.Time{}), control.SetWriteDeadline(time.Time{})
		return next(c)
	}
}
