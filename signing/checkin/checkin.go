// Package checkin defines the report in which a machine tells a registry what it runs.
//
// A [Report] is JSON in a DSSE envelope of the type application/vnd.assay.check-in.v1+json. The machine signs it with
// a key that it made itself, and the key's fingerprint is the machine's id. So the signature shows only that two
// reports come from one machine. A report informs people and decides nothing.
//
// Each report is complete and its counts are totals, so a lost report needs no repair. A reader ignores unknown
// members. The package does no I/O, and is not supported API.
package checkin

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

const payloadType = "application/vnd.assay.check-in.v1+json"

// Interval is how often a machine checks in while a guard runs and nothing changes.
const Interval = 30 * time.Minute

// The limits of one report.
const (
	MaxBytes   = 512 << 10
	MaxServers = 500
	// MaxEntries bounds the unguarded entries.
	MaxEntries = 200
	// MaxCredentials, MaxChanges and MaxCallers bound the lists of one server.
	MaxCredentials, MaxChanges, MaxCallers = 64, 10, 1000
	maxTextRunes                           = 200
)

// A Report is what one machine says about itself. It holds no argument, result or secret.
type Report struct {
	Origin ledger.Origin `json:"origin"`
	// Sequence grows with each report, so that an old report cannot replace a newer one.
	Sequence int64 `json:"sequence"`
	Machine
	Servers []Server `json:"servers"`
}

// A Machine describes where guards or a gateway run.
type Machine struct {
	// User is the name of the account on the machine.
	User Text `json:"user"`
	Host Text `json:"host"`
	// Workload is NAMESPACE/WORKLOAD in Kubernetes.
	Workload Text `json:"workload,omitempty"`
	// Client is the version of Assay.
	Client Text `json:"client"`
	// Policy is the digest of the organisation's policy that the machine has.
	Policy    manifest.Digest `json:"policy,omitzero"`
	Unguarded []Entry         `json:"unguarded"`
	// Truncated means that the report left something out to stay within its limits.
	Truncated bool `json:"truncated,omitzero"`
}

// An Entry is a server that an editor starts without a guard.
type Entry struct {
	Editor Text `json:"editor"`
	// Key is the name that the editor shows.
	Key Text `json:"key"`
}

// A State is [OK], "blocked", or the code with which guards refuse a server.
type State = Text

// OK means that a server may be used.
const OK State = "ok"

// A Server is one release that a machine has, or once had.
type Server struct {
	ledger.Release
	State State `json:"state"`
	// Present is false once no pin and no running guard has this release.
	Present bool  `json:"present"`
	Calls   int64 `json:"calls"`
	// FirstUsed and LastUsed bound the time in which guards let it run. They are zero if guards always refused it.
	FirstUsed time.Time `json:"firstUsed,omitzero"`
	LastUsed  time.Time `json:"lastUsed,omitzero"`
	// Credentials names the variables whose values the server gets, and has "OAuth login" if it gets such a token.
	Credentials []Text `json:"credentials"`
	// Callers names the people who have called it through a gateway.
	Callers []Text   `json:"callers"`
	Changes []Change `json:"changes"`
}

// A Change is a definition that a server listed, and that its release does not have. Its text is not reported,
// because a server can put a secret there.
type Change struct {
	Kind Text `json:"kind"`
	// Name is empty for a resource, whose name is an address.
	Name       Text            `json:"name"`
	Definition manifest.Digest `json:"definition"`
}

// Text has at most 200 characters, and no control character.
type Text string

// NewText cuts s to that length, and replaces its control characters.
func NewText(s string) Text {
	return Text(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, fmt.Sprintf("%.*s", maxTextRunes, s)))
}

// UnmarshalText refuses what [NewText] would change.
func (t *Text) UnmarshalText(text []byte) error {
	if *t = NewText(string(text)); string(*t) != string(text) {
		return fmt.Errorf("a text has a control character, or more than the limit of %d characters", maxTextRunes)
	}
	return nil
}

// Signed is a report with the key that has signed it.
type Signed struct {
	Key      signing.Identity `json:"key"`
	Envelope []byte           `json:"envelope"`
}

// Sign signs the report. If the report is too large, it first leaves out callers, and then the last servers.
func (r Report) Sign(key *signing.Key) (Signed, error) {
	r.Truncated = r.Truncated || len(r.Servers) > MaxServers || len(r.Unguarded) > MaxEntries
	r.Servers = slices.Clone(r.Servers[:min(len(r.Servers), MaxServers)])
	r.Unguarded = r.Unguarded[:min(len(r.Unguarded), MaxEntries)]
	for {
		payload, err := json.Marshal(r)
		if err != nil {
			return Signed{}, err
		}
		if len(payload) <= MaxBytes || len(r.Servers) == 0 {
			envelope, err := key.Seal(payloadType, payload)
			return Signed{key.Identity(), envelope}, err
		}
		r.shorten()
	}
}

func (r *Report) shorten() {
	r.Truncated = true
	if !slices.ContainsFunc(r.Servers, func(s Server) bool { return len(s.Callers) > 0 }) {
		r.Servers = r.Servers[:len(r.Servers)/2]
	}
	for i, s := range r.Servers {
		r.Servers[i].Callers = s.Callers[:len(s.Callers)/2]
	}
}

// Verified is a report whose signature and limits have been checked.
type Verified struct {
	// Device is the fingerprint of the machine's key.
	Device manifest.Digest
	Report
}

// Open checks the signature and the limits, and that the report is meant for this registry.
func (s Signed) Open(origin ledger.Origin) (Verified, error) {
	payload, err := s.Key.Open(payloadType, s.Envelope)
	if err != nil {
		return Verified{}, err
	}
	if len(payload) > MaxBytes {
		return Verified{}, fmt.Errorf("it is larger than the limit of %d bytes", MaxBytes)
	}
	var r Report
	if err := strictjson.Unmarshal(payload, &r); err != nil {
		return Verified{}, err
	}
	if r.Origin != origin {
		return Verified{}, fmt.Errorf("it is meant for the registry %q, not for %s", r.Origin, origin)
	}
	if err := r.check(); err != nil {
		return Verified{}, err
	}
	return Verified{s.Key.Fingerprint(), r}, nil
}

func (r Report) check() error {
	if len(r.Servers) > MaxServers || len(r.Unguarded) > MaxEntries {
		return fmt.Errorf("it has more than the limit of %d servers or %d unguarded entries", MaxServers, MaxEntries)
	}
	seen := map[manifest.Digest]bool{}
	for _, s := range r.Servers {
		switch {
		case s.Name == "" || s.Version == "" || s.Digest.IsZero() || s.State == "" || s.Calls < 0:
			return errors.New("a server lacks its name, version, digest or state, or has a negative count")
		case seen[s.Digest]:
			return fmt.Errorf("it has %s twice", s.Ref)
		case len(s.Credentials) > MaxCredentials || len(s.Changes) > MaxChanges || len(s.Callers) > MaxCallers:
			return fmt.Errorf("%s has more than the limit of %d credentials, %d changes or %d callers",
				s.Ref, MaxCredentials, MaxChanges, MaxCallers)
		}
		seen[s.Digest] = true
	}
	return nil
}
