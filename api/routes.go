package api

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/base64"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/api/internal/body"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

//go:embed openapi.yaml
var openAPI []byte

// v1 is the prefix of Assay's own routes.
const v1 = "/api/v1"

// pushOverhead is the room in a push for the publisher's bundle, in addition to the manifest.
const pushOverhead = 256 << 10

var (
	namesBody     = bodyLimit{256 << 10, "the names are larger than the limit of 256 KiB"}
	allowlistBody = bodyLimit{16 << 20, "the allowlist is larger than the limit of 16 MiB"}
)

type route struct {
	method, path string
	access       access
	handle       echo.HandlerFunc
}

// routes returns Assay's own routes. Names and versions are sent in the query or the body, because a proxy might decode
// their slashes in a path.
func (s *server) routes() []route {
	r := s.registry
	pushBody := bodyLimit{
		int64(base64.StdEncoding.EncodedLen(r.Limits().Bytes)) + pushOverhead,
		fmt.Sprintf("the manifest is larger than this registry's limit of %d bytes (max-manifest-bytes)",
			r.Limits().Bytes),
	}
	return []route{
		{http.MethodGet, "/healthz", anyone, get(func(context.Context, query) (health, error) {
			return health{OK: true}, nil
		})},
		{http.MethodGet, "/readyz", anyone, get(s.ready)},
		{http.MethodGet, v1 + "/openapi.yaml", anyone, func(c echo.Context) error {
			return sendBytes(c, "application/yaml", openAPI)
		}},
		{http.MethodGet, v1 + "/trust", anyone, func(c echo.Context) error {
			return sendBytes(c, echo.MIMEApplicationJSON, r.Anchor().Encode())
		}},

		{http.MethodGet, v1 + "/evidence", open, get(byRef(r.Releases.Evidence))},
		{http.MethodGet, v1 + "/versions", open,
			get(byRef(func(ctx context.Context, ref manifest.Ref) (list body.List[model.Version], err error) {
				list.Items, err = r.Releases.Versions(ctx, ref.Name)
				return list, err
			}))},
		{http.MethodGet, v1 + "/search", open, get(s.search)},
		{http.MethodGet, v1 + "/uses", open, get(s.uses)},
		{http.MethodGet, v1 + "/ledger/status", open, get(s.status)},
		{http.MethodGet, v1 + "/ledger/proof", open, get(s.proof)},
		{http.MethodGet, v1 + "/ledger/entries", open, get(s.entries)},
		{http.MethodGet, v1 + "/releases/state", open, get(byRef(r.Releases.Lookup))},
		{http.MethodPost, v1 + "/names/check", open, s.uploads.admit(namesBody.bytes, post(namesBody,
			func(ctx context.Context, _ model.Actor, q model.NameQuery) (list body.List[model.NameAnswer], err error) {
				list.Items, err = r.Allowlist.CheckNames(ctx, q)
				return list, err
			}))},
		{http.MethodPost, v1 + "/releases", open, s.push(pushBody)},
		{http.MethodPost, v1 + "/publishers/request", open, post(smallBody, signed(r.Publishers.Request))},

		{http.MethodGet, v1 + "/releases", reader, get(s.releases)},
		{http.MethodGet, v1 + "/releases/review", reader, s.review},
		{http.MethodGet, v1 + "/releases/archive", reader, get(byRef(r.Code.Archive))},
		{http.MethodGet, v1 + "/publishers", reader, get(s.publishers)},
		{http.MethodGet, v1 + "/rules", reader, get(singlePage(r.Allowlist.Rules))},

		{http.MethodPost, v1 + "/releases/approve", reviewer, s.approve},
		{http.MethodPost, v1 + "/releases/reject", reviewer, s.decide(ledger.ReleaseReject)},
		{http.MethodPost, v1 + "/releases/quarantine", reviewer, s.decide(ledger.ReleaseQuarantine)},
		{http.MethodPost, v1 + "/releases/reinstate", reviewer, s.decide(ledger.ReleaseReinstate)},
		{http.MethodPost, v1 + "/releases/revoke", reviewer, s.decide(ledger.ReleaseRevoke)},
		{http.MethodPost, v1 + "/rescan", reviewer,
			post(smallBody, func(ctx context.Context, by model.Actor, p body.Page) (model.Rescan, error) {
				return r.Reviews.Rescan(ctx, by, p.After)
			})},
		{http.MethodGet, v1 + "/audit", reviewer,
			withoutDeadline(get(func(ctx context.Context, _ query) (model.Audit, error) { return r.Audit(ctx) }))},

		{http.MethodPost, v1 + "/publishers", admin, post(smallBody, r.Publishers.Add)},
		{http.MethodPost, v1 + "/publishers/approve", admin, post(smallBody, r.Publishers.Approve)},
		{http.MethodPost, v1 + "/publishers/refuse", admin, post(smallBody, r.Publishers.Refuse)},
		{http.MethodPost, v1 + "/publishers/block", admin, post(smallBody, r.Publishers.Block)},
		{http.MethodPost, v1 + "/publishers/retire", admin, post(smallBody, r.Publishers.RetireKey)},
		{http.MethodPost, v1 + "/publishers/set", admin, post(smallBody, r.Publishers.Set)},
		{http.MethodPost, v1 + "/rules", admin, post(smallBody, r.Allowlist.AddRule)},
		{http.MethodPost, v1 + "/rules/remove", admin, post(smallBody, r.Allowlist.RemoveRule)},
		{http.MethodPost, v1 + "/allowlist", admin,
			s.uploads.admit(allowlistBody.bytes, post(allowlistBody, r.Allowlist.Apply))},
		{http.MethodGet, v1 + "/tokens", admin, get(singlePage(r.Tokens.List))},
		{http.MethodPost, v1 + "/tokens", admin,
			post(smallBody, func(ctx context.Context, _ model.Actor, t body.NewToken) (model.Token, error) {
				return r.Tokens.Create(ctx, t.Name, t.Role, time.Duration(t.Seconds)*time.Second)
			})},
		{http.MethodPost, v1 + "/tokens/revoke", admin,
			post(smallBody, func(ctx context.Context, _ model.Actor, t body.Token) (model.Token, error) {
				return r.Tokens.Revoke(ctx, t.ID)
			})},
	}
}

// withoutDeadline removes the server's time limits for a request whose work grows with the catalog. The request still
// ends when its client disconnects.
func withoutDeadline(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		// An error means that the writer has no deadlines to remove.
		control := http.NewResponseController(c.Response())
		_, _ = control.SetReadDeadline(time.Time{}), control.SetWriteDeadline(time.Time{})
		return next(c)
	}
}

type health struct {
	OK bool `json:"ok"`
}

// ready reports a full disk. A load balancer asks with exclude=disk, because it must still let withdrawals and
// statuses through.
func (s *server) ready(ctx context.Context, q query) (health, error) {
	if q.c.QueryParam("exclude") != "disk" {
		if err := s.registry.Ledger.CheckDisk(); err != nil {
			return health{}, err
		}
	}
	return health{OK: true}, s.registry.Ledger.Ready(ctx)
}

// signed adapts a call whose author is identified by a signature instead of a token.
func signed[B, T any](f func(context.Context, B) (T, error)) func(context.Context, model.Actor, B) (T, error) {
	return func(ctx context.Context, _ model.Actor, b B) (T, error) { return f(ctx, b) }
}

// singlePage adapts a list that is never split into pages.
func singlePage[T any](f func(context.Context) ([]T, error)) func(context.Context, query) (body.List[T], error) {
	return func(ctx context.Context, _ query) (list body.List[T], err error) {
		list.Items, err = f(ctx)
		return list, err
	}
}

func byRef[T any](f func(context.Context, manifest.Ref) (T, error)) func(context.Context, query) (T, error) {
	return func(ctx context.Context, q query) (none T, _ error) {
		var ref manifest.Ref
		if err := cmp.Or(q.text("name", &ref.Name), q.text("version", &ref.Version)); err != nil {
			return none, err
		}
		if ref.Name == "" {
			return none, model.Errorf(model.Invalid, "name is required")
		}
		return f(ctx, ref)
	}
}

// approve records which API token cast the vote.
func (s *server) approve(c echo.Context) error {
	return post(smallBody, func(ctx context.Context, by model.Actor, v model.ApprovalRequest) (model.Tally, error) {
		v.TokenID = callerOf(c).tokenID
		return s.registry.Reviews.Approve(ctx, by, v)
	})(c)
}

func (s *server) decide(action ledger.Action) echo.HandlerFunc {
	return post(smallBody, func(ctx context.Context, by model.Actor, r model.Decision) (model.DecisionResult, error) {
		result, err := s.registry.Reviews.Decide(ctx, by, action, r)
		if err == nil {
			result.Machines = s.countMachines(ctx, r.Name, result.Releases)
		}
		return result, err
	})
}

func (s *server) search(ctx context.Context, q query) (model.SearchResult, error) {
	search := model.Search{Text: q.c.QueryParam("q"), Withdrawn: q.c.QueryParam("withdrawn") == "true"}
	var skip int64
	if err := cmp.Or(q.text("publisher", &search.Publisher), q.number("skip", &skip)); err != nil {
		return model.SearchResult{}, err
	}
	search.Skip = int(min(skip, math.MaxInt32))
	result, err := s.catalog.Search(ctx, search)
	label := s.registry.Code.Labeler(ctx)
	for i := range result.Hits {
		result.Hits[i].Code = label(result.Hits[i].Digest)
	}
	return result, err
}

func (s *server) status(ctx context.Context, q query) (ledger.Update, error) {
	var size int64
	var withdrawn manifest.Digest
	if err := cmp.Or(q.number("size", &size), q.text("withdrawn", &withdrawn)); err != nil {
		return ledger.Update{}, err
	}
	s.noteOldClient(q.c)
	return s.registry.Ledger.Status(ctx, size, withdrawn)
}

func (s *server) proof(ctx context.Context, q query) (ledger.Proof, error) {
	var entry, size int64
	if err := cmp.Or(q.number("entry", &entry), q.number("size", &size)); err != nil {
		return ledger.Proof{}, err
	}
	return s.registry.Ledger.Prove(ctx, entry, size)
}

func (s *server) entries(ctx context.Context, q query) (ledger.Page, error) {
	var start int64
	if err := q.number("start", &start); err != nil {
		return ledger.Page{}, err
	}
	return s.registry.Ledger.Entries(ctx, start)
}

func (s *server) releases(ctx context.Context, q query) (list body.List[model.Listed], err error) {
	f := model.Filter{State: ledger.State(q.c.QueryParam("state")), Queued: q.c.QueryParam("queued") == "true"}
	if err := cmp.Or(q.text("name", &f.Name), q.number("after", &f.After)); err != nil {
		return list, err
	}
	list.Items, err = s.registry.Reviews.List(ctx, f)
	if len(list.Items) == model.PageSize {
		list.Next = strconv.FormatInt(list.Items[model.PageSize-1].Entry, 10)
	}
	return list, err
}

func (s *server) publishers(ctx context.Context, q query) (list body.List[model.PublisherInfo], err error) {
	var after ledger.PublisherID
	if err := q.text("after", &after); err != nil {
		return list, err
	}
	list.Items, err = s.registry.Publishers.ShowTo(ctx, callerOf(q.c).actor, after)
	if len(list.Items) == model.PageSize {
		list.Next = string(list.Items[model.PageSize-1].ID)
	}
	return list, err
}
