package launch

import "testing"

func TestWhatAURLVariableMayStandFor(t *testing.T) {
	listed := map[string]Input{"host": {Choices: []string{"eu.acme.example"}}}
	for _, c := range []struct {
		template, url string
		variables     map[string]Input
		found, bound  bool
	}{
		{"https://{host}/mcp", "https://mcp.corp.example:8443/mcp", nil, true, false},
		{"https://{host}:8443/mcp", "https://mcp.corp.example:8443/mcp", nil, true, false},
		{"https://{host}/mcp", "https://eu.acme.example/mcp", listed, true, true},
		{"https://{host}/mcp", "https://other.example/mcp", listed, true, false},
		{"https://{host}/mcp", "https://a@other.example/mcp", nil, false, false},
		{"https://{host}/mcp", "https://other.example/x?/mcp", nil, false, false},
		{"{baseUrl}/mcp", "https://corp.example/tools/mcp", nil, true, false},
		{"{baseUrl}/mcp", "file:///mcp", nil, false, false},
		{"https://{tenant-id}.acme.example/mcp", "https://a-1.acme.example/mcp", nil, true, true},
		{"https://{tenant-id}.acme.example/mcp", "https://other.example/.acme.example/mcp", nil, false, false},
		{"https://acme.example/{tenant-id}/mcp", "https://acme.example/corp.example/mcp", nil, true, true},
		{"https://acme.example/{tenant-id}/mcp", "https://acme.example/../mcp", nil, false, false},
	} {
		d := Document{Remotes: []Remote{{Type: streamableHTTP, URL: c.template, Variables: c.variables}}}
		_, found := d.FindRemote(c.url)
		_, err := d.BindRemote(Request{URL: c.url})
		if found != c.found || (err == nil) != c.bound || d.IdentifiesURL(c.url) != c.bound {
			t.Errorf("%s for %s: found is %v, and binding gives %v", c.url, c.template, found, err)
		}
	}
	d := Document{Remotes: []Remote{{Type: streamableHTTP, URL: "{baseUrl}/mcp"}}}
	other := func(string) string { return "https://other.example" }
	if _, err := d.BindRemote(Request{URL: "${BASE}/mcp", Getenv: other}); err == nil {
		t.Error("a variable chose the host of a bound launch")
	}
}
