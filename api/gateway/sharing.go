package gateway

import (
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
)

// This file decides what a server's users share, and what each of them has alone.

func (o *Options) isShared(name manifest.Name) bool {
	return slices.ContainsFunc(o.Shared, func(shared manifest.Name) bool { return shared.Lower() == name.Lower() })
}

// checkSharing refuses a pin that may give its server one of the gateway's credentials, unless the operator has said
// that the server is shared. A pin gains no variable when it follows to another release, so one check is enough.
func (o *Options) checkSharing(v *verify.Verifier, pin lock.Pin) error {
	if o.OIDC.Issuer == "" && !o.Catalog || o.isShared(pin.Name) {
		return nil
	}
	refusal := &verify.Problem{Code: verify.NotAllowed, Kind: manifest.KindServer, Name: string(pin.Name)}
	if pin.Launch.RefuseSecrets() != nil {
		const text = "every caller would use %s with the secret in its command or URL; " +
			"if that is intended, give --shared %[1]s"
		refusal.Message = fmt.Sprintf(text, pin.Name)
		return refusal
	}
	if len(pin.Launch.Variables()) == 0 {
		return nil
	}
	watch, err := v.Watch(pin)
	if err != nil {
		return err
	}
	given := watch.Release().CredentialVariables(v.Env())
	given = slices.DeleteFunc(given, func(name string) bool { return slices.Contains(o.NotSecret, name) })
	if len(given) == 0 {
		return nil
	}
	const text = "every caller would use %s with the gateway's own %s; if that is intended, give --shared %[1]s, " +
		"or if it is no credential, give --not-secret %[2]s"
	refusal.Message = fmt.Sprintf(text, pin.Name, strings.Join(given, ","))
	return refusal
}

func (s *server) warnOfSharedData() {
	if s.personal && !s.isRemote() && !s.guard.IsConfined() {
		const text = "%s runs unconfined, so all callers share whatever it stores; " +
			"pin it with --sandbox to give each their own data, or give --shared %[1]s"
		s.notice(fmt.Sprintf(text, s.name))
	}
}

// dataDir returns a person's data folder for a server. It depends on neither the lockfile nor the release, so the data
// stays when those change. No sandbox can read the other folders, because each one hides the whole of home.
func dataDir(home, owner string, server manifest.Name) string {
	return filepath.Join(home, "people", manifest.Sum([]byte(owner)).Hex(), url.PathEscape(server.Lower()))
}

// person returns nil for a server that uses the gateway's own login and data. A connection that only lists gets an
// empty login, and a folder that is nobody's.
func (c *connection) person() *guard.Person {
	if !c.server.personal {
		return nil
	}
	var owner string
	if c.owner != nil {
		owner = c.pool.auth.owner(c.subject)
	}
	person := &guard.Person{DataDir: dataDir(c.pool.home, owner, c.server.name)}
	if c.vault != nil {
		person.Logins = c.pool.logins.store(c.vault)
	}
	return person
}
