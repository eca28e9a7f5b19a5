// Package model has the registry's requests, responses and errors, which the service and its clients share.
//
// It does no I/O and links no database driver. The JSON forms are part of the HTTP API and do not change.
// The Go names are not supported API.
package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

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
	// Unavailable means that the same request may work later.
	Unavailable Code = "unavailable"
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

// CodeOf returns the code of a refusal, and "" for nil or any other error.
func CodeOf(err error) Code {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Code
	}
	return ""
}

// An Actor is who made a decision, as the ledger records it: the kind of sign-in, a colon and a name.
type Actor string

// Person returns the name without the kind of sign-in, so that one person has one name.
func (a Actor) Person() string {
	_, name, _ := strings.Cut(string(a), ":")
	return strings.ToLower(name)
}

// A Role says what a token or a person may do.
type Role string

// Each role includes the ones before it.
const (
	Reader   Role = "reader"
	Reviewer Role = "reviewer"
	Admin    Role = "admin"
)

var roles = []Role{Reader, Reviewer, Admin}

// Includes reports whether r may do what other may. It is false if either role is unknown.
func (r Role) Includes(other Role) bool {
	return slices.Contains(roles, other) && slices.Index(roles, r) >= slices.Index(roles, other)
}

// A Token is the record of an API token.
type Token struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Role      Role      `json:"role"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt"`
	Revoked   bool      `json:"revoked"`
	// Secret is set only when the token is created. The registry cannot show it again.
	Secret string `json:"token,omitempty"`
}

// Actor returns the token's name in the ledger.
func (t Token) Actor() Actor { return Actor("token:" + t.Name) }

// A Session is one sign-in to the console.
type Session struct {
	Actor     Actor
	Role      Role
	ExpiresAt time.Time
	// Secret is what the browser holds. The database has only keyed hashes of it.
	Secret string
	// TokenID names the API token that started the session. It is empty after a sign-in with OIDC.
	TokenID string
}

// ConsolePage is how many servers or ledger entries one page of the console shows.
const ConsolePage = 30

// A Search narrows the catalog. Its zero value finds every server that has an approved release.
type Search struct {
	// Text has words and quoted phrases, each of which must be in the name, the description or a tool.
	// NAME@VERSION finds that release.
	Text      string
	Publisher ledger.PublisherID
	// Owned keeps the servers that their owner signed, and Curated keeps those that a curator signed.
	Owned, Curated bool
	// Withdrawn finds the servers whose approved releases are all withdrawn, instead of the others.
	Withdrawn bool
	// Recent sorts by the time of the last decision instead of by name.
	Recent bool
	// Skip hits are left out, and up to Limit are returned. The default and largest limit is [PageSize].
	Skip, Limit int
}

// A SearchResult is one page of a search.
type SearchResult struct {
	Hits []Hit `json:"servers"`
	// Total counts the hits on all pages. If More is set, the count was stopped there.
	Total int  `json:"total"`
	More  bool `json:"more,omitzero"`
}

// A Hit is the current release of a server that a search has found.
type Hit struct {
	Release
	Code        CodeLabel `json:"code"`
	Description string    `json:"description"`
	Tools       int       `json:"tools"`
}

// ReleaseDetails has one release with its signed files, all checked against the ledger.
type ReleaseDetails struct {
	Release
	Submission ledger.Submission
	Manifest   *manifest.Manifest
	Evidence   ledger.Evidence
	// Approval is nil if the release has never been approved.
	Approval *ledger.Approval
	// Decision is the rejection or withdrawal that is in force, if there is one.
	Decision *Attribution
	// EntryDigest is the SHA-256 of the ledger entry that records the approval.
	EntryDigest manifest.Digest
	// Versions has the releases of the name, the last submitted first.
	Versions []Release
}

// PublisherDetails has a publisher and the releases that blocking it would withdraw.
type PublisherDetails struct {
	PublisherInfo
	// Last is the ledger entry that last changed the publisher.
	Last ledger.Entry
	// EverApproved is false for a request, also while it is blocked.
	EverApproved bool
	// InUse has its approved and pending releases.
	InUse []Release
}

// An EntryFilter selects entries of the ledger. An empty field matches all entries.
type EntryFilter struct {
	// Name, Actor and Action are parts of those texts, in any case. A whole name or actor matches only itself.
	Name, Actor, Action string
	Version             string
	Publisher           ledger.PublisherID
}

// A History is a page of the ledger, newest first, with the status that proves it.
type History struct {
	Status    ledger.Status
	Withdrawn int
	Entries   []ledger.Entry
	// Public has the releases among the entries that were ever approved, which anyone may therefore see.
	Public map[manifest.Digest]bool
	// Actions has every action that occurs in the ledger.
	Actions []string
	// Total counts the entries that match, and Newer those on the pages before this one.
	Total, Newer int
	// Previous and Older are where the previous and the next page start, or 0 if there is no such page.
	Previous, Older int64
}

// An Audit is the result of replaying the ledger against the database and the blobs.
type Audit struct {
	OK         bool     `json:"ok"`
	Entries    int64    `json:"entries"`
	Publishers int      `json:"publishers"`
	Releases   int      `json:"releases"`
	Problems   []string `json:"problems"`
}

// A BackupSummary says what a backup holds.
type BackupSummary struct {
	Entries int64 `json:"entries"`
	Blobs   int   `json:"blobs"`
	// Missing names the blobs that are damaged or gone.
	Missing []manifest.Digest `json:"missing"`
}

// Gauges are the figures that an operator monitors.
type Gauges struct {
	Entries   int64
	StatusAge time.Duration
	// Releases and Publishers count what waits for a person. Jobs counts the webhooks and attachments not yet sent.
	Releases, Publishers, Jobs int64
}
