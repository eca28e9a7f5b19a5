package registry

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/model"
)

// public turns damage into a refusal that says so.
func public(err error) error {
	const uniqueViolation, diskFull = "23505", "53100"
	var pg *pgconn.PgError
	if errors.As(err, &pg) && pg.Code == uniqueViolation {
		// Every write looks first, under the lock, so only a row from outside can be in the way.
		err = fmt.Errorf("%w: the table %s has a row that the registry did not write", journal.ErrCorrupt, pg.TableName)
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || pg != nil && pg.Code == diskFull {
		return &model.Error{Code: model.DiskFull, Message: "the registry's disk is full, so nothing was changed"}
	}
	if errors.Is(err, journal.ErrCorrupt) || errors.Is(err, oci.ErrCorrupt) {
		return &model.Error{Code: model.Corrupt, Message: err.Error()}
	}
	return err
}

const maxReasonBytes = 1000

func checkReason(reason string) error {
	switch {
	case strings.TrimSpace(reason) == "":
		return model.Errorf(model.Invalid, "a reason is required; it goes into the ledger")
	case len(reason) > maxReasonBytes:
		return model.Errorf(model.Invalid, "the reason is longer than the limit of %d bytes", maxReasonBytes)
	case !utf8.ValidString(reason) || strings.ContainsRune(reason, 0):
		return model.Errorf(model.Invalid, "the reason is not text")
	}
	return nil
}
