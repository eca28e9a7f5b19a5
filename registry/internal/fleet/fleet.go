// Package fleet keeps what machines and people tell a registry: check-ins, and requests for servers.
//
// [Inventory] stores check-ins and answers questions about them. [Requests] stores requests and their answers.
// None of this is in the ledger, and no decision depends on it. Callers check what a role may do.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/registry/postgres"
	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/await"
)

const (
	// defaultRetention is how long a device and its history are kept after its last check-in.
	defaultRetention = 400 * 24 * time.Hour
	// A device counts as present for this long after a check-in. A pod gets a new id at each start, and checks in
	// for as long as it runs, so it is soon known to be gone.
	machinePresence = 30 * 24 * time.Hour
	podPresence     = 3 * checkin.Interval
	// A pod that is silent for podEnded is not expected to come back.
	podEnded = 24 * time.Hour

	maxDevices = 1_000_000
	// maxHistory bounds the releases that are kept of one device, besides those that it has now.
	maxHistory = 2000
	// maxWriters leaves most of the database's connections to other requests, however many machines check in.
	maxWriters    = 2
	pruneInterval = time.Hour
)

// Options configure an [Inventory].
type Options struct {
	DB        *pgxpool.Pool
	Retention time.Duration
	// Policy returns the digest of the organisation's policy, and whether it asks for check-ins.
	// The digest is zero if there is no policy.
	Policy func(context.Context) (digest manifest.Digest, checkIn bool, err error)
	// Label fills in the labels of releases that machines have reported.
	Label func(context.Context, LabelTargets) error
	Log   *slog.Logger
}

// LabelTargets has the places in an answer at which each release's label belongs.
type LabelTargets map[ledger.Release][]*model.ReleaseLabel

func (t LabelTargets) add(r ledger.Release, at *model.ReleaseLabel) { t[r] = append(t[r], at) }

// An Inventory knows which machines run which servers.
type Inventory struct {
	Options
	OldClients *OldClients
	writers    chan struct{}
	// room is how many more devices may be added. Other replicas' additions count from the next pruning on.
	room atomic.Int64
}

// NewInventory returns the inventory in a database. The caller runs [Inventory.Maintain].
func NewInventory(o Options) *Inventory {
	o.Retention = cmp.Or(o.Retention, defaultRetention)
	in := &Inventory{Options: o, OldClients: &OldClients{db: o.DB}, writers: make(chan struct{}, maxWriters)}
	in.room.Store(maxDevices)
	return in
}

// CheckIn stores a report. signedInAs is the name that the issuer vouches for, or empty.
func (in *Inventory) CheckIn(ctx context.Context, r checkin.Verified, signedInAs string) error {
	select {
	case in.writers <- struct{}{}:
		defer func() { <-in.writers }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if _, wanted, err := in.Policy(ctx); err != nil || !wanted {
		return cmp.Or(err, model.Errorf(model.Conflict, "the organisation's policy does not have checkIn: true"))
	}
	// Without a lease, a frozen replica would keep the device's row, and its next check-ins would hold every writer.
	return postgres.Leased(ctx, in.DB, func(tx pgx.Tx) error {
		// Postgres keeps the plans that it made while the tables were empty, and those would read every row.
		if _, err := tx.Exec(ctx, `SET LOCAL enable_seqscan = off`); err != nil {
			return err
		}
		isNew, err := storeDevice(ctx, tx, r, signedInAs)
		if err != nil {
			return err
		}
		if isNew && in.room.Add(-1) < 0 {
			return model.Errorf(model.QueueFull, "this registry knows the limit of %d devices", maxDevices)
		}
		return storeServers(ctx, tx, r)
	})
}

// storeDevice also locks the device's row, so that its reports are stored one after another.
func storeDevice(ctx context.Context, tx pgx.Tx, r checkin.Verified, signedInAs string) (isNew bool, _ error) {
	machine, err := json.Marshal(r.Machine)
	if err != nil {
		return false, err
	}
	presence := machinePresence
	if r.Workload != "" {
		presence = podPresence
	}
	// Postgres leaves xmax zero in a row that the statement has inserted.
	err = tx.QueryRow(ctx, `
		INSERT INTO devices AS old (id, sequence, machine, signed_in_as, verified, last_seen, present_until)
		VALUES ($1, $2, $3, $4::text, $4 <> '', now(), now() + $5)
		ON CONFLICT (id) DO UPDATE SET sequence = $2, machine = $3, verified = $4 <> '',
			signed_in_as = coalesce(nullif($4, ''), old.signed_in_as), last_seen = now(), present_until = now() + $5
		WHERE old.sequence < $2
		RETURNING xmax = 0`, r.Device.Hex(), r.Sequence, machine, signedInAs, presence).Scan(&isNew)
	if errors.Is(err, pgx.ErrNoRows) {
		return false, model.Errorf(model.Conflict, "the registry has this check-in, or a newer one, already")
	}
	return isNew, err
}

// storeServers only adds to a device's history: no report removes a release, a credential or a caller, shortens a
// use or lowers a count.
func storeServers(ctx context.Context, tx pgx.Tx, r checkin.Verified) error {
	id, batch, now := r.Device.Hex(), &pgx.Batch{}, time.Now()
	// A machine's clock may be ahead.
	untilNow := func(t time.Time) pgtype.Timestamptz {
		if t.After(now) {
			t = now
		}
		return pgtype.Timestamptz{Time: t, Valid: !t.IsZero()}
	}
	digests := []string{}
	for _, s := range r.Servers {
		digests = append(digests, s.Digest.String())
		batch.Queue(`
			INSERT INTO device_servers AS old (device, digest, name, version, state, present, calls,
				first_used, last_used, credentials, callers, changes, changed)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
			ON CONFLICT (device, digest) DO UPDATE SET state = $5, present = $6, calls = greatest(old.calls, $7),
				first_used = least(old.first_used, $8), last_used = greatest(old.last_used, $9),
				credentials = `+extended("credentials", checkin.MaxCredentials)+`,
				callers = `+extended("callers", checkin.MaxCallers)+`,
				changes = CASE WHEN $13 THEN $12 ELSE old.changes END, changed = old.changed OR $13`,
			id, s.Digest.String(), s.Name, s.Version, s.State, s.Present, s.Calls, untilNow(s.FirstUsed),
			untilNow(s.LastUsed), notNil(s.Credentials), notNil(s.Callers), notNil(s.Changes), len(s.Changes) > 0)
	}
	batch.Queue(`UPDATE device_servers SET present = false WHERE device = $1 AND present AND digest <> ALL ($2)`,
		id, digests)
	batch.Queue(`DELETE FROM device_servers WHERE device = $1 AND digest = ANY (ARRAY(
		SELECT digest FROM device_servers WHERE device = $1 AND NOT present
		ORDER BY last_used DESC NULLS LAST OFFSET $2))`, id, maxHistory)
	return tx.SendBatch(ctx, batch).Close()
}

// extended returns the expression that adds a report's new names to a stored list. The list may grow to twice the
// limit of one report.
func extended(column string, limit int) string {
	return fmt.Sprintf(`CASE WHEN old.%[1]s @> excluded.%[1]s THEN old.%[1]s ELSE old.%[1]s || to_jsonb(ARRAY(
		SELECT item FROM jsonb_array_elements(excluded.%[1]s) item WHERE NOT old.%[1]s @> item
		LIMIT %[2]d - jsonb_array_length(old.%[1]s))) END`, column, 2*limit)
}

// notNil keeps the driver from storing an empty list as NULL.
func notNil[T any](list []T) []T { return append([]T{}, list...) }

// Maintain deletes what is older than the retention, now and then, until ctx ends.
func (in *Inventory) Maintain(ctx context.Context) {
	for ctx.Err() == nil {
		if err := in.Prune(ctx); err != nil && ctx.Err() == nil {
			in.Log.Warn("cannot delete old check-ins", "error", err)
		}
		await.Sleep(ctx, pruneInterval)
	}
}

// mergeEndedPods keeps only the last of the ended pods that have reported the same things for one workload, and adds
// the use of the others to it. A busy cluster so takes one place in the fleet for each workload, and not for each pod.
// It adds only the pods that it has deleted itself, so two replicas never add one twice.
const mergeEndedPods = `
	WITH ended AS (
		SELECT id, first_value(id) OVER (
			PARTITION BY machine->>'workload', machine->>'user', machine->>'truncated', signed_in_as, ARRAY(
				SELECT (digest, name, version, state, present, credentials, callers, changes)::text
				FROM device_servers WHERE device = id ORDER BY digest)
			ORDER BY last_seen DESC, id) AS last
		FROM devices WHERE machine->>'workload' <> '' AND last_seen < now() - $1::interval
	), deleted AS (
		DELETE FROM devices d USING ended WHERE d.id = ended.id AND d.id <> last RETURNING d.id, last
	), used AS (
		SELECT last, digest, sum(calls) AS calls, min(first_used) AS first_used, max(last_used) AS last_used
		FROM deleted JOIN device_servers ON device = id GROUP BY last, digest
	)
	UPDATE device_servers s SET calls = least(s.calls + used.calls, $2::bigint),
		first_used = least(s.first_used, used.first_used), last_used = greatest(s.last_used, used.last_used)
	FROM used WHERE s.device = last AND s.digest = used.digest`

// Prune deletes what is older than the retention, and merges the pods that have ended.
func (in *Inventory) Prune(ctx context.Context) error {
	batch := &pgx.Batch{}
	batch.Queue(`DELETE FROM devices WHERE last_seen < now() - $1::interval`, in.Retention)
	batch.Queue(`DELETE FROM device_servers WHERE NOT present AND last_used < now() - $1::interval`, in.Retention)
	batch.Queue(mergeEndedPods, podEnded, int64(math.MaxInt64))
	batch.Queue(`DELETE FROM server_requests WHERE answered_at < now() - $1::interval`, in.Retention)
	batch.Queue(`DELETE FROM old_clients WHERE last_seen < now() - $1::interval`, min(in.Retention, machinePresence))
	batch.Queue(`SELECT (SELECT count(*) FROM devices), (SELECT count(*) FROM old_clients)`).QueryRow(
		func(row pgx.Row) error {
			var devices, addresses int64
			if err := row.Scan(&devices, &addresses); err != nil {
				return err
			}
			in.room.Store(maxDevices - devices)
			in.OldClients.forget(addresses)
			return nil
		})
	return in.DB.SendBatch(ctx, batch).Close()
}
