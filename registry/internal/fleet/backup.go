package fleet

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// backedUpTables is in the order in which the tables can be filled.
var backedUpTables = []string{"devices", "device_servers", "server_requests"}

const rowsPerMember = 5000

func memberName(table string, number int) string {
	return fmt.Sprintf("tables/%s/%d.json", table, number)
}

// Backup passes one snapshot of the inventory and the requests to add, as JSON arrays of rows.
func Backup(ctx context.Context, db *pgxpool.Pool, add func(name string, data []byte) error) error {
	snapshot := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	return pgx.BeginTxFunc(ctx, db, snapshot, func(tx pgx.Tx) error {
		for _, table := range backedUpTables {
			if _, err := tx.Exec(ctx, `DECLARE `+table+` CURSOR FOR SELECT to_json(t) FROM `+table+` t`); err != nil {
				return err
			}
			for number := 0; ; number++ {
				query := fmt.Sprintf(`FETCH %d FROM %s`, rowsPerMember, table)
				found, _ := tx.Query(ctx, query, pgx.QueryExecModeSimpleProtocol)
				rows, err := pgx.CollectRows(found, pgx.RowTo[string])
				if err != nil {
					return err
				}
				if len(rows) == 0 {
					break
				}
				if err := add(memberName(table, number), []byte("["+strings.Join(rows, ",\n")+"]")); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// Restore adds the rows that [Backup] wrote. It keeps the rows that the database has already.
func Restore(ctx context.Context, tx pgx.Tx, members map[string][]byte) error {
	for _, table := range backedUpTables {
		for number := 0; members[memberName(table, number)] != nil; number++ {
			name := memberName(table, number)
			if _, err := tx.Exec(ctx, `INSERT INTO `+table+` SELECT * FROM json_populate_recordset(NULL::`+table+`, $1)
				ON CONFLICT DO NOTHING`, members[name]); err != nil {
				return fmt.Errorf("cannot restore %s: %w", name, err)
			}
		}
	}
	return nil
}
