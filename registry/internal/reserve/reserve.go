// Package reserve keeps some of the database's disk for the writes that must work when the rest is full.
//
// A [File] keeps it on this machine's disk, and a [Table] on that of a Postgres elsewhere. Each frees its space for the
// length of one write. It then takes back all that it can, so that whatever filled the disk does not get the space.
package reserve

import (
	"context"
	"errors"
	"runtime"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// size is enough for Postgres to begin two segments of its write-ahead log, and to grow its tables a little.
	size = 36 << 20
	// The disk counts as full if it has less than step free.
	step = 256 << 10
	poll = time.Second
)

// A State says how much room a disk has.
type State int32

const (
	// Roomy means that the reserve is whole, and that the disk has more room.
	Roomy State = iota
	// Full means that only the reserve, or a part of it, is left.
	Full
	// UsedUp means that nothing is left.
	UsedUp
)

// stateAfter returns the state after an attempt to fill a reserve. Any failure other than a lack of space is left to
// the real writes to report.
func stateAfter(held int64, err error) State {
	switch {
	case !IsNoSpace(err):
		return Roomy
	case held < step:
		return UsedUp
	}
	return Full
}

// A Reserve is safe for concurrent use.
type Reserve interface {
	State() State
	// Use runs write with the reserve's space, if it needs that. It may run write again after a failure.
	Use(ctx context.Context, write func() error) error
	// Refused says that the database has refused a write for lack of space.
	Refused()
	// Watch keeps the reserve filled until ctx ends.
	Watch(ctx context.Context, db *pgxpool.Pool)
}

// IsNoSpace reports whether an error says that a disk or a quota is full, here or in Postgres.
func IsNoSpace(err error) bool {
	const windowsHandleDiskFull, windowsDiskFull = syscall.Errno(39), syscall.Errno(112)
	if runtime.GOOS == "windows" && (errors.Is(err, windowsHandleDiskFull) || errors.Is(err, windowsDiskFull)) {
		return true
	}
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || IsDatabaseFull(err)
}

// IsDatabaseFull reports whether an error says that Postgres has no space.
func IsDatabaseFull(err error) bool {
	const diskFull = "53100"
	pg, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pg.Code == diskFull
}
