package fleet

import (
	"context"
	"net/netip"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/registry/model"
)

const maxOldClients = 100_000

// OldClients records the addresses of clients that know no policy. Such a client never checks in, so its requests
// for the status are the only sign of it.
type OldClients struct {
	db *pgxpool.Pool

	// mu guards the fields below. It is never held while using the database.
	mu sync.Mutex
	// recorded has the addresses that were written since the last pruning, and stored is how many rows that left.
	recorded map[netip.Addr]bool
	stored   int64
}

// Record notes that an old client has called from this address. It writes at most once between two prunings.
func (o *OldClients) Record(ctx context.Context, address netip.Addr, actor model.Actor) error {
	if !o.isNew(address) {
		return nil
	}
	_, err := o.db.Exec(ctx, `INSERT INTO old_clients (address, actor, last_seen) VALUES ($1, $2, now())
		ON CONFLICT (address) DO UPDATE SET actor = $2, last_seen = now()`, address.String(), actor)
	return err
}

func (o *OldClients) isNew(address netip.Addr) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.recorded[address] || o.stored+int64(len(o.recorded)) >= maxOldClients {
		return false
	}
	if o.recorded == nil {
		o.recorded = map[netip.Addr]bool{}
	}
	o.recorded[address] = true
	return true
}

func (o *OldClients) forget(stored int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.recorded, o.stored = nil, stored
}

// List returns the addresses, the last seen first.
func (o *OldClients) List(ctx context.Context) ([]model.OldClient, error) {
	rows, _ := o.db.Query(ctx, `SELECT address, actor, last_seen FROM old_clients ORDER BY last_seen DESC, address`)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (c model.OldClient, _ error) {
		err := row.Scan(&c.Address, &c.Actor, &c.LastSeen)
		c.LastSeen = c.LastSeen.UTC()
		return c, err
	})
}
