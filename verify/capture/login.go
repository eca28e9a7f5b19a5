package capture

import (
	"errors"
	"fmt"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/oauth"
)

// loginStep returns what to run where a login would help, or nothing.
func (l *lister) loginStep(err error) string {
	url := l.target.Label
	// A label in quotes has characters that a shell could act on.
	if url == "" || strings.ContainsAny(url, `" `) {
		url = "URL"
	}
	login := "run `assay login --url " + url + "`"
	if status, ok := errors.AsType[*mcp.StatusError](err); ok && status.NeedsLogin {
		return login + "; or if the server takes a key, pass --header 'Authorization: Bearer ${TOKEN}'"
	}
	if _, ok := errors.AsType[*oauth.Error](err); ok {
		return "try again, or " + login
	}
	return ""
}

// refuseToken keeps a login's token out of a manifest.
func (l *lister) refuseToken(listing manifest.Listing) error {
	if l.target.URL == "" {
		return nil
	}
	var all strings.Builder
	for _, g := range listing.Greetings {
		fmt.Fprintf(&all, "%s %s %s ", g.ServerInfo, g.Capabilities, g.Instructions)
	}
	for _, d := range listing.Definitions {
		all.Write(d.Raw)
	}
	if l.options.Logins.Hide(l.target.URL, all.String()) != all.String() {
		return errors.New("the server repeats your access token in what it lists, which must not be written down")
	}
	return nil
}
