package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/migrations"
	"github.com/assay-mcp/assay/registry/postgres"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/destination"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/policy"
)

const (
	queryTimeout = 5 * time.Second
	// A used confirmation is remembered for clockSkew after it expires. One that expired more than half of
	// that ago counts as used, so instances with different clocks cannot accept one twice.
	clockSkew = time.Hour
	// These bound the used confirmations that a single instance, or the database, remembers.
	maxSpent, maxSpentRows = 100_000, 1_000_000
	// riskMemory is how long a principal's risk labels are kept after their last labelled call. The gateway
	// cannot tell where a conversation ends, and connecting again must not clear the labels.
	riskMemory = 8 * time.Hour
)

// ErrDatabase is wrapped by the error of a [New] that could not reach Postgres.
var ErrDatabase = errors.New("the gateway's database cannot be reached")

// openPolicyState returns what the guards' policy remembers between calls: confirmations and risk labels.
func (g *Gateway) openPolicyState(ctx context.Context, o Options) (state *guard.PolicyState, err error) {
	// Without a database the key is lost with the process, so a restart cannot make a used confirmation valid.
	key, spent := []byte(rand.Text()+rand.Text()), policy.NewMemoryStore(maxSpent)
	state = &guard.PolicyState{Risks: &memoryRisks{labels: map[string]riskLabels{}}}
	state.Destinations = new(destination.Memory)
	if o.DatabaseURL != "" {
		if g.database, key, err = openDatabase(ctx, o.DatabaseURL, o.Guard.Notice); err != nil {
			return nil, err
		}
		spent, state.Risks, state.Destinations = g.database, g.database, g.database
	}
	state.Confirmer, err = policy.NewConfirmer(key, spent)
	return state, err
}

// memoryRisks has the risk labels of a single instance. It grows only with principals that have a token.
type memoryRisks struct {
	pruning rateGate
	// mu guards labels.
	mu     sync.Mutex
	labels map[string]riskLabels
}

type riskLabels struct {
	risk  policy.Risk
	added time.Time
}

func (m *memoryRisks) AddRisk(_ context.Context, subject string, add policy.Risk) (policy.Risk, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.pruning.allow() {
		maps.DeleteFunc(m.labels, func(_ string, l riskLabels) bool { return time.Since(l.added) > riskMemory })
	}
	if add != 0 {
		m.labels[subject] = riskLabels{m.labels[subject].risk | add, time.Now()}
	}
	return m.labels[subject].risk, nil
}

// A database has the confirmations and risk labels that several instances share.
type database struct {
	db      *pgxpool.Pool
	notice  func(string)
	pruning rateGate
	// full says that there were too many used confirmations at the last count.
	full atomic.Bool
}

// openDatabase also returns the key with which all instances seal confirmations.
func openDatabase(ctx context.Context, url string, notice func(string)) (_ *database, key []byte, err error) {
	db, err := postgres.Open(ctx, url, migrations.UpGateway)
	if errors.Is(err, postgres.ErrUnreachable) {
		err = fmt.Errorf("%w: %w", ErrDatabase, err)
	}
	if err != nil {
		return nil, nil, err
	}
	// The update changes nothing. It makes the statement return a key that is already there.
	const insert = `INSERT INTO gateway_key (key) VALUES ($1) ON CONFLICT (one) DO UPDATE SET one = true RETURNING key`
	if err := db.QueryRow(ctx, insert, []byte(rand.Text()+rand.Text())).Scan(&key); err != nil {
		db.Close()
		return nil, nil, err
	}
	return &database{db: db, notice: notice}, key, nil
}

func (d *database) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return d.db.Ping(ctx)
}

// query runs a statement that returns one number. The operator gets a failure's cause, and the client does not.
func (d *database) query(ctx context.Context, statement string, args ...any) (n int64, err error) {
	bounded, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if err = d.db.QueryRow(bounded, statement, args...).Scan(&n); err == nil {
		return n, nil
	}
	if ctx.Err() == nil {
		d.notice(fmt.Sprintf("a call is refused, since the database failed: %v", err))
	}
	return 0, ErrDatabase
}

// Spend implements [policy.SpentStore]. If two instances get the same confirmation, the primary key decides.
func (d *database) Spend(ctx context.Context, id string, expires time.Time) (first bool, err error) {
	d.prune(ctx)
	if d.full.Load() {
		return false, errors.New("too many confirmations are remembered")
	}
	n, err := d.query(ctx, `WITH added AS (
			INSERT INTO gateway_spent (id, expires_at) SELECT $1, $2::timestamptz
			WHERE $2 > now() - $3::interval ON CONFLICT DO NOTHING RETURNING 1
		) SELECT count(*) FROM added`, id, expires, clockSkew/2)
	return n == 1, err
}

func (d *database) prune(ctx context.Context) {
	if !d.pruning.allow() {
		return
	}
	kept, err := d.query(ctx, `WITH spent AS (DELETE FROM gateway_spent WHERE expires_at < now() - $1::interval),
			seen AS (DELETE FROM gateway_seen WHERE seen_at < now() - $2::interval),
			held AS (DELETE FROM gateway_destinations WHERE seen_at < now() - $3::interval)
		SELECT count(*) FROM gateway_spent WHERE expires_at >= now() - $1::interval`,
		clockSkew, riskMemory, destination.Lifetime)
	if err == nil {
		d.full.Store(kept >= maxSpentRows)
	}
}

func (d *database) AddRisk(ctx context.Context, subject string, add policy.Risk) (policy.Risk, error) {
	key := manifest.Sum([]byte(subject)).Hex()
	if add == 0 {
		n, err := d.query(ctx, `SELECT coalesce(bit_or(risk), 0) FROM gateway_seen
			WHERE principal = $1 AND seen_at >= now() - $2::interval`, key, riskMemory)
		return policy.Risk(n), err
	}
	d.prune(ctx)
	n, err := d.query(ctx, `INSERT INTO gateway_seen AS kept (principal, risk, seen_at) VALUES ($1, $2, now())
		ON CONFLICT (principal) DO UPDATE SET seen_at = now(),
			risk = $2 | CASE WHEN kept.seen_at >= now() - $3::interval THEN kept.risk ELSE 0 END
		RETURNING risk`, key, int32(add), riskMemory)
	return policy.Risk(n), err
}
