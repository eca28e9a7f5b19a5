package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/policy"
)

// checkPolicies shows the organisations' policies that a guard would apply, and who is signed in.
func (d *doctor) checkPolicies(ctx context.Context) {
	// If there are pins, their own checks report a registry that does not answer.
	if err := d.verifier.RefreshPolicies(ctx); err != nil && len(d.pins) == 0 {
		run := ""
		if refusal, ok := errors.AsType[*endpoint.Error](err); ok && refusal.Status == http.StatusUnauthorized {
			run = "assay signin"
		}
		d.add(warning, "registry", err.Error(), run)
	}
	policies, err := d.verifier.OrgPolicies()
	if err != nil {
		d.add(failed, "policy", err.Error(), "").Code = verify.CodeOf(err)
	}
	for _, p := range policies {
		d.selfService = d.selfService || p.SelfService
		d.add(passed, "policy", fmt.Sprintf("that of %s applies to every server (%s)", p.Origin, p.Digest), "")
	}
	if person := d.verifier.SignIns().Person(ctx); person != nil {
		groups := cmp.Or(person.GroupsError, strings.Join(person.Groups, ", "), "none")
		d.add(passed, "sign-in", fmt.Sprintf("%s; groups: %s", person.Name, groups), "")
	} else if slices.ContainsFunc(policies, func(p *verify.OrgPolicy) bool { return p.Access != nil }) {
		d.add(warning, "sign-in", "you are not signed in, so servers for certain groups are closed", "assay signin")
	}
}

// showOwnPolicy adds a line for the user's own policy that a guard would apply, unless there is such a line already.
func (d *doctor) showOwnPolicy(p *policy.Policy) {
	if p == nil {
		return
	}
	message := fmt.Sprintf("your own file %s applies (%s)", p.Path(), p.Digest())
	if !slices.ContainsFunc(d.checks, func(c check) bool { return c.Message == message }) {
		d.add(passed, "policy", message, "")
	}
}
