package web

import "github.com/assay-mcp/assay/registry"

// These stand where a route needs no role.
const (
	anyone registry.Role = "anyone"
	// open needs a reader on a private registry.
	open registry.Role = "open"
)

type route struct {
	need   registry.Role
	handle func(*visit) error
}

// Names and versions travel in the query or the form. In a path, a proxy might decode their slash.
func (c *Console) table() map[string]route {
	return map[string]route{
		"GET /static/console.css": {anyone, asset},
		"GET /static/console.js":  {anyone, asset},
		"GET /static/icon.svg":    {anyone, asset},
		"GET /sign-in":            {anyone, c.signInPage},
		"POST /sign-in":           {anyone, c.signIn},
		"GET /sign-in/oidc":       {anyone, c.startOIDC},
		"GET " + callbackPath:     {anyone, c.finishOIDC},

		"GET /":        {open, c.catalog},
		"GET /release": {open, c.release},
		"GET /raw":     {open, c.raw},
		"GET /ledger":  {open, c.history},
		"GET /names":   {open, c.names},

		"POST /sign-out":  {registry.Reader, c.signOut},
		"GET /queue":      {registry.Reader, c.queue},
		"GET /review":     {registry.Reader, c.review},
		"GET /publishers": {registry.Reader, c.publishers},
		"GET /publisher":  {registry.Reader, c.publisher},

		"POST /review/approve": {registry.Reviewer, c.approve},
		"POST /release/rule":   {registry.Reviewer, c.rule},

		"POST /publisher/approve": {registry.Admin, c.approvePublisher},
		"GET /publisher/block":    {registry.Admin, c.blockPage},
		"POST /publisher/block":   {registry.Admin, c.block},
	}
}
