package model

import (
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// ConsolePage is how many servers or ledger entries one page of the console shows.
const ConsolePage = 30

// A Search narrows the catalog. Its zero value finds every server that has an approved release.
type Search struct {
	// Text has words, each of which must be in the name, the description or a tool.
	Text      string
	Publisher ledger.PublisherID
	// Owned keeps the servers that their owner signed, and Curated keeps those that a curator signed.
	Owned, Curated bool
	// Withdrawn finds the servers whose approved releases are all withdrawn, instead of the others.
	Withdrawn bool
	// Recent sorts by the time of the last decision instead of by name.
	Recent bool
	Skip   int
}

// A Hit is the current release of a server that a search has found.
type Hit struct {
	Release
	Description string
	Tools       int
}

// ReleaseDetails has one release with its signed files, all checked against the ledger.
type ReleaseDetails struct {
	Release
	Submission ledger.Submission
	Manifest   *manifest.Manifest
	Evidence   ledger.Evidence
	// Approval is nil if the release has never been approved.
	Approval *ledger.Approval
	// Held says why it was held for review when it was pushed. A later decision replaces only Reason.
	Held string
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
	// InUse has its approved and pending releases.
	InUse []Release
}

// A Subject is what a ledger entry is about, and who made it. In a filter, an empty field matches all entries.
type Subject struct {
	Name      manifest.Name
	Publisher ledger.PublisherID
	Actor     string
}

// A History is a page of the ledger, newest first, with the status that proves it.
type History struct {
	Status    ledger.Status
	Withdrawn int
	Entries   []ledger.Entry
	// Older is where the next page starts, or 0 on the last page.
	Older int64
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
