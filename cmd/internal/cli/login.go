package cli

import (
	"io"

	"github.com/pkg/browser"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/verify/oauth"
)

// LoginFlags defines the flags that a server's issuer may need, for "assay login" and for the gateway's logins.
func LoginFlags(f *pflag.FlagSet, o *oauth.LoginOptions) {
	f.StringVar(&o.ClientID, "client-id", "", "`id` of a registered client, or the URL of its metadata document")
	f.StringVar(&o.Issuer, "issuer", "", "`URL` of the authorization server to expect; required with a client secret")
	f.StringSliceVar(&o.Scopes, "scope", nil, "`scopes` to ask for, instead of those that the server names")
	f.BoolVar(&o.AssumePKCE, "assume-pkce", false,
		"accept an issuer that checks PKCE without saying so, as Entra ID does")
	f.BoolVar(&o.OmitResource, "omit-resource", false,
		"do not name the server to the issuer; only the scopes then limit where the token is valid")
	DefineSettings(f, func(f *pflag.FlagSet) {
		f.StringVar(&o.ClientSecret, "client-secret", "",
			"`secret` of --client-id; prefer ASSAY_CLIENT_SECRET, which other users cannot see")
	})
}

// ShowLoginPage prints the address of a login page, and also opens it in a browser if open is set.
func ShowLoginPage(address string, open bool) {
	Notice("To go on, log in at %s", address)
	if open {
		browser.Stdout, browser.Stderr = io.Discard, io.Discard
		// The opener may run as long as the browser does. If it fails, the user can copy the address.
		go func() { _ = browser.OpenURL(address) }()
	}
}
