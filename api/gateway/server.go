package gateway

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// resourceScheme begins every URI that clients see. The server's prefix, a slash and its own URI follow.
const resourceScheme = "assay://"

// A server is one pin.
type server struct {
	name   manifest.Name
	prefix string
	notice func(string)
	// Either guard or refusal is set. A pin that is wrong or not allowed gets no guard.
	guard   *guard.Guard
	refusal error

	// era is set once the server has refused the other era.
	era atomic.Pointer[knownEra]
	// failing says that its last handshake failed, and upgraded that its pin has followed to another release.
	failing, upgraded atomic.Bool
	// rulesChanged says that the organisation's policy has changed since clients were last told.
	rulesChanged atomic.Bool
	warnings     rateGate
}

type knownEra struct {
	stateless bool
	learned   time.Time
}

// servers are in the order of their prefixes.
type servers []*server

func newServers(pins []lock.Pin, o Options) (servers, error) {
	if len(pins) == 0 {
		return nil, errors.New("nothing is pinned")
	}
	var names []manifest.Name
	for _, pin := range pins {
		names = append(names, pin.Name)
	}
	chosen, err := prefixes(names, o.Aliases)
	if err != nil {
		return nil, err
	}
	var all servers
	for i, name := range names {
		all = append(all, &server{name: name, prefix: chosen[i], notice: o.Guard.Notice})
	}
	slices.SortFunc(all, func(a, b *server) int { return strings.Compare(a.prefix, b.prefix) })
	return all, nil
}

func (all servers) openGuards(
	ctx context.Context, v *verify.Verifier, pins []lock.Pin, o guard.Options, metrics *Metrics,
) error {
	var opening sync.WaitGroup
	for _, s := range all {
		pin, _ := lock.Lookup(pins, s.name)
		own := o
		own.Speaker = speaker
		own.OnEvent = func(e telemetry.Event) {
			if e.Event == telemetry.EventFollowed {
				s.upgraded.Store(true)
			}
			if e.Event == telemetry.EventPolicy {
				s.rulesChanged.Store(true)
			}
			metrics.Count(e)
			if o.OnEvent != nil {
				o.OnEvent(e)
			}
		}
		opening.Go(func() { s.guard, s.refusal = guard.New(ctx, v, pin, own) })
	}
	opening.Wait()
	var err error
	if !slices.ContainsFunc(all, func(s *server) bool { return s.guard != nil }) {
		err, all = all[0].refusal, all[1:]
	}
	for _, s := range all {
		if s.refusal != nil {
			s.notice(fmt.Sprintf("%s is left out: %v", s.name, s.refusal))
		}
	}
	return err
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
		return s.refusal
	}
	return s.guard.Err()
}

// warn tells the operator of a failure that a client sees only as a shorter list. It does so at most once
// a minute, and not for a server that is refused, which its guard has reported.
func (s *server) warn(text string) {
	if s.err() == nil && s.warnings.allow(time.Minute) {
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

var aliasPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// prefixes returns the prefix of each server's names. The order of the names does not affect the choice.
func prefixes(names []manifest.Name, aliases map[manifest.Name]string) ([]string, error) {
	short := make([]string, len(names))
	for i, name := range names {
		_, short[i], _ = strings.Cut(string(name), "/")
	}
	aliased := map[int]bool{}
	for name, alias := range aliases {
		i := slices.IndexFunc(names, func(n manifest.Name) bool { return n.Lower() == name.Lower() })
		switch {
		case i < 0:
			return nil, fmt.Errorf("the alias %q is for %s, which is not pinned", alias, name)
		case aliased[i]:
			return nil, fmt.Errorf("%s has two aliases", names[i])
		case !aliasPattern.MatchString(alias):
			return nil, fmt.Errorf("the alias %.80q is not 1 to 64 letters, digits, hyphens and underscores", alias)
		}
		short[i], aliased[i] = alias, true
	}
	// If two short names clash, neither is used. Otherwise a new pin could take over an old one's calls.
	all := slices.Clone(short)
	for i, name := range names {
		if !aliased[i] && clash(short, i) >= 0 {
			all[i] = strings.NewReplacer(".", "-", "/", "_").Replace(string(name))
		}
	}
	for i := range all {
		if j := clash(all, i); j >= 0 {
			const text = "the tools of %s and %s would both begin with %q; " +
				"give one another name with --alias %[1]s=NAME"
			return nil, fmt.Errorf(text, names[i], names[j], all[i]+".")
		}
	}
	return all, nil
}

// clash finds another prefix that could produce the same name, as "a" with the tool "b.c" and "a.b" with
// the tool "c" do. It returns -1 if there is none.
func clash(all []string, i int) int {
	mine := strings.ToLower(all[i]) + "."
	for j, other := range all {
		other = strings.ToLower(other) + "."
		if j != i && (strings.HasPrefix(mine, other) || strings.HasPrefix(other, mine)) {
			return j
		}
	}
	return -1
}

func isURI(kind manifest.Kind) bool {
	return kind == manifest.KindResource || kind == manifest.KindResourceTemplate
}

// nameKey returns the member by which a client addresses a definition.
func nameKey(kind manifest.Kind) string {
	switch kind {
	case manifest.KindResource:
		return "uri"
	case manifest.KindResourceTemplate:
		return "uriTemplate"
	}
	return "name"
}

// qualify returns the name under which clients know one of the server's definitions.
func (s *server) qualify(kind manifest.Kind, name string) string {
	if isURI(kind) {
		return resourceScheme + s.prefix + "/" + name
	}
	return s.prefix + "." + name
}

// rename qualifies the name in a definition, or the URI in a resource's contents.
func (s *server) rename(kind manifest.Kind, o mcp.Members) mcp.Members {
	return o.WithText(nameKey(kind), s.qualify(kind, o.Text(nameKey(kind))))
}

// resolve undoes [server.qualify]. At most one prefix fits.
func (all servers) resolve(kind manifest.Kind, qualified string) (*server, string) {
	for _, s := range all {
		if name, ok := strings.CutPrefix(qualified, s.qualify(kind, "")); ok {
			return s, name
		}
	}
	return nil, ""
}
