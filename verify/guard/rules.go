package guard

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// A ruleSet has the policies that apply at one time, and who is signed in. It never changes.
type ruleSet struct {
	verify.Terms
	// compiled has the organisations' rules, and then the user's.
	compiled policy.Set
	// ofOrgs has only the organisations' rules.
	ofOrgs policy.Set
}

// A ruleKeeper keeps a guard's rules current. The organisations' policies come with each status.
type ruleKeeper struct {
	options *Options
	pin     lock.Pin
	set     atomic.Pointer[ruleSet]

	// mu guards own, which is the user's policy. It is held while the set is replaced.
	mu  sync.Mutex
	own *policy.Policy
}

func newRuleKeeper(o *Options, pin lock.Pin) *ruleKeeper {
	k := &ruleKeeper{options: o, pin: pin, own: o.Policy}
	k.set.Store(&ruleSet{Terms: verify.Terms{OnChange: lock.Block}, compiled: policy.Set{}.With(o.Policy)})
	return k
}

func (k *ruleKeeper) current() *ruleSet { return k.set.Load() }

// update takes the outcome of a check, and reports whether it changes what the client may use. If a policy cannot be
// compiled, the rules stay as they were and the server must be refused.
func (k *ruleKeeper) update(terms verify.Terms) (changed bool, _ *verify.Problem) {
	k.mu.Lock()
	defer k.mu.Unlock()
	was := k.current()
	next := &ruleSet{Terms: terms}
	for _, org := range terms.Policies {
		compiled, err := k.options.PolicyState.compile(org)
		if err != nil {
			return false, verify.UnreadablePolicy(org.Origin, err)
		}
		next.ofOrgs = append(next.ofOrgs, compiled...)
	}
	next.compiled = next.ofOrgs.With(k.own)
	k.set.Store(next)
	before, now := was.Person, next.Person
	sameGroups := before == now || before != nil && now != nil && slices.Equal(before.Groups, now.Groups)
	return !verify.SamePolicies(was.Policies, next.Policies) || !sameGroups && len(next.compiled) > 0, nil
}

// describe returns the reason for the event that marks a change of the rules.
func (s *ruleSet) describe() string {
	var parts []string
	for _, org := range s.Policies {
		parts = append(parts, fmt.Sprintf("the policy of %s is %s", org.Origin, org.Digest))
	}
	if s.Person != nil {
		parts = append(parts, s.Person.Name+" is signed in")
	}
	return cmp.Or(strings.Join(parts, "; "), "no organisation's policy applies, and nobody is signed in")
}

// principal returns the user of a guard that serves one user.
func (k *ruleKeeper) principal() policy.Principal {
	set := k.current()
	person := set.Person
	switch {
	case len(set.compiled) == 0:
		return policy.Principal{}
	case person == nil || !time.Now().Before(person.Expires):
		return k.options.Principal
	}
	p := policy.Principal{ID: person.Name, Groups: person.Groups, Verified: true, Registry: person.Origin}
	if person.GroupsError != "" {
		p.GroupsError = errors.New(person.GroupsError)
	}
	return p
}

// publish passes an event to the organisations' collectors, and then to the guard's own receiver.
func (k *ruleKeeper) publish(e telemetry.Event) {
	for _, org := range k.current().Policies {
		if org.Covers(k.pin) {
			k.options.Collectors.Send(org.Collector, e)
		}
	}
	if k.options.OnEvent != nil {
		k.options.OnEvent(e)
	}
}

// compiledPolicies has the newest compiled policy of each registry. The zero value is empty.
type compiledPolicies struct {
	// mu guards byOrigin, and is held while a policy is compiled.
	mu       sync.Mutex
	byOrigin map[ledger.Origin]compiledPolicy
}

type compiledPolicy struct {
	digest manifest.Digest
	set    policy.Set
	err    error
}

func (c *compiledPolicies) compile(org *verify.OrgPolicy) (policy.Set, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.byOrigin[org.Origin]
	if known.digest != org.Digest {
		known.digest = org.Digest
		known.set, known.err = policy.CompileOrg(org)
		if c.byOrigin == nil {
			c.byOrigin = map[ledger.Origin]compiledPolicy{}
		}
		c.byOrigin[org.Origin] = known
	}
	return known.set, known.err
}

// Policies returns the policies that decide on calls now.
func (g *Guard) Policies() policy.Set { return g.rules.current().compiled }

// SetPolicy replaces [Options.Policy]. The caller must tell its clients that their lists may have changed.
func (g *Guard) SetPolicy(p *policy.Policy) {
	k := g.rules
	k.mu.Lock()
	defer k.mu.Unlock()
	next := *k.current()
	k.own, next.compiled = p, next.ofOrgs.With(p)
	k.set.Store(&next)
}

// Shows reports false for a definition that the policies would never let the call's principal use.
func (g *Guard) Shows(call policy.Call) bool {
	if call.Kind == manifest.KindResourceTemplate {
		call.Kind = manifest.KindResource
	}
	return !g.Policies().Hides(call)
}

// checkAccess keeps a guard that serves one user from starting a server that is closed to that user.
func (g *Guard) checkAccess() error {
	name := g.state.pin.Name
	if !g.oneUser || !g.Policies().Closes(name, g.rules.principal()) {
		return nil
	}
	f := failf(mcp.CodeRefused, "the organisation's policy lets only certain groups use %s", name)
	f.data = mcp.With(reasonData("denied"), mcp.Quote("access"), "rule")
	// A sign-in lifts no rule, so the client may be told the command.
	f.text += "; if the user is in one of them, they can run `assay signin` and restart the server"
	return f
}

// withoutHidden removes from a list what the policies always deny. A gateway shares its lists between principals,
// so it asks [Guard.Shows] for each of them itself.
func (p *pipeline) withoutHidden(kind manifest.Kind, list mcp.Members) mcp.Members {
	if p.request.caller != nil || len(p.guard.Policies()) == 0 || list == nil {
		return list
	}
	shown := slices.DeleteFunc(list.Items(kind.List()), func(item jsontext.Value) bool {
		d, err := manifest.ParseDefinition(kind, item)
		return err != nil || !p.guard.Shows(p.caller.describe(p.guard.state.pin.Name, kind, d.Name, nil))
	})
	return list.With(kind.List(), mcp.Array(shown))
}

// announceLists tells a client of the legacy era that what it may use has changed. A stateless client does not keep
// lists, and a gateway tells its clients itself.
func (s *session) announceLists() {
	greeting := s.initialize.Load()
	if greeting == nil || greeting.caller != nil || s.inbound.out == nil || s.state.ctx.Err() != nil {
		return
	}
	signed := s.state.release().Manifest().Contents().Definitions
	for method, kinds := range listChanges {
		if slices.ContainsFunc(signed, func(d manifest.Definition) bool { return slices.Contains(kinds, d.Kind) }) {
			s.inbound.out(mcp.Message{Method: method})
		}
	}
}
