package curate

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/lock"
)

func server(version, sources string) []byte {
	return fmt.Appendf(nil, `{"name": "com.acme/notes", "version": %q, %s}`, version, sources)
}

func pkg(kind, identifier, version, more string) string {
	return fmt.Sprintf(`"packages": [{"registryType": %q, "identifier": %q, "version": %q%s}]`, kind, identifier,
		version, more)
}

func remoteJSON(url, more string) string {
	return fmt.Sprintf(`"remotes": [{"type": "streamable-http", "url": %q%s}]`, url, more)
}

func planOne(document []byte, choice Choice) Result {
	return new(Book).Plan([]Entry{{Document: document, Upstream: "https://upstream.example"}}, choice)[0]
}

func TestPlan(t *testing.T) {
	const asks = `, "environmentVariables": [{"name": "TOKEN"}, {"name": "ASSAY_TOKEN"}, {"name": "x-key"}]`
	npm, url := pkg("npm", "notes", "1.0.0", ""), "https://acme.example/mcp"
	env := lock.Launch{Env: []string{"TOKEN"}}
	header := lock.Launch{Headers: []lock.Header{{Name: "X-Key", Value: "${KEY}"}}}
	for _, c := range []struct {
		name, sources string
		choice        Choice
		// A launch must match in whole, and a reason in part.
		launch, reason string
	}{
		{
			"a document names no variable", pkg("oci", "acme/notes:1", "", asks), Choice{},
			"docker run -i --rm acme/notes:1", "",
		},
		{"nor a header", remoteJSON(url, `, "headers": [{"name": "X-Key", "value": "${KEY}"}]`), Choice{}, url, ""},
		{
			"nor a placeholder", pkg("npm", "notes", "1.0.0", `, "packageArguments": [{"value": "${KEY}"}]`), Choice{},
			"", "filled in from your environment",
		},
		{"nor one in a URL", remoteJSON(url+"?k=${KEY}", ""), Choice{}, "", "only you can fill"},
		{"nor an option", pkg("npm", "--call=id", "1.0.0", ""), Choice{}, "", "not the plain name"},
		{"a named variable", npm, Choice{Launch: env}, "npx -y notes@1.0.0 (with TOKEN)", ""},
		{"in bulk, one that is not asked for", npm, Choice{Launch: env, Bulk: true}, "npx -y notes@1.0.0", ""},
		{
			"in bulk, one that is", pkg("npm", "notes", "1.0.0", asks), Choice{Launch: env, Bulk: true},
			"npx -y notes@1.0.0 (with TOKEN)", "",
		},
		{"in bulk, a header that is not", remoteJSON(url, ""), Choice{Launch: header, Bulk: true}, url, ""},
		{
			"in bulk, a header that is", remoteJSON(url, `, "headers": [{"name": "x-key"}]`),
			Choice{Launch: header, Bulk: true}, url + " (X-Key: ${KEY})", "",
		},
		{
			"a header chooses the remote", npm + "," + remoteJSON(url, ""), Choice{Launch: header},
			url + " (X-Key: ${KEY})", "",
		},
		{"Assay's own secret", npm, Choice{Launch: lock.Launch{Env: []string{"ASSAY_TOKEN"}}}, "", "own secret"},
		{"a private remote", remoteJSON("https://10.0.0.1/", ""), Choice{}, "", "not on a public address"},
		{
			"one that the curator gave", remoteJSON("https://10.0.0.1/", ""),
			Choice{Launch: lock.Launch{URL: "https://10.0.0.1/"}}, "https://10.0.0.1/", "",
		},
		{"a secret in a URL", remoteJSON(url+"?token=abc", ""), Choice{}, "", "seems to contain a secret"},
		{"a range", pkg("npm", "notes", "^1.0.0", ""), Choice{}, "", "needs one exact version"},
		{"a moving tag", pkg("oci", "acme/notes:latest", "", ""), Choice{}, "", "no tag that names one version"},
		{"nothing to run", `"packages": null`, Choice{}, "", "no package and no remote"},
		{"a wrong type", `"packages": {}`, Choice{}, "", "do not follow"},
	} {
		r := planOne(server("1.0.0", c.sources), c.choice)
		if (r.Outcome == Planned) != (c.reason == "") || !strings.Contains(r.Reason, c.reason) ||
			c.reason == "" && r.Launch.String() != c.launch {
			t.Errorf("%s: %s, with the launch %s and the reason %q", c.name, r.Outcome, r.Launch, r.Reason)
		}
	}
}

func TestFollow(t *testing.T) {
	npm, image := pkg("npm", "notes", "1.0.0", ""), pkg("oci", "acme.example:5000/notes:1", "", "")
	url := remoteJSON("https://acme.example/mcp", "")
	for _, c := range []struct{ name, before, typed, version, after, launch, reason string }{
		{"a new version", npm, "", "2.0.0", pkg("npm", "notes", "2.0.0", ""), "npx -y notes@2.0.0", ""},
		{
			"the curator's arguments", npm, "npx -y notes@1.0.0 /srv", "2.0.0", pkg("npm", "notes", "2.0.0", ""),
			"npx -y notes@2.0.0 /srv", "",
		},
		{
			"a new tag", image, "", "2.0.0", pkg("oci", "acme.example:5000/notes:2", "", ""),
			"docker run -i --rm acme.example:5000/notes:2", "",
		},
		{"the same remote", url, "", "2.0.0", url, "https://acme.example/mcp", ""},
		{
			"another package", npm, "", "2.0.0", pkg("npm", "notes2", "2.0.0", ""),
			"", "not confirmed: npx -y notes2@2.0.0",
		},
		{
			"another package for a typed launch", npm, "npx -y notes@1.0.0", "2.0.0", pkg("npm", "notes2", "2.0.0", ""),
			"", "does not have the launch",
		},
		{"another package registry", npm, "", "2.0.0", pkg("pypi", "notes", "2.0.0", ""), "", "not confirmed: uvx"},
		{
			"another image", image, "", "2.0.0", pkg("oci", "acme.example:5001/notes:1", "", ""),
			"", "not confirmed: docker",
		},
		{
			"a new argument", npm, "", "2.0.0",
			pkg("npm", "notes", "2.0.0", `, "packageArguments": [{"value": "--all"}]`), "", "not confirmed",
		},
		{
			"another variant", pkg("oci", "db:1-readonly", "", ""), "", "2.0.0", pkg("oci", "db:2-admin", "", ""),
			"", "not confirmed",
		},
		{
			"a new fixed variable", npm, "", "2.0.0",
			pkg("npm", "notes", "2.0.0", `, "environmentVariables": [{"name": "A", "value": "1"}]`),
			"", "not confirmed",
		},
		{
			"another remote", url, "", "2.0.0", remoteJSON("https://other.example/mcp", ""),
			"", "not confirmed: https://other",
		},
		{
			"a command that no version moves", npm, "./notes", "2.0.0", pkg("npm", "notes", "2.0.0", ""),
			"", "does not have the launch",
		},
		{"an older version", npm, "", "0.9.0", pkg("npm", "notes", "0.9.0", ""), "", "is older"},
	} {
		confirmed := planOne(server("1.0.0", c.before),
			Choice{Launch: lock.Launch{Command: strings.Fields(c.typed)}}).confirmation
		next, err := confirmed.follow(server(c.version, c.after))
		wantError(t, c.name, err, c.reason)
		if err != nil && !next.equal(*confirmed) || err == nil && next.Launch.String() != c.launch {
			t.Errorf("%s: the launch is %s", c.name, next.Launch)
		}
	}
}

func TestContentDigest(t *testing.T) {
	digest := func(info, instructions string) manifest.Digest {
		greeting := manifest.Greeting{ServerInfo: []byte(info), Instructions: instructions}
		contents := manifest.Contents{
			Server:  server("", `"title": "Notes"`),
			Listing: manifest.Listing{Greetings: []manifest.Greeting{greeting}},
		}
		d, _, err := contentDigest(contents, "", manifest.Limits{})
		if err != nil {
			t.Fatal(err)
		}
		return d
	}
	if digest(`{"version": "1"}`, "Hello") != digest(`{"version": "2"}`, "Hello") {
		t.Error("serverInfo counts as a change")
	}
	if digest(`{}`, "Hello") == digest(`{}`, "Goodbye") {
		t.Error("the instructions do not count as a change")
	}
}

func wantError(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got the error %v, want %q", what, err, want)
	}
}

func TestAnUpstreamsRemoteMustBePublic(t *testing.T) {
	for _, host := range strings.Fields(`127.0.0.1 127.0.0.1:8443 127.1 2130706433 0x7f.0x1 0177.0.0.1 0.0.0.0
		10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 [::1] [::] [fe80::1%25eth0] [fd00::1]
		[::ffff:10.0.0.1] [64:ff9b::a00:1] localhost LOCALHOST. a.localhost printer.local wiki.internal intranet
		ｌｏｃａｌｈｏｓｔ 127。0。0。1`) {
		wantError(t, host, checkUpstreamRemote("https://"+host+"/mcp"), "not on a public address")
	}
	for url, want := range map[string]string{
		"https://mcp.acme.example/mcp":       "",
		"https://MCP.acme.example.:8443/mcp": "",
		"https://203.0.113.7/mcp":            "",
		"https://[2001:db8::7]/mcp":          "",
		"http://mcp.acme.example/mcp":        "not https",
		"https://acme.example@10.0.0.1/":     "without credentials",
		"":                                   "not on a public address",
	} {
		wantError(t, url, checkUpstreamRemote(url), want)
	}
}

// The text of this URL is refused too, so the test gives it to the capture directly. The listener is its own.
func TestACaptureUnderTheUpstreamRulesDialsNoLocalAddress(t *testing.T) {
	var connections atomic.Int32
	mock := httptest.NewUnstartedServer(http.NotFoundHandler())
	mock.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
	mock.StartTLS()
	defer mock.Close()
	_, err := capture.List(t.Context(), capture.Target{URL: mock.URL}, capture.Options{Transport: upstreamRules})
	wantError(t, "List", err, "127.0.0.1 is not a public address")
	if connections.Load() > 0 {
		t.Error("the listener was dialled")
	}
}

func TestDatedVersion(t *testing.T) {
	now := time.Date(2026, 3, 2, 9, 15, 0, 0, time.UTC)
	for _, c := range []struct{ base, last, want manifest.Version }{
		{"", "", "0.0.0-20260302091500"},
		{"", "0.0.0-20260301000000", "0.0.0-20260302091500"},
		{"", "0.0.0-20260302091500", "0.0.0-20260302091501"},
		{"", "2.0.0", "2.0.1-20260302091500"},
		{"", "2.0.1-20260301000000", "2.0.1-20260302091500"},
		{"nightly", "nightly", "0.0.0-20260302091500"},
		{"1.4.0", "1.4.0", "1.4.1-20260302091500"},
		{"1.4.0", "1.4.1-20270101000000", "1.4.1-20270101000001"},
		{"1.5.0", "1.4.1-20270101000000", "1.5.1-20260302091500"},
		{"v2.1", "", "2.1.1-20260302091500"},
		{"1.0.0+build-7", "", "1.0.1-20260302091500"},
		{"1.0.0-beta.6", "", "1.0.0-beta.6.20260302091500"},
		{"1.0.99999999999999999999", "", "1.0.100000000000000000000-20260302091500"},
	} {
		got := datedVersion(c.base, c.last, now)
		if got != c.want {
			t.Errorf("datedVersion(%q, %q) = %s, want %s", c.base, c.last, got, c.want)
		}
		for _, earlier := range []manifest.Version{c.base, c.last} {
			if order, ok := got.Compare(earlier); ok && order <= 0 {
				t.Errorf("%s does not sort above %s", got, earlier)
			}
		}
	}
}

func TestOrderOfRequiredMakesNoNewRelease(t *testing.T) {
	digest := func(required string) manifest.Digest {
		raw := `{"name":"book","inputSchema":{"required":` + required + `}}`
		tool, _ := manifest.ParseDefinition(manifest.KindTool, []byte(raw))
		contents := manifest.Contents{Server: server("", `"title": "Notes"`)}
		contents.Definitions = []manifest.Definition{tool}
		sorted, _, err := contentDigest(contents, "", manifest.Limits{})
		if err != nil {
			t.Fatal(err)
		}
		return sorted
	}
	first, reordered, changed := digest(`["a","b"]`), digest(`["b","a"]`), digest(`["a"]`)
	if reordered != first || changed == first {
		t.Errorf("got %s, then %s in another order, and %s after a change", first, reordered, changed)
	}
}
