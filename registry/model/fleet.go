package model

import (
	"time"

	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A Device is a machine, as its check-ins describe it. If Verified is set, User is the name that the issuer
// vouched for. Everything else is the machine's own claim.
type Device struct {
	ID string `json:"id"`
	checkin.Machine
	Verified bool `json:"verified"`
	// SignedInAs is the last name that the issuer vouched for. It stays after that sign-in has ended.
	SignedInAs string    `json:"signedInAs,omitempty"`
	LastSeen   time.Time `json:"lastSeen"`
	// Present is false once the machine has been silent for so long that it no longer counts.
	Present bool           `json:"present"`
	Servers []DeviceServer `json:"servers"`
}

// A DeviceServer is what a machine has reported about a release, with what the registry knows of that release.
type DeviceServer struct {
	checkin.Server
	ReleaseLabel
}

// NotHeard reports whether the release is withdrawn, and the machine has not yet said so.
func (s DeviceServer) NotHeard() bool {
	return s.Withdrawal != "" && !IsWithdrawal(ledger.State(s.State))
}

// IsWithdrawal reports whether a state is that of a revoked or quarantined release.
func IsWithdrawal(s ledger.State) bool { return s == ledger.Revoked || s == ledger.Quarantined }

// A ReleaseLabel is what the registry knows of a release that machines report.
type ReleaseLabel struct {
	Code CodeLabel `json:"code"`
	// Withdrawal is the release's state if it is revoked or quarantined, and otherwise empty.
	Withdrawal ledger.State `json:"withdrawal,omitempty"`
}

// A DeviceFilter narrows a list of devices. Its zero value lists the present ones, with their present servers.
type DeviceFilter struct {
	// Server keeps the devices that have it, and lists no other server. Its version may be empty.
	Server manifest.Ref
	// Ever also lists the releases that a device no longer has, and the devices that no longer check in.
	Ever bool
	// Outdated keeps the devices whose policy is not the one in force.
	Outdated bool
	// After is the id of the last device on the previous page.
	After string
}

// A PolicyCount says how many present machines have one version of the organisation's policy.
type PolicyCount struct {
	Policy   manifest.Digest `json:"policy"`
	Machines int             `json:"machines"`
}

// A VersionCount says how many present machines have one release, and how many of those refuse it.
type VersionCount struct {
	ledger.Release
	ReleaseLabel
	Machines, Refusing int
}

// A FleetSummary counts the present machines, and those among them that need a look.
type FleetSummary struct {
	Machines, Unverified, Unguarded, Outdated int
}

// A SeenChange is a definition that guards have seen in a server, and that its approved release does not have.
type SeenChange struct {
	Release ledger.Release `json:"release"`
	ReleaseLabel
	checkin.Change
	Machines int `json:"machines"`
}

// An OldClient is an address from which a client that ignores the organisation's policy has asked for the status.
type OldClient struct {
	Address string `json:"address"`
	// Actor is known only on a private registry.
	Actor    Actor     `json:"actor,omitempty"`
	LastSeen time.Time `json:"lastSeen"`
}

// A RequestState says what has become of a [Request].
type RequestState string

// The states of a request.
const (
	RequestOpen     RequestState = "open"
	RequestAccepted RequestState = "accepted"
	RequestDeclined RequestState = "declined"
)

// A NewRequest asks the curators to add a server to the catalog.
type NewRequest struct {
	// Name is a server's name, a package, or any words that identify the server.
	Name   checkin.Text `json:"name"`
	Reason string       `json:"reason"`
	// User is the name of the requester's account on their machine.
	User checkin.Text `json:"user"`
}

// A Request is a [NewRequest] with its answer. Anyone who knows its id may read it.
type Request struct {
	ID string `json:"id"`
	NewRequest
	// Verified means that User is the name that the issuer vouched for.
	Verified   bool         `json:"verified"`
	CreatedAt  time.Time    `json:"createdAt"`
	State      RequestState `json:"state"`
	Answer     string       `json:"answer,omitempty"`
	AnsweredBy Actor        `json:"answeredBy,omitempty"`
	AnsweredAt time.Time    `json:"answeredAt,omitzero"`
}

// A RequestAnswer accepts or declines a request. It approves no release.
type RequestAnswer struct {
	ID     string       `json:"id"`
	State  RequestState `json:"state"`
	Reason string       `json:"reason"`
}
