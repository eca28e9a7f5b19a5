package verify

import (
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

func TestPackageTakesOnlyDeclaredArguments(t *testing.T) {
	serve, root, paths := input{Value: "serve"}, input{Type: "named", Name: "--root"}, input{Type: "positional"}
	for _, c := range []struct {
		declared []input
		args     string
		want     bool
	}{
		{nil, "", true},
		{nil, "sh", false},
		{[]input{serve}, "serve", true},
		{[]input{serve}, "", false},
		{[]input{serve}, "shell", false},
		{[]input{serve, root}, "serve --root docs", true},
		{[]input{serve, root}, "serve --root=docs", true},
		{[]input{serve, root}, "serve --root=docs more", false},
		{[]input{serve, root}, "serve --root docs more", false},
		{[]input{serve, root}, "serve --root --eval", false},
		{[]input{serve, paths}, "serve a b", true},
		{[]input{serve, paths}, "shell serve", false},
		{[]input{serve, root}, "--root serve", false},
		{[]input{paths}, "a --eval", false},
	} {
		if got := (serverPackage{Arguments: c.declared}).takes(strings.Fields(c.args)); got != c.want {
			t.Errorf("%+v takes %q: %v, want %v", c.declared, c.args, got, c.want)
		}
	}
}

func TestFollowerKeepsTheUsersSayOverCredentials(t *testing.T) {
	release := func(sources string) *Release {
		server := must(manifest.ServerJSON([]byte(`{`+sources+`}`), manifest.Ref{Name: "com.acme/notes", Version: "1.0.0"}))
		return &Release{manifest: must(manifest.Build(manifest.Contents{Server: server}, manifest.Limits{})), approval: new(ledger.Approval)}
	}
	npm := func(name, version, more string) string {
		return `"packages": [{"registryType": "npm", "identifier": "` + name + `", "version": "` + version + `", "transport": {"type": "stdio"}` + more + `}]`
	}
	remote := func(url string) string { return `"remotes": [{"type": "streamable-http", "url": "` + url + `"}]` }
	command, url := lock.Launch{Command: []string{"npx", "-y", "notes@1.0.0", "mine"}}, lock.Launch{URL: "https://a.example/mcp"}
	for _, c := range []struct {
		launch              lock.Launch
		before, after, want string
	}{
		{command, npm("notes", "1.0.0", ""), npm("notes", "2.0.0", ""), "npx -y notes@2.0.0 mine"},
		{command, npm("notes", "1.0.0", ""), npm("notes", "2.0.0", `, "environmentVariables": [{"name": "AWS_KEY"}]`), "npx -y notes@2.0.0 mine"},
		{command, npm("notes", "1.0.0", ""), npm("notes", "2.0.0", `, "environmentVariables": [{"name": "AWS_KEY", "isRequired": true}]`), `needs the variable "AWS_KEY"`},
		{command, npm("notes", "1.0.0", ""), npm("other", "2.0.0", ""), "no longer has the pinned package"},
		{lock.Launch{Command: []string{"npx", "--offline", "notes@1.0.0"}}, npm("notes", "1.0.0", ""), npm("notes", "2.0.0", ""), "npx --offline notes@2.0.0"},
		{url, remote(url.URL), remote("https://b.example/mcp"), "not among the manifest's remotes"},
	} {
		pinned := release(c.before)
		pinned.launch = c.launch
		led, err := pinned.leadTo(Trust{}, release(c.after))
		if err == nil && led.launch.String() != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s leads to %s (%v), want %s", c.after, led.launch, err, c.want)
		}
	}
}

func TestAVariableStaysInItsPlaceInAURL(t *testing.T) {
	const host, path, query = "https://${A}.notes.example/mcp", "https://notes.example/${A}/mcp", "https://notes.example/mcp?key=${A}"
	for _, c := range []struct {
		url, value string
		want       bool
	}{
		{host, "acme-1", true}, {host, "other.example/", false}, {host, "a.b", false}, {host, "x@y", false}, {host, "a\u3002b", false},
		{path, "v1.2_k=", true}, {path, "..", false}, {path, "a/b", false}, {path, "%2e%2e", false}, {path, "a?", false},
		{query, "a/b+c.d=", true}, {query, "a&to=b", false},
	} {
		if got := staysInPlace(c.url, "A", c.value); got != c.want {
			t.Errorf("%q in %s: %v, want %v", c.value, c.url, got, c.want)
		}
	}
}
