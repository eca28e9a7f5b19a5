package model

import (
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/diff"
)

// An OrgPolicy is the organisation's policy as the ledger holds it. It is zero until one has been applied.
type OrgPolicy struct {
	// Digest is the SHA-256 of Text, in the form "sha256:…".
	Digest string    `json:"digest"`
	Text   string    `json:"policy"`
	Entry  int64     `json:"entry,omitzero"`
	Time   time.Time `json:"time,omitzero"`
	Actor  Actor     `json:"actor,omitempty"`
	Reason string    `json:"reason,omitempty"`
}

// A PolicyRequest replaces the organisation's policy.
type PolicyRequest struct {
	Text   string `json:"policy"`
	Reason string `json:"reason,omitempty"`
	DryRun bool   `json:"dryRun,omitzero"`
}

// A PolicyChange is the outcome of a [PolicyRequest].
type PolicyChange struct {
	OrgPolicy
	// Changed is false if the same policy was in force already. After a dry run, it says what would have happened.
	Changed  bool      `json:"changed"`
	Previous OrgPolicy `json:"previous"`
	// Warnings name the parts of the policy that probably do not do what was meant.
	Warnings []string `json:"warnings"`
}

// Diff returns the changed lines in the unified format, or "" if there are none.
func (c PolicyChange) Diff() string {
	text := diff.Diff("old", []byte(c.Previous.Text), "new", []byte(c.Text))
	_, hunks, _ := strings.Cut(string(text), "+++ new\n")
	return hunks
}
