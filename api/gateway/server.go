package gateway

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/policy"
)

// A server is one pin. When the pin or its prefix changes, another server takes its place.
type server struct {
	pin       lock.Pin
	name      manifest.Name
	prefix    string
	toolNames ToolNames
	notice    func(string)
	// personal says that each principal has their own login and data folder.
	personal bool
	// Either guard or refusal is set. A pin that is wrong or not allowed gets no guard.
	guard   *guard.Guard
	refusal *refusedPin

	// era is set once the server has refused the other era.
	era atomic.Pointer[knownEra]
	// failing says that its last handshake has failed or is late.
	failing atomic.Bool
	// upgraded says that its pin has followed to another release.
	upgraded atomic.Bool
	// wantsLogin says that a personal server has asked for a login, or that a principal has one.
	wantsLogin atomic.Bool
	// silent says that a list was late, and that none has come since.
	silent atomic.Bool
	// rulesChanged says that a policy has changed since clients were last told.
	rulesChanged            atomic.Bool
	warnings, announcements rateGate
	// wasRefused is what clients were last told. Only [Gateway.maintain] uses it.
	wasRefused bool
}

type knownEra struct {
	stateless bool
	learned   time.Time
}

// servers are in the order of their prefixes.
type servers []*server

func (all servers) find(name manifest.Name) *server {
	hasName := func(s *server) bool { return strings.EqualFold(string(s.name), string(name)) }
	if i := slices.IndexFunc(all, hasName); i >= 0 {
		return all[i]
	}
	return nil
}

// reportUnmatchedRules tells the operator of names in the policy that match nothing, because a rule with
// such a name stops nothing.
func (all servers) reportUnmatchedRules(p *policy.Policy, notice func(string)) {
	var known []policy.Call
	for _, s := range all {
		if s.guard == nil {
			// What this server offers is unknown, so any name could be right.
			return
		}
		known = append(known, s.policyCall(&principal{}, manifest.KindServer, ""))
		for _, d := range s.guard.Signed().Definitions {
			known = append(known, s.policyCall(&principal{}, d.Kind, d.Name))
		}
	}
	for _, text := range (policy.Set{}).With(p).UnmatchedNames(known) {
		notice("the policy, " + text)
	}
}

// where returns the wanted servers among those that have a guard.
func (all servers) where(wanted func(*server) bool) servers {
	return slices.DeleteFunc(slices.Clone(all), func(s *server) bool { return s.guard == nil || !wanted(s) })
}

func (all servers) usable() (n int) {
	for _, s := range all {
		if s.err() == nil {
			n++
		}
	}
	return n
}

// err returns why the server may not be used now, or nil.
func (s *server) err() error {
	if s.guard == nil {
		return s.refusal.err
	}
	return s.guard.Err()
}

// warn tells the operator of a failure that a client sees only as a shorter list. It does so at most once
// a minute, and not for a server that is refused, which its guard has reported.
func (s *server) warn(text string) {
	if s.err() == nil && s.warnings.allow() {
		s.notice(fmt.Sprintf("%s: %s", s.name, text))
	}
}

func (s *server) policyCall(p *principal, kind manifest.Kind, name string) policy.Call {
	if kind == manifest.KindResourceTemplate {
		kind = manifest.KindResource
	}
	return policy.Call{Server: s.name, Kind: kind, Name: name, Prefix: s.prefix, Principal: p.Principal}
}

// shows reports false for a definition that the policy would never let the principal use.
func (s *server) shows(p *principal, kind manifest.Kind, name string) bool {
	return s.guard.Shows(s.policyCall(p, kind, name))
}

func (s *server) isRemote() bool { return s.pin.Launch.URL != "" }

// isClosedTo reports whether the organisation keeps the whole server for other groups.
func (s *server) isClosedTo(p *principal) bool { return s.guard.Policies().Closes(s.name, p.Principal) }

// isDynamic reports whether the server's list of that kind is user data, which is not signed.
func (s *server) isDynamic(kind manifest.Kind) bool {
	return s.guard != nil && slices.Contains(s.guard.Signed().Dynamic, kind)
}

// showsSigned reports whether the principal is shown any signed definition of that kind.
func (s *server) showsSigned(p *principal, kind manifest.Kind) bool {
	return s.guard != nil && slices.ContainsFunc(s.guard.Signed().Definitions, func(d manifest.Definition) bool {
		return d.Kind == kind && s.shows(p, kind, d.Name)
	})
}

// visibleTo reports whether the principal may learn that the server exists.
func (s *server) visibleTo(p *principal) bool {
	return slices.ContainsFunc(manifest.ListKinds(), func(kind manifest.Kind) bool {
		if s.isDynamic(kind) {
			return s.shows(p, kind, "")
		}
		return s.showsSigned(p, kind)
	})
}
