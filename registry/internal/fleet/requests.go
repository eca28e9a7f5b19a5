package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/checkin"
)

const (
	// maxOpenRequests bounds what strangers can store before a curator acts.
	maxOpenRequests = 1000
	requestColumns  = `id, name, reason, requester, verified, created_at, state, answer, answered_by, answered_at`
)

// Requests keeps people's requests for servers, and the curators' answers.
type Requests struct{ DB *pgxpool.Pool }

// Add stores a request. signedInAs is the name that the issuer vouches for, or empty.
func (r *Requests) Add(ctx context.Context, n model.NewRequest, signedInAs string) (model.Request, error) {
	if strings.TrimSpace(string(n.Name)) == "" || strings.TrimSpace(n.Reason) == "" {
		return model.Request{}, model.Errorf(model.Invalid, "a request needs a server's name and a reason")
	}
	if err := review.CheckReason(n.Reason); err != nil {
		return model.Request{}, err
	}
	request, err := scanRequest(r.DB.QueryRow(ctx, `
		INSERT INTO server_requests (id, name, reason, requester, verified, created_at, state)
		SELECT $1, $2, $3, $4, $5, now(), $6::text WHERE (SELECT count(*) FROM server_requests WHERE state = $6) < $7
		RETURNING `+requestColumns, strings.ToLower(rand.Text()[:16]), n.Name, n.Reason,
		cmp.Or(signedInAs, string(n.User)), signedInAs != "", model.RequestOpen, maxOpenRequests))
	if errors.Is(err, pgx.ErrNoRows) {
		err = model.Errorf(model.QueueFull, "the limit of %d requests is waiting already", maxOpenRequests)
	}
	return request, err
}

// Find returns the request with this id.
func (r *Requests) Find(ctx context.Context, id string) (model.Request, error) {
	// NewText keeps bytes that Postgres refuses out of the query.
	row := r.DB.QueryRow(ctx, `SELECT `+requestColumns+` FROM server_requests WHERE id = $1`, checkin.NewText(id))
	request, err := scanRequest(row)
	if errors.Is(err, pgx.ErrNoRows) {
		err = model.Errorf(model.NotFound, "no request has the id %.40q", id)
	}
	return request, err
}

// List returns the open requests, oldest first, and then the last [model.PageSize] that were answered.
func (r *Requests) List(ctx context.Context) ([]model.Request, error) {
	rows, _ := r.DB.Query(ctx, `
		(SELECT `+requestColumns+` FROM server_requests WHERE state = $1) UNION ALL
		(SELECT `+requestColumns+` FROM server_requests WHERE state <> $1 ORDER BY answered_at DESC LIMIT $2)
		ORDER BY answered_at DESC NULLS FIRST, created_at`, model.RequestOpen, model.PageSize)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (model.Request, error) { return scanRequest(row) })
}

// Answer accepts or declines a request, in place of any earlier answer.
func (r *Requests) Answer(ctx context.Context, by model.Actor, a model.RequestAnswer) (model.Request, error) {
	if a.State != model.RequestAccepted && a.State != model.RequestDeclined || strings.TrimSpace(a.Reason) == "" {
		return model.Request{}, model.Errorf(model.Invalid, "an answer is accepted or declined, and has a reason")
	}
	request, err := r.Find(ctx, a.ID)
	if err := cmp.Or(err, review.CheckReason(a.Reason)); err != nil {
		return request, err
	}
	return scanRequest(r.DB.QueryRow(ctx, `
		UPDATE server_requests SET state = $2, answer = $3, answered_by = $4, answered_at = now() WHERE id = $1
		RETURNING `+requestColumns, request.ID, a.State, a.Reason, by))
}

func scanRequest(row pgx.Row) (r model.Request, err error) {
	var answered pgtype.Timestamptz
	var user string
	err = row.Scan(&r.ID, &r.Name, &r.Reason, &user, &r.Verified, &r.CreatedAt,
		&r.State, &r.Answer, &r.AnsweredBy, &answered)
	r.User, r.CreatedAt, r.AnsweredAt = checkin.NewText(user), r.CreatedAt.UTC(), answered.Time.UTC()
	return r, err
}
