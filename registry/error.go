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
)

// A Code says why a request was refused.
type Code string

// The codes.
const (
	Invalid             Code = "invalid"
	Unauthenticated     Code = "unauthenticated"
	BadSignature        Code = "bad-signature"
	BadManifest         Code = "bad-manifest"
	UnknownPublisher    Code = "unknown-publisher"
	UnreviewedPublisher Code = "unreviewed-publisher"
	BlockedPublisher    Code = "blocked-publisher"
	WrongNamespace      Code = "wrong-namespace"
	RetiredKey          Code = "retired-key"
	DeniedName          Code = "denied-name"
	SelfApproval        Code = "self-approval"
	QueueFull           Code = "queue-full"
	NotFound            Code = "not-found"
	Conflict            Code = "conflict"
	NeedsWaiver         Code = "needs-waiver"
	DiskFull            Code = "disk-full"
	// Corrupt means that the database or the blobs are not what the registry signed.
	Corrupt Code = "corrupt"
)

// An Error is a refusal, whose message is fit for the caller to read.
// Any other error from a [Registry] is a fault of the service.
type Error struct {
	Code    Code
	Message string
}

func (e *Error) Error() string { return e.Message }

func refuse(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// public turns damage into a refusal that says so.
func public(err error) error {
	const uniqueViolation, diskFull = "23505", "53100"
	var pg *pgconn.PgError
	if errors.As(err, &pg) && pg.Code == uniqueViolation {
		// Every write looks first, under the lock, so only a row from outside can be in the way.
		err = fmt.Errorf("%w: the table %s has a row that the registry did not write", journal.ErrCorrupt, pg.TableName)
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || pg != nil && pg.Code == diskFull {
		return &Error{Code: DiskFull, Message: "the registry's disk is full, so nothing was changed"}
	}
	if errors.Is(err, journal.ErrCorrupt) || errors.Is(err, oci.ErrCorrupt) {
		return &Error{Code: Corrupt, Message: err.Error()}
	}
	return err
}

const maxReasonBytes = 1000

func checkReason(reason string) error {
	switch {
	case strings.TrimSpace(reason) == "":
		return refuse(Invalid, "a reason is required; it goes into the ledger")
	case len(reason) > maxReasonBytes:
		return refuse(Invalid, "the reason is longer than the limit of %d bytes", maxReasonBytes)
	case !utf8.ValidString(reason) || strings.ContainsRune(reason, 0):
		return refuse(Invalid, "the reason is not text")
	}
	return nil
}
