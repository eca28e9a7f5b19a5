package verify

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/lock"
)

// This file gets an organisation's policy from its registry, keeps it beside the status, and applies it to the trust.

// policyWait limits the wait for a registry that is asked only for its policy.
const policyWait = 5 * time.Second

// maxPolicyChanges limits how often one decision starts again because a policy has changed.
const maxPolicyChanges = 3

// policyPath returns the file of a policy. The signed status names the policy's digest, so a file that was edited or
// removed counts as missing, and never as another policy.
func (s *statusStore) policyPath(digest manifest.Digest) string {
	return filepath.Join(s.dir, s.prefix+"."+digest.Hex()+".policy")
}

// policy returns the policy that a status names, or nil if it names none.
func (s *statusStore) policy(status ledger.Status) (*OrgPolicy, error) {
	if status.Policy.IsZero() {
		return nil, nil
	}
	if last := s.lastPolicy.Load(); last != nil && last.Digest == status.Policy {
		return last, nil
	}
	text, err := files.Read(s.policyPath(status.Policy), MaxOrgPolicyBytes)
	if err != nil || manifest.Sum(text) != status.Policy {
		return nil, problemf(Stale, "the policy of %s is not stored on this machine, or is damaged; "+
			"verify once while online", status.Origin)
	}
	return s.parsePolicy(status.Origin, text)
}

func (s *statusStore) parsePolicy(origin ledger.Origin, text []byte) (*OrgPolicy, error) {
	p, err := ParseOrgPolicy(text)
	if err != nil {
		return nil, UnreadablePolicy(origin, err)
	}
	p.Origin = origin
	s.lastPolicy.Store(p)
	return p, nil
}

// UnreadablePolicy returns the refusal for a policy that its registry accepted, and that this version cannot apply.
func UnreadablePolicy(origin ledger.Origin, cause error) *Problem {
	return problemf(Unreachable, "this version of Assay cannot apply the policy of %s (%v); upgrade it", origin, cause)
}

// fetchPolicy stores the policy that a verified status names, unless that is stored already.
func (s *statusStore) fetchPolicy(ctx context.Context, at endpoint.Endpoint, status ledger.Status) error {
	path := s.policyPath(status.Policy)
	if status.Policy.IsZero() {
		return nil
	}
	if text, err := files.Read(path, MaxOrgPolicyBytes); err == nil && manifest.Sum(text) == status.Policy {
		return nil
	}
	proof, err := getProof(ctx, at, status.PolicyEntry, status.Size)
	if err != nil {
		return refusalProblem(err)
	}
	entry, err := status.Entry(status.PolicyEntry, proof)
	text := []byte(entry.Policy)
	if err != nil || manifest.Sum(text) != status.Policy {
		return problemf(Unreachable, "the registry did not send the policy that its status names")
	}
	// A policy that this version cannot read is reported when it is applied.
	_, _ = s.parsePolicy(status.Origin, text)
	return files.WritePrivate(path, text)
}

// removeReplacedPolicy ignores a failure, because a file that stays only takes up space.
func (s *statusStore) removeReplacedPolicy(before, now ledger.Status) {
	if !before.Policy.IsZero() && before.Policy != now.Policy {
		_ = os.Remove(s.policyPath(before.Policy))
	}
}

// applyPolicies reads the stored policies of the trusted registries, and restricts the trust by them. It reports
// whether they differ from those that the client had.
func (c *registryClient) applyPolicies() (changed bool) {
	before := c.policies
	c.trust, c.policies, c.policyErr = c.configured, nil, nil
	for _, r := range c.configured.Registries {
		state, err := c.store(r).load(r)
		var p *OrgPolicy
		if err == nil {
			p, err = c.store(r).policy(state.status)
		}
		c.policyErr = cmp.Or(c.policyErr, err)
		if p != nil {
			c.policies = append(c.policies, p)
			c.trust = c.trust.restrictedByPolicy(p)
		}
	}
	if c.trust.managed && c.given.Timeout != 0 {
		c.given.Timeout = max(c.given.Timeout, managedTimeout)
	}
	return !SamePolicies(before, c.policies)
}

// SamePolicies reports whether two lists have the same policies of the same registries.
func SamePolicies(a, b []*OrgPolicy) bool {
	return slices.EqualFunc(a, b, func(a, b *OrgPolicy) bool { return a.Origin == b.Origin && a.Digest == b.Digest })
}

func (t Trust) restrictedByPolicy(p *OrgPolicy) Trust {
	t = t.restrictedBy(p.Trust)
	// A user who could keep the registry from being asked could keep the policy from changing.
	t.managed = true
	if p.SelfService {
		t.selfService = append(slices.Clone(t.selfService), p.Origin)
	}
	return t
}

// askForPolicies adds the status of each trusted registry that is not among those asked. A registry's policy applies
// to every pin, or an unsigned pin would be a way around it.
func (c *registryClient) askForPolicies(ctx context.Context, wait time.Duration, asked statusResults) {
	for _, r := range c.trust.Registries {
		if _, known := asked[r.Origin]; !known {
			ctx, cancel := context.WithTimeout(ctx, wait)
			asked[r.Origin] = c.status(ctx, r, nil)
			cancel()
		}
	}
}

// statusResults has the answers of several registries. An answer is nil if it is dealt with elsewhere.
type statusResults map[ledger.Origin]*statusResult

// checkPolicies fails unless every policy that applies to a pin is at hand, and no older than max_age. The status of
// the pin's own registry is checked with its release.
func (c *registryClient) checkPolicies(pin lock.Pin, asked statusResults) error {
	for _, r := range c.trust.Registries {
		s := asked[r.Origin]
		if r.Origin == pin.Registry || s == nil || s.err == nil || s.state == nil {
			continue
		}
		// Only the machine's file can say that a registry which has never answered must be heard first.
		if c.trust.registriesRequired || !s.state.status.Policy.IsZero() {
			if err := s.storedStatus(c.trust, c.now()).err; err != nil {
				return err
			}
		}
	}
	return c.policyErr
}

// OrgPolicies returns the stored policies of the trusted registries, without using the network.
func (v *Verifier) OrgPolicies() ([]*OrgPolicy, error) {
	return withClient(v, "", func(c *registryClient) ([]*OrgPolicy, error) { return c.policies, c.policyErr })
}

// RefreshPolicies asks the trusted registries for their policies, and returns why one has not answered. A caller may
// ignore that, because each check decides for itself whether the stored policy may still be used.
func (v *Verifier) RefreshPolicies(ctx context.Context) error {
	c, err := v.client()
	if err != nil {
		return err
	}
	asked := statusResults{}
	c.askForPolicies(ctx, policyWait, asked)
	for _, r := range c.trust.Registries {
		err = cmp.Or(err, asked[r.Origin].err)
	}
	return err
}
