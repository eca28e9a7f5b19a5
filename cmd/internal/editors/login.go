package editors

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
)

// noteLogin tells of a sign-in that the editor may have made by itself, and that the guard will lack.
// It reads the entry, so it comes before that is changed.
func (p *Plan) noteLogin(c *Change, name manifest.Name) {
	l := c.pin.Launch
	listed := c.pin.Starts() && c.pin.Proposal != nil
	if l.URL == "" || listed || c.translation == nil && c.pin.Proposal == nil ||
		slices.ContainsFunc(l.Headers, func(h lock.Header) bool { return strings.EqualFold(h.Name, "Authorization") }) {
		return
	}
	if login, _ := p.Verifier.LoginStatus(lock.Pin{Launch: l}); login.Usable() {
		return
	}
	command := "assay login " + string(name)
	if c.Server.Root == "" {
		command += " --global"
	}
	c.Notes = append(c.Notes, "if it needs a sign-in, the editor's does not reach the guard; run: "+command+c.Server.clientFlags())
}

// withClient adds the entry's own client to an error that asks for a login.
func (c *Change) withClient(err error) error {
	if flags := c.Server.clientFlags(); flags != "" && strings.Contains(err.Error(), "assay login") {
		return fmt.Errorf("%w; for the entry's own client, add%s", err, flags)
	}
	return err
}

// clientFlags returns the flags of "assay login" for the registered client that the entry names, without its secret.
func (s *Server) clientFlags() (flags string) {
	oauth := s.entry.child("oauth")
	id := cmp.Or(oauth.text("clientId"), s.entry.child("auth").text("CLIENT_ID"))
	if id == "" {
		return ""
	}
	flags = " --client-id " + diff.ShellWord(id)
	if port := oauth.text("callbackPort"); port != "" {
		return flags + " --redirect-url " + diff.ShellWord("http://localhost:"+port+"/callback")
	}
	if redirect := oauth.text("redirectUri"); redirect != "" {
		return flags + " --redirect-url " + diff.ShellWord(redirect)
	}
	return flags
}
