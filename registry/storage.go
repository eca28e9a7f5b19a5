package registry

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/assay-mcp/assay/migrations"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/pgserver"
	"github.com/assay-mcp/assay/registry/model"
)

// openStorage brings up the database and the blobs.
func (r *Registry) openStorage(ctx context.Context) (err error) {
	o := r.options
	if o.Dir == "" {
		return model.Errorf(model.Invalid, "a registry needs a data folder")
	}
	if o.OCIRepository != "" {
		if r.blobs, r.remote, err = oci.OpenRemote(o.OCIRepository); err != nil {
			return model.Errorf(model.Invalid, "%v", err)
		}
	} else if r.blobs, err = oci.Open(filepath.Join(o.Dir, "oci")); err != nil {
		return err
	}
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return err
	}
	if o.DatabaseURL == "" {
		r.postgres, err = pgserver.Start(ctx, pgserver.Options{Dir: filepath.Join(o.Dir, "postgres"), Bin: o.PostgresBin, Mirror: o.PostgresMirror, Log: r.log})
		if err != nil {
			return err
		}
		o.DatabaseURL = r.postgres.URL()
	}
	return r.connect(ctx, o.DatabaseURL)
}

func (r *Registry) connect(ctx context.Context, url string) error {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The library's message repeats the URL, and cannot hide the password in one that it cannot parse.
		return model.Errorf(model.Invalid, "the database URL is malformed; want postgres://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)
	// A connection from before a restart of Postgres would fail its first request.
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
	if r.db, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config); err != nil {
		return err
	}
	var durability string
	if err := r.db.QueryRow(ctx, `SHOW synchronous_commit`).Scan(&durability); err != nil {
		return fmt.Errorf("cannot reach the database: %w", err)
	}
	if durability == "off" {
		return model.Errorf(model.Invalid, "the database has synchronous_commit off, so a crash could undo an acknowledged revocation; turn it on")
	}
	db := stdlib.OpenDB(*config.ConnConfig)
	defer db.Close()
	return migrations.Up(ctx, db)
}
