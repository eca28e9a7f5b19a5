package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/reserve"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// lastShown remembers what the registry last showed each person of a review, a quarantine or a publisher's request. A
// decision that does not say what it rests on is compared with that.
type lastShown struct{ db *pgxpool.Pool }

// maxShown bounds what is remembered for one person. The oldest rows go first.
const maxShown = 5000

type machineKey struct{}

// FromMachine returns a context for a request from the machine that a client names. People who share a token are told
// apart by their machines. The name grants nothing, so the client may choose it.
func FromMachine(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, machineKey{}, name)
}

// machineOf returns a digest, because the name may have any length and any bytes.
func machineOf(ctx context.Context) string {
	name, _ := ctx.Value(machineKey{}).(string)
	return manifest.Sum([]byte(name)).Hex()
}

// A subject is something that a person may be shown, and then decide on.
type subject string

func reviewOf(ref manifest.Ref) subject {
	return subject(fmt.Sprint("review ", ref.Name.Lower(), "@", ref.Version))
}

func quarantineOf(ref manifest.Ref) subject {
	return subject(fmt.Sprint("quarantine ", ref.Name.Lower(), "@", ref.Version))
}

func requestOf(id ledger.PublisherID) subject { return subject("request " + id) }

// describeRequest identifies what the approval of a request would grant.
func describeRequest(p ledger.Publisher) string {
	return manifest.Sum(fmt.Appendln(nil, p.Identities, p.Namespaces)).String()
}

const orReplace = `ON CONFLICT (subject, person, machine) DO UPDATE SET shown = excluded.shown, shown_at = now()`

// remember ignores a full disk, because people must still be able to read what they may have to withdraw.
func (s lastShown) remember(ctx context.Context, to model.Actor, shown map[subject]string) error {
	if len(shown) == 0 {
		return nil
	}
	// Rows are written in order, so that two requests cannot deadlock.
	subjects := slices.Sorted(maps.Keys(shown))
	var values []string
	for _, about := range subjects {
		values = append(values, shown[about])
	}
	batch := &pgx.Batch{}
	batch.Queue(`INSERT INTO last_shown SELECT *, $1::text, $2::text FROM unnest($3::text[], $4::text[]) `+orReplace,
		to.Person(), machineOf(ctx), subjects, values)
	batch.Queue(`DELETE FROM last_shown WHERE (subject, person, machine) IN (
		SELECT subject, person, machine FROM last_shown WHERE person = $1 AND shown_at <= (
			SELECT shown_at FROM last_shown WHERE person = $1 ORDER BY shown_at DESC OFFSET $2 LIMIT 1)
		FOR UPDATE SKIP LOCKED)`, to.Person(), maxShown)
	err := s.db.SendBatch(ctx, batch).Close()
	// Many hosted databases turn read-only when they are full.
	const readOnly = "25006"
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok && pg.Code == readOnly || reserve.IsDatabaseFull(err) {
		return nil
	}
	return err
}

// recall returns what the person was last shown on this machine, or else on any other, or else "".
func (s lastShown) recall(ctx context.Context, to model.Actor, about subject) (shown string, _ error) {
	err := s.db.QueryRow(ctx, `SELECT coalesce((SELECT shown FROM last_shown WHERE subject = $1 AND person = $2
		ORDER BY machine = $3 DESC, shown_at DESC LIMIT 1), '')`, about, to.Person(), machineOf(ctx)).Scan(&shown)
	return shown, err
}

// forgetShown is for a person who changes a subject, and so knows that it has changed. It leaves an empty row, because
// the rows of other machines must stay: they may belong to someone else with the same token.
func forgetShown(ctx context.Context, w *journal.Write, to model.Actor, about subject) {
	w.Rows.Queue(`INSERT INTO last_shown SELECT subject, '', person, $3::text FROM last_shown
		WHERE subject = $1 AND person = $2 LIMIT 1 `+orReplace, about, to.Person(), machineOf(ctx))
}

// forgetReview ends a review for everyone. If a rescan flags the release later, that begins another one.
func forgetReview(w *journal.Write, ref manifest.Ref) {
	w.Rows.Queue(`DELETE FROM last_shown WHERE subject = $1`, reviewOf(ref))
}

// ShowTo is [Reviews.Review] for a person who may go on to approve or reinstate the release.
func (r *Reviews) ShowTo(ctx context.Context, to model.Actor, ref manifest.Ref) (model.Review, error) {
	review, err := r.Review(ctx, ref)
	if err != nil {
		return review, err
	}
	shown := map[subject]string{}
	if review.IsQueued() {
		shown[reviewOf(review.Ref)] = review.Shown.String()
	} else if review.State == ledger.Quarantined {
		shown[quarantineOf(review.Ref)] = strconv.FormatInt(review.SetbackEntry, 10)
	}
	return review, r.shown.remember(ctx, to, shown)
}

// shownReview is the default of [model.ApprovalRequest.Shown].
func (r *Reviews) shownReview(ctx context.Context, to model.Actor, ref manifest.Ref) (manifest.Digest, error) {
	shown, err := r.shown.recall(ctx, to, reviewOf(ref))
	if shown == "" {
		return manifest.Digest{}, err
	}
	return manifest.ParseDigest(shown)
}

// shownQuarantine is the default of [model.Decision.Quarantine].
func (r *Reviews) shownQuarantine(ctx context.Context, to model.Actor, ref manifest.Ref) (int64, error) {
	shown, err := r.shown.recall(ctx, to, quarantineOf(ref))
	if shown == "" {
		return 0, err
	}
	return strconv.ParseInt(shown, 10, 64)
}

// ShowTo is [Publishers.List] for a person who may go on to approve one of the requests.
func (r *Publishers) ShowTo(
	ctx context.Context, to model.Actor, after ledger.PublisherID,
) ([]model.PublisherInfo, error) {
	list, err := r.List(ctx, after)
	if err != nil {
		return nil, err
	}
	shown := map[subject]string{}
	for _, p := range list {
		if p.State == ledger.PublisherUnreviewed {
			shown[requestOf(p.ID)] = describeRequest(p.Publisher)
		}
	}
	return list, r.shown.remember(ctx, to, shown)
}
