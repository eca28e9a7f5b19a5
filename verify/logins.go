package verify

import (
	"path/filepath"
	"slices"

	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/oauth"
)

// Logins returns this user's OAuth logins, under the trust in force.
func (v *Verifier) Logins() *oauth.Store {
	return &oauth.Store{Dir: filepath.Join(v.options.Home, "logins"), Allowed: func() ([]oauth.Allowance, error) {
		t, err := v.Trust()
		return t.LoginAllow, err
	}}
}

// Logins is [Verifier.Logins].
func (w *Watch) Logins() *oauth.Store { return w.verifier.Logins() }

// LoginStatus says where the login for a pin's URL stands, and contacts nobody. A pin without a URL has none.
func (v *Verifier) LoginStatus(pin lock.Pin) (oauth.Status, error) {
	target, err := lock.Launch{URL: pin.Launch.URL}.TargetIn(v.options.Env, "")
	if err != nil {
		return oauth.Status{State: oauth.None}, err
	}
	status, err := v.Logins().Status(target.URL)
	status.URL = pin.Launch.URL
	return status, err
}

// allowedUnder keeps those of a user's allowances that a machine's list covers, if it has one.
func allowedUnder(user, machine []oauth.Allowance) []oauth.Allowance {
	return slices.DeleteFunc(slices.Clone(user), func(a oauth.Allowance) bool {
		return machine != nil && !slices.ContainsFunc(machine, a.Within)
	})
}
