package policy

import (
	"errors"

	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/yamlfile"
)

// ruleAccess stands in [Decision.Rule] when the organisation's list of groups made the decision.
const ruleAccess = "access"

var errNotSignedIn = errors.New(`nobody is signed in; a guard needs "assay signin", and a gateway needs OIDC`)

// ParseOrg reads an organisation's whole policy, and compiles its rules. Errors include the line number.
func ParseOrg(data []byte) (*verify.OrgPolicy, Set, error) {
	org, err := verify.ParseOrgPolicy(data)
	if err != nil {
		return nil, nil, err
	}
	set, err := CompileOrg(org)
	return org, set, err
}

// CompileOrg compiles the sections "access" and "calls" of an organisation's policy.
func CompileOrg(org *verify.OrgPolicy) (set Set, err error) {
	if org.Access != nil {
		access, err := parseAccess(org.Access)
		if err != nil {
			return nil, err
		}
		set = append(set, access)
	}
	if org.Calls != nil {
		calls, err := parseDocument(org.Calls, org.Text)
		if err != nil {
			return nil, err
		}
		set = append(set, calls)
	}
	for _, p := range set {
		p.digest, p.org = org.Digest, org
	}
	return set, nil
}

// parseAccess turns each entry into two rules. The first allows its groups to use what it names. The second comes
// after all of the first kind, and denies that to everyone else.
func parseAccess(list *yaml.Node) (*Policy, error) {
	p := &Policy{defaultAction: Allow}
	var denials []rule
	err := parseEntries(list, "access", []string{"groups"}, nil, func(e entry) error {
		s, err := parseScope(e.members)
		if err != nil {
			return err
		}
		groups, err := parseGroups(e)
		if err != nil {
			return err
		}
		if s.servers == nil && len(s.names) == 0 {
			return yamlfile.Errorf(e.node, `an entry under access needs servers or tools; ["*"] matches all`)
		}
		forMembers := selector{s, condition{groups: groups}}
		p.rules = append(p.rules, rule{selector: forMembers, name: ruleAccess, action: Allow})
		const message = "only certain groups may use this, and you are in none of them"
		denials = append(denials, rule{selector: selector{scope: s}, name: ruleAccess, action: Deny, message: message})
		return nil
	})
	p.rules = append(p.rules, denials...)
	return p, err
}

func parseGroups(e entry) (groups []string, err error) {
	const want = "an entry under access needs groups, such as [finance, platform]"
	node := e.members["groups"]
	if node == nil || len(items(node)) == 0 {
		return nil, yamlfile.Errorf(e.node, want)
	}
	for _, n := range items(node) {
		if n.Kind != yaml.ScalarNode || yamlfile.IsNull(n) || n.Value == "" {
			return nil, yamlfile.Errorf(n, want)
		}
		groups = append(groups, n.Value)
	}
	return groups, nil
}

// view returns the call as this policy may see it. An organisation's policy relies on nothing that a user can choose,
// such as a gateway's alias or the name of a local account.
func (p *Policy) view(c Call) Call {
	if p.org == nil {
		return c
	}
	c.Prefix = ""
	if who := c.Principal; !who.Verified || who.Registry != "" && who.Registry != p.org.Origin {
		c.Principal = Principal{GroupsError: errNotSignedIn, unknown: true}
	}
	return c
}

// closes reports whether an entry under access names the whole server, and none gives the principal any part of it.
func (p *Policy) closes(server manifest.Name, principal Principal) (closed bool) {
	principal = p.view(Call{Principal: principal}).Principal
	for _, r := range p.rules {
		if r.when.groups == nil || !r.coversServer(server) {
			continue
		}
		if member, _ := r.when.hasMember(principal); member {
			return false
		}
		closed = closed || len(r.names) == 0
	}
	return closed
}
