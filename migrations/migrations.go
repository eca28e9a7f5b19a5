// Package migrations holds the schemas of the registry and the gateway.
//
// [Up] and [UpGateway] apply them. A released file is never changed. The Go names here are not supported API.
package migrations

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
	"time"

	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
)

//go:embed *.sql
var files embed.FS

// Up brings a Postgres database to this version's schema. Several processes may call it at once.
// It refuses a database that a later version has migrated.
func Up(ctx context.Context, db *sql.DB) error {
	// Another program may have goose's default table, so the registry has its own. The first release used the default
	// one, and its databases keep that: it is how the first release knows to refuse one that has been upgraded.
	const choose = `SELECT CASE WHEN to_regclass('ledger_head') IS NULL THEN $1
		WHEN to_regclass($1) IS NOT NULL THEN $1 ELSE $2 END`
	var table string
	if err := db.QueryRowContext(ctx, choose, "assay_db_version", goose.DefaultTablename).Scan(&table); err != nil {
		return err
	}
	return up(ctx, db, files, table)
}

func up(ctx context.Context, db *sql.DB, files fs.FS, table string) error {
	const lease, heartbeat, retry, retries = 10 * time.Second, 2 * time.Second, 500 * time.Millisecond, 1200
	// The lock is a row with a lease. A session's lock would stay on a pooler's connection after its holder has gone.
	locker, err := lock.NewPostgresTableLocker(lock.WithTableName("assay_migration_lock"),
		lock.WithTableLeaseDuration(lease), lock.WithTableHeartbeatInterval(heartbeat),
		lock.WithTableLockTimeout(retry, retries))
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, db, files,
		goose.WithLocker(locker), goose.WithTableName(table))
	if err != nil {
		return err
	}
	if _, err := provider.Up(ctx); err != nil {
		return err
	}
	current, known, err := provider.GetVersions(ctx)
	if err == nil && current > known {
		err = fmt.Errorf("the database has schema version %d, and this version of Assay knows only %d; upgrade Assay",
			current, known)
	}
	return err
}

//go:embed gateway/*.sql
var gatewayFiles embed.FS

// UpGateway is [Up] for the gateway's tables. They have versions of their own, so a gateway and a
// registry may share a database and be upgraded separately.
func UpGateway(ctx context.Context, db *sql.DB) error {
	folder, err := fs.Sub(gatewayFiles, "gateway")
	if err != nil {
		return err
	}
	return up(ctx, db, folder, goose.DefaultTablename+"_gateway")
}
