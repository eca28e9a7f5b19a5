package web

import "github.com/assay-mcp/assay/registry/model"

// These stand where a route needs no role.
const (
	anyone model.Role = "anyone"
	// open needs a reader on a private registry.
	open model.Role = "open"
)

type route struct {
	need   model.Role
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

		"POST /sign-out":  {model.Reader, c.signOut},
		"GET /queue":      {model.Reader, c.queue},
		"GET /review":     {model.Reader, c.review},
		"GET /publishers": {model.Reader, c.publishers},
		"GET /publisher":  {model.Reader, c.publisher},

		"POST /review/approve": {model.Reviewer, c.approve},
		"POST /release/rule":   {model.Reviewer, c.rule},

		"POST /publisher/approve": {model.Admin, c.approvePublisher},
		"GET /publisher/block":    {model.Admin, c.blockPage},
		"POST /publisher/block":   {model.Admin, c.block},
	}
}
