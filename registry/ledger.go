package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/reserve"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	// renewAfter is how old a status may be when a client asks for it. The status is renewed on demand,
	// because a timer could be missed, for example while the machine sleeps.
	renewAfter     = 10 * time.Second
	entriesPerPage = 1000
	// readyTimeout is how long a database may take to count as answering.
	readyTimeout = 3 * time.Second
)

// A Ledger serves the signed status, the entries and their proofs. It also runs every transaction of the
// registry's other parts, and keeps the state in memory that they decide by.
type Ledger struct {
	journal *journal.Journal
	// The follower's lock guards state, which is used only through [fromState].
	follower journal.Follower
	state    *state.State
	reserve  reserve.Reserve
}

func newLedger(j *journal.Journal, room reserve.Reserve) *Ledger {
	return &Ledger{journal: j, state: state.New(), reserve: room}
}

// read returns what f finds in one snapshot of the database. f must not use the blobs.
func read[T any](ctx context.Context, l *Ledger, f func(*journal.View) (T, error)) (result T, err error) {
	err = l.journal.Read(ctx, keepResult(&result, f))
	return result, asRefusal(err)
}

// slowRead is [read] for an f that uses the blobs. No status and no withdrawal waits for it.
func slowRead[T any](ctx context.Context, l *Ledger, f func(*journal.View) (T, error)) (result T, err error) {
	err = l.journal.SlowRead(ctx, keepResult(&result, f))
	return result, asRefusal(err)
}

// write commits all that f does, or nothing. Its result has no meaning if there is an error. f must not use the blobs.
func write[T any](ctx context.Context, l *Ledger, f func(*journal.Write) (T, error)) (T, error) {
	return writeAs(ctx, l, writeMode{}, f)
}

// slowWrite is [write] for an f that uses the blobs. f must follow the rules of [journal.Journal.SlowWrite].
func slowWrite[T any](ctx context.Context, l *Ledger, f func(*journal.Write) (T, error)) (result T, err error) {
	err = l.unlessDiskFull(func() error { return l.journal.SlowWrite(ctx, keepResult(&result, f)) })
	return result, asRefusal(err)
}

// A writeMode says how a write differs from an ordinary one.
type writeMode struct {
	// dryRun rolls the transaction back, and still returns the result.
	dryRun bool
	// withdraws is for a decision that takes trust away. It may use the disk's reserve, and may therefore run twice.
	withdraws bool
}

var errDryRun = errors.New("dry run")

// writeAs is [write] in the given mode.
func writeAs[T any](
	ctx context.Context, l *Ledger, mode writeMode, f func(*journal.Write) (T, error),
) (result T, err error) {
	transact := func() error {
		return l.journal.Write(ctx, func(w *journal.Write) (err error) {
			if result, err = f(w); err == nil && mode.dryRun {
				return errDryRun
			}
			return err
		})
	}
	if mode.withdraws {
		err = l.reserve.Use(ctx, transact)
	} else {
		err = l.unlessDiskFull(transact)
	}
	if errors.Is(err, errDryRun) {
		return result, nil
	}
	return result, asRefusal(err)
}

// keepResult adapts f to a transaction that returns only an error.
func keepResult[Tx, T any](result *T, f func(Tx) (T, error)) func(Tx) error {
	return func(tx Tx) (err error) {
		*result, err = f(tx)
		return err
	}
}

// unlessDiskFull runs a write that may not use the disk's reserve.
func (l *Ledger) unlessDiskFull(transact func() error) error {
	if l.DiskFull() {
		return model.Errorf(model.DiskFull,
			"the registry's disk is full, so nothing was changed; its reserve is only for withdrawals")
	}
	err := transact()
	if reserve.IsDatabaseFull(err) {
		l.reserve.Refused()
	}
	return err
}

// collect returns the result of f for each item, and stops at the first error.
func collect[T, R any](items []T, f func(T) (R, error)) (results []R, _ error) {
	for _, item := range items {
		result, err := f(item)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}

// fromState brings the state up to the view's head, and returns what get finds there. get runs under the state's
// lock, so it must copy what it returns. The state does not have the entries of the current transaction.
func fromState[T any](ctx context.Context, l *Ledger, v *journal.View, get func(*state.State) T) (result T, err error) {
	err = l.follower.Follow(ctx, v, l.state.Apply, func() { result = get(l.state) })
	return result, err
}

// readState is [fromState] in a snapshot of its own.
func readState[T any](ctx context.Context, l *Ledger, get func(*state.State) T) (T, error) {
	return read(ctx, l, func(v *journal.View) (T, error) { return fromState(ctx, l, v, get) })
}

// catchUp brings the state up to the ledger's head, and returns the ledger's size.
func (l *Ledger) catchUp(ctx context.Context) (int64, error) {
	return read(ctx, l, func(v *journal.View) (int64, error) {
		return fromState(ctx, l, v, func(*state.State) int64 { return v.Status.Size })
	})
}

// asRefusal turns damaged data and a full disk into errors that the caller may be shown.
func asRefusal(err error) error {
	const uniqueViolation = "23505"
	pg, _ := errors.AsType[*pgconn.PgError](err)
	if pg != nil && pg.Code == uniqueViolation {
		// Every write checks for the row first, under the lock, so someone else must have written it.
		err = fmt.Errorf("%w: the table %s has a row that the registry did not write", journal.ErrCorrupt, pg.TableName)
	}
	if reserve.IsNoSpace(err) {
		return model.Errorf(model.DiskFull, "the registry's disk is full, so nothing was changed")
	}
	if errors.Is(err, journal.ErrOvertaken) {
		return model.Errorf(model.Unavailable,
			"the registry is busy with other writes, so nothing was changed; try again")
	}
	if isCorrupt(err) {
		return model.Errorf(model.Corrupt, "%v", err)
	}
	return err
}

func isCorrupt(err error) bool {
	return errors.Is(err, journal.ErrCorrupt) || errors.Is(err, oci.ErrCorrupt)
}

// Ready returns nil if the database answers in time, and holds the ledger that this replica knows.
func (l *Ledger) Ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	return asRefusal(l.journal.Read(ctx, func(*journal.View) error { return nil }))
}

// CheckDisk returns nil if the database has room for new releases. Otherwise it says whether withdrawals still work.
func (l *Ledger) CheckDisk() error {
	switch l.reserve.State() {
	case reserve.Full:
		return model.Errorf(model.Unavailable, "the registry's disk is full; withdrawals still work, using its reserve")
	case reserve.UsedUp:
		return model.Errorf(model.Unavailable,
			"the registry's disk is full, and its reserve for withdrawals is used up")
	}
	return nil
}

// DiskFull reports whether the database has no room for new releases.
func (l *Ledger) DiskFull() bool { return l.reserve.State() != reserve.Roomy }

// Status returns a fresh status for a client that holds a ledger of that size, and the list of withdrawals with
// that digest. Both are zero for a new client.
func (l *Ledger) Status(ctx context.Context, size int64, withdrawn manifest.Digest) (ledger.Update, error) {
	var age time.Duration
	answer := func(v *journal.View) (u ledger.Update, err error) {
		age, u.Status = time.Since(v.Status.Time).Abs(), v.Signed
		if u.Consistency, err = v.Consistency(ctx, size); err == nil && withdrawn != v.Status.Withdrawn {
			u.Withdrawn, err = v.EncodedWithdrawn(ctx)
		}
		return u, err
	}
	update, err := read(ctx, l, answer)
	if err != nil || age <= renewAfter {
		return update, err
	}
	if err := l.renew(ctx); err != nil {
		// The older status still has every withdrawal, and the client checks its age.
		l.journal.Log.Error("cannot renew the status", "error", err)
		return update, nil
	}
	return read(ctx, l, answer)
}

var errRenewed = errors.New("the status has just been renewed")

// renew signs the status again, unless another request has done so while this one waited.
func (l *Ledger) renew(ctx context.Context) error {
	ifOld := func(w *journal.Write) error {
		if time.Since(w.Status.Time).Abs() <= renewAfter {
			return errRenewed
		}
		return nil
	}
	err := l.journal.Write(ctx, ifOld)
	// A renewal seldom needs room, and whatever fills the disk may take some of the reserve at each release.
	if reserve.IsDatabaseFull(err) {
		err = l.reserve.Use(ctx, func() error { return l.journal.Write(ctx, ifOld) })
	}
	if errors.Is(err, errRenewed) {
		return nil
	}
	return err
}

// Prove returns an entry, and its proof in the ledger of size entries.
func (l *Ledger) Prove(ctx context.Context, entry, size int64) (ledger.Proof, error) {
	return read(ctx, l, func(v *journal.View) (ledger.Proof, error) {
		if entry < 0 || entry >= size || size > v.Status.Size {
			return ledger.Proof{}, model.Errorf(model.NotFound,
				"there is no entry %d in a ledger of %d entries; it has %d now", entry, size, v.Status.Size)
		}
		return v.Prove(ctx, entry, size)
	})
}

// Entries returns a page of the ledger from start on. The page is empty past the end.
func (l *Ledger) Entries(ctx context.Context, start int64) (ledger.Page, error) {
	return read(ctx, l, func(v *journal.View) (page ledger.Page, err error) {
		page.Entries, err = v.Entries(ctx, start, entriesPerPage)
		return page, err
	})
}

// History returns a page of the entries that match and have an index below before. 0 starts at the head.
func (l *Ledger) History(ctx context.Context, filter model.EntryFilter, before int64) (model.History, error) {
	return l.history(ctx, func(s *state.State, size int64) state.Found {
		return s.FindEntries(filter, min(cmp.Or(before, size), size), size, model.ConsolePage)
	})
}

// HistoryAt returns a page with one entry, or with none if the ledger is shorter.
func (l *Ledger) HistoryAt(ctx context.Context, index int64) (model.History, error) {
	return l.history(ctx, func(_ *state.State, size int64) state.Found {
		if index >= size {
			return state.Found{}
		}
		return state.Found{Entries: []int64{index}, Total: 1}
	})
}

func (l *Ledger) history(
	ctx context.Context, find func(s *state.State, size int64) state.Found,
) (model.History, error) {
	// This renews the status if it is old.
	if _, err := l.Status(ctx, 0, manifest.Digest{}); err != nil {
		return model.History{}, err
	}
	return read(ctx, l, func(v *journal.View) (page model.History, err error) {
		found, err := fromState(ctx, l, v, func(s *state.State) state.Found {
			page.Actions = s.Actions()
			return find(s, v.Status.Size)
		})
		if err != nil {
			return page, err
		}
		page.Total, page.Newer, page.Previous = found.Total, found.Newer, found.Previous
		if found.Newer+len(found.Entries) < found.Total {
			page.Older = found.Entries[len(found.Entries)-1]
		}
		page.Entries, err = collect(found.Entries, func(i int64) (ledger.Entry, error) { return v.Entry(ctx, i) })
		if err != nil {
			return page, err
		}
		if page.Public, err = fromState(ctx, l, v, func(s *state.State) map[manifest.Digest]bool {
			return everApproved(s, page.Entries)
		}); err != nil {
			return page, err
		}
		withdrawn, err := v.Withdrawn(ctx)
		page.Status, page.Withdrawn = v.Status, len(withdrawn)
		return page, err
	})
}

// everApproved says of the releases that the entries are about whether each was ever approved.
func everApproved(s *state.State, entries []ledger.Entry) map[manifest.Digest]bool {
	approved := map[manifest.Digest]bool{}
	for _, e := range entries {
		if e.Release != nil {
			named := s.Releases.Named(e.Release.Name)
			approved[e.Release.Digest] = slices.ContainsFunc(named, func(r model.Release) bool {
				return r.Digest == e.Release.Digest && r.ApprovalEntry != 0
			})
		}
	}
	return approved
}

// Gauges returns the figures to monitor. It first renews an old status, so that its age shows whether signing works.
func (l *Ledger) Gauges(ctx context.Context) (model.Gauges, error) {
	if _, err := l.Status(ctx, 0, manifest.Digest{}); err != nil {
		return model.Gauges{}, err
	}
	return read(ctx, l, func(v *journal.View) (g model.Gauges, err error) {
		g.Entries, g.StatusAge = v.Status.Size, time.Since(v.Status.Time)
		err = v.QueryRow(ctx, `SELECT
			(SELECT count(*) FROM releases WHERE state = 'pending' OR flagged AND state = 'approved'),
			(SELECT count(*) FROM publishers WHERE state = 'unreviewed'),
			(SELECT count(*) FROM outbox)`).Scan(&g.Releases, &g.Publishers, &g.Jobs)
		return g, err
	})
}
