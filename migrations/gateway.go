package migrations

import (
	"context"
	"database/sql"
	"embed"
	"io/fs"

	"github.com/pressly/goose/v3"
)

//go:embed gateway/*.sql
var gatewayFiles embed.FS

// UpGateway is [Up] for the gateway's tables. They have versions of their own, so a gateway and a
// registry may share a database and be upgraded apart.
func UpGateway(ctx context.Context, db *sql.DB) error {
	folder, err := fs.Sub(gatewayFiles, "gateway")
	if err != nil {
		return err
	}
	return up(ctx, db, folder, goose.DefaultTablename+"_gateway")
}
