package verify

import (
	"slices"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/oauth"
	"github.com/assay-mcp/assay/verify/secret"
)

// loginCredential stands for an OAuth login among the names of variables. No variable can have this name.
const loginCredential = "OAuth login"

// serviceVariable matches the addresses that Kubernetes gives to a container, several for each Service.
var serviceVariable = lazy.Regexp(`_SERVICE_(HOST|PORT)$|_SERVICE_PORT_|_PORT_\d+_(TCP|UDP|SCTP)|^KUBERNETES_PORT$`)

// Credentials names what a pin's server gets on this machine, and so what to rotate after an incident: its variables,
// and "OAuth login" if there is one. The likely secrets come first, so that a list which is cut short keeps them.
func Credentials(v *Verifier, pin lock.Pin) []string {
	var likely, others []string
	if pin.Launch.URL != "" {
		if login, _ := v.LoginStatus(pin); login.State != oauth.None {
			likely = append(likely, loginCredential)
		}
	}
	for _, name := range pin.Launch.Variables() {
		switch {
		case serviceVariable().MatchString(name):
		case secret.MayBeName(name) || len(secret.InVariable(name, v.options.Env.Get(name))) > 0:
			likely = append(likely, name)
		default:
			others = append(others, name)
		}
	}
	return slices.Concat(likely, others)
}

// CredentialVariables returns the variables that are set in env, and with which the release's launch may give its
// server a credential.
func (r *Release) CredentialVariables(env lock.Environment) []string {
	d, _ := documentOf(r.manifest)
	marked, permissions := markedVariables(d), r.Permissions()
	return slices.DeleteFunc(r.launch.Variables(), func(name string) bool {
		isMarked := slices.Contains(marked, name) || permissions != nil && permissions.IsSecret(name)
		return env.Get(name) == "" || !isMarked && !r.launch.MayBeCredential(name, env)
	})
}
