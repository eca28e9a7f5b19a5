// Package model has the registry's requests, responses and errors, which the service and its clients share.
//
// It does no I/O and links no database driver. The JSON forms are part of the HTTP API and do not change.
// The Go names are not supported API.
package model

import "fmt"

// PageSize is the largest number of items that one call lists.
const PageSize = 200

// A Code says why a request was refused.
type Code string

// The reasons for which a registry refuses a request.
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

// An Error is a refusal, whose message may be shown to the caller.
// Any other error from a registry is a fault of the service.
type Error struct {
	Code    Code
	Message string
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an [*Error] with a formatted message.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}
