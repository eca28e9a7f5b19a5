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

	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
)

//go:embed *.sql
var files embed.FS

// Up brings a Postgres database to this version's schema. Several processes may call it at once.
// It refuses a database that a later version has migrated.
func Up(ctx context.Context, db *sql.DB) error { return up(ctx, db, files, goose.DefaultTablename) }

func up(ctx context.Context, db *sql.DB, files fs.FS, table string) error {
	const retrySeconds, retries = 1, 600
	locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(retrySeconds, retries))
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, db, files,
		goose.WithSessionLocker(locker), goose.WithTableName(table))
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
