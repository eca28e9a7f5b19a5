package api

import (
	"cmp"
	"context"
	"strconv"

	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/api/internal/body"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

type health struct {
	OK bool `json:"ok"`
}

// signed adapts a call whose author is named by its signature, not by a token.
func signed[B, T any](f func(context.Context, B) (T, error)) func(context.Context, model.Actor, B) (T, error) {
	return func(ctx context.Context, _ model.Actor, b B) (T, error) { return f(ctx, b) }
}

// whole adapts a list that has one page.
func whole[T any](f func(context.Context) ([]T, error)) func(context.Context, query) (body.List[T], error) {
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
			return none, &model.Error{Code: model.Invalid, Message: "name is required"}
		}
		return f(ctx, ref)
	}
}

// approve ties a vote to the API token that casts it.
func (s *server) approve(c echo.Context) error {
	return post(smallBody, func(ctx context.Context, by model.Actor, v model.ApprovalRequest) (model.Tally, error) {
		v.TokenID = callerOf(c).tokenID
		return s.registry.Approve(ctx, by, v)
	})(c)
}

func (s *server) rule(action ledger.Action) echo.HandlerFunc {
	return post(smallBody, func(ctx context.Context, by model.Actor, r model.Decision) (model.DecisionResult, error) {
		return s.registry.Rule(ctx, by, action, r)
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

func (s *server) releases(ctx context.Context, q query) (list body.List[model.Release], err error) {
	f := model.Filter{State: ledger.State(q.c.QueryParam("state")), Queued: q.c.QueryParam("queued") == "true"}
	if err := cmp.Or(q.text("name", &f.Name), q.number("after", &f.After)); err != nil {
		return list, err
	}
	if list.Items, err = s.registry.Releases(ctx, f); len(list.Items) == model.PageSize {
		list.Next = strconv.FormatInt(list.Items[model.PageSize-1].Entry, 10)
	}
	return list, err
}

func (s *server) publishers(ctx context.Context, q query) (list body.List[model.PublisherInfo], err error) {
	var after ledger.PublisherID
	if err := q.text("after", &after); err != nil {
		return list, err
	}
	if list.Items, err = s.registry.Publishers(ctx, after); len(list.Items) == model.PageSize {
		list.Next = string(list.Items[model.PageSize-1].ID)
	}
	return list, err
}
